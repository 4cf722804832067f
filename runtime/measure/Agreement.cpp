#include "runtime/measure/Agreement.h"

#include "runtime/core/Comparison.h"
#include "runtime/core/Program.h"
#include "runtime/core/SmallFloats.h"
#include "support/Text.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

namespace tw::runtime {
namespace {

/// The largest of many normal values is below this many times their median magnitude, so ordinary
/// data has the scale of its largest element.
constexpr double headroom = 8;
/// With fewer elements, all of a line may be small by chance.
constexpr size_t shortestLine = 4;

/// Masks and other stand-ins may outnumber the data. They lie far above it, and have few values.
/// The data may be nothing but zeros, which are not among the magnitudes.
void removeMasks(std::vector<double> &magnitudes, bool hasZeros) {
  constexpr double gap = 256;
  constexpr size_t mostValues = 4, mostLevels = 3;
  for (size_t level = 0; level < mostLevels && !magnitudes.empty(); ++level) {
    double floor = std::ranges::max(magnitudes) / gap;
    auto high = std::ranges::partition(magnitudes, [&](double each) { return each < floor; });
    if (high.size() == magnitudes.size() && !hasZeros)
      return;
    std::set<uint64_t> values;
    for (double magnitude : high) {
      // Three bits of the fraction, since a mask may have been added to the data.
      values.insert(std::bit_cast<uint64_t>(magnitude) >> 49);
      if (values.size() > mostValues)
        return;
    }
    magnitudes.erase(high.begin(), high.end());
  }
}

/// An infinity stands for every number past the type's largest, which rounding may reach or miss.
double distance(double a, double b, Element element) {
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  double largest = isSmallFloat(element)
                       ? largestSmallFloat(element)
                       : floatFromBits(element, floatToBits(element, INFINITY) - 1);
  return std::abs(std::clamp(a, -largest, largest) - std::clamp(b, -largest, largest));
}

} // namespace

Expectation::Expectation(Tensor given) : expected(std::move(given)), peak(0) {
  if (!format::isFloat(expected.element()) || expected.count() == 0)
    return;
  peak = largestMagnitude(expected);
  int64_t count = expected.count(), stride = count;
  axes.push_back({count, 1, {NAN}});
  for (int64_t length : expected.dims()) {
    stride /= length;
    if (length >= shortestLine && length < count)
      axes.push_back({length, stride, std::vector<double>(count / length, NAN)});
  }
}

double Expectation::typicalAt(Lines &lines, int64_t position) const {
  int64_t span = lines.length * lines.stride, outer = position / span;
  int64_t inner = position % lines.stride;
  double &typical = lines.typical[outer * lines.stride + inner];
  if (!std::isnan(typical))
    return typical;
  std::vector<double> magnitudes;
  for (int64_t step = 0; step < lines.length; ++step)
    if (double value = expected.number(outer * span + step * lines.stride + inner);
        std::isfinite(value))
      magnitudes.push_back(std::abs(value));
  bool hasZeros = std::erase(magnitudes, 0.0) > 0;
  removeMasks(magnitudes, hasZeros);
  if (magnitudes.size() < (lines.length == expected.count() ? 1 : shortestLine))
    return typical = INFINITY;
  auto middle = magnitudes.begin() + std::ssize(magnitudes) / 2;
  std::ranges::nth_element(magnitudes, middle);
  return typical = *middle;
}

double Expectation::scaleAt(int64_t position) const {
  double typical = INFINITY;
  for (Lines &lines : axes)
    typical = std::min(typical, typicalAt(lines, position));
  if (std::isinf(typical))
    typical = 0;
  return std::min(peak, headroom * std::fmax(typical, std::abs(expected.number(position))));
}

std::optional<std::string> Expectation::findMismatch(const Tensor &actual, double tolerance,
                                                     const TermSize &termSize) const {
  if (!format::isFloat(actual.element()) || !fits(actual.type(), expected.type()))
    return runtime::findMismatch(actual, expected, {});
  // Among the denormals one rounding is more than any share of the value.
  double step = tolerance > 0 ? floatFromBits(actual.element(), 1) : 0;
  std::optional<double> firstLimit;
  auto agrees = [&](int64_t position) {
    double want = expected.number(position);
    double error = distance(actual.number(position), want, actual.element());
    if (error <= tolerance * std::fmin(std::abs(want), peak) + step)
      return true;
    double scale = scaleAt(position);
    if (termSize && error > tolerance * scale && error <= tolerance * peak)
      scale = std::clamp(headroom * termSize(position), scale, peak);
    if (error <= tolerance * scale + step)
      return true;
    firstLimit = firstLimit.value_or(tolerance * scale);
    return false;
  };
  std::optional<std::string> mismatch = describeMismatch(actual, expected, agrees);
  if (mismatch)
    *mismatch += formatted(" (tolerance %.3g)", firstLimit.value_or(0));
  return mismatch;
}

} // namespace tw::runtime
