#include "runtime/core/Comparison.h"

#include "runtime/core/Program.h"
#include "runtime/io/Printing.h"
#include "support/Text.h"

#include <cmath>
#include <cstring>

namespace tw::runtime {
namespace {

bool isClose(double actual, double expected, const Tolerance &tolerance) {
  if (std::isnan(expected))
    return std::isnan(actual);
  return actual == expected || (std::isfinite(expected) &&
                                std::abs(actual - expected) <=
                                    tolerance.absolute + tolerance.relative * std::abs(expected));
}

} // namespace

std::string positionText(int64_t index, const std::vector<int64_t> &dims) {
  std::vector<std::string> coordinates(dims.size());
  for (size_t axis = dims.size(); axis-- > 0; index /= dims[axis])
    coordinates[axis] = std::to_string(index % dims[axis]);
  return "[" + join(coordinates, ", ") + "]";
}

std::optional<std::string> findMismatch(const Tensor &actual, const Tensor &expected,
                                        const Tolerance &tolerance) {
  if (!fits(actual.type(), expected.type()))
    return "got " + format::shapeText(actual.type()) + ", expected " +
           format::shapeText(expected.type());
  bool byBits = tolerance.exact || !format::isFloat(actual.element());
  return describeMismatch(actual, expected, [&](int64_t index) {
    return byBits ? actual.bits(index) == expected.bits(index)
                  : isClose(actual.number(index), expected.number(index), tolerance);
  });
}

std::optional<std::string> describeMismatch(const Tensor &actual, const Tensor &expected,
                                            const std::function<bool(int64_t position)> &agrees) {
  if (actual.count() == 0 ||
      std::memcmp(actual.bytes().data(), expected.bytes().data(), actual.bytes().size()) == 0)
    return std::nullopt;
  int64_t wrong = 0, first = 0;
  for (int64_t index = 0; index < actual.count(); ++index)
    if (!agrees(index) && wrong++ == 0)
      first = index;
  if (wrong == 0)
    return std::nullopt;
  std::string values = "got " + elementText(actual, first) + ", expected " +
                       elementText(expected.withType(actual.type()), first);
  if (actual.dims().empty())
    return values;
  return "at " + positionText(first, actual.dims()) + " " + values + "; " + std::to_string(wrong) +
         " of " + counted(actual.count(), "element") + (wrong == 1 ? " differs" : " differ");
}

double largestMagnitude(const Tensor &tensor) {
  double largest = 0;
  for (int64_t index = 0; index < tensor.count(); ++index)
    if (double value = tensor.number(index); std::isfinite(value))
      largest = std::max(largest, std::abs(value));
  return largest;
}

} // namespace tw::runtime
