// Each step of a sum in f32 errs by up to u = 2^-24 of the partial sum, and n such errors add up to
// about sqrt(n) of one. What remains is to bound the partial sums, whose order is the kernel's
// choice. Terms of random sign keep them near the root of the sum of squares; of the user's data
// only the sum of magnitudes is known to hold them. Equal terms also round alike, by about n/4 of
// one error, so the user's data gets a wider margin on the part of its terms that does not cancel.
#include "conv/Check.h"

#include "conv/Reference.h"
#include "runtime/core/Comparison.h"
#include "runtime/core/SmallFloats.h"
#include "support/Text.h"

#include <cmath>
#include <limits>

namespace tw::conv {
namespace {

constexpr double f32Roundoff = 0x1p-24;
/// What a product loses when both factors are cut to tf32.
constexpr double tf32Loss = 0x1p-9;
constexpr double randomMargin = 8, givenMargin = 4, equalTermsMargin = 28;
/// What an exact comparison reports as its tolerance, so that `error < tolerance` reads true.
constexpr double noTolerance = std::numeric_limits<double>::epsilon();

struct Format {
  double roundoff, smallest, largest;
};

Format formatOf(Element element) {
  if (runtime::isSmallFloat(element))
    return {runtime::smallFloatEpsilon(element) / 2, runtime::floatFromBits(element, 1),
            std::numeric_limits<double>::infinity()};
  if (element == Element::F16)
    return {0x1p-11, 0x1p-24, 65504};
  // Matrix instructions may flush what is subnormal in f32.
  return {element == Element::BF16 ? 0x1p-8 : f32Roundoff, 0x1p-126,
          element == Element::BF16 ? 0x1.FEp127 : std::numeric_limits<float>::max()};
}

std::string numberText(double value) { return formatted("%.10g", value); }

/// Whether f32 sums of the terms give this infinity or NaN in some order, although the whole is
/// finite. `magnitudes` is the sum of the terms' magnitudes.
bool mayOverflowTo(double result, double sum, double magnitudes) {
  double largest = std::numeric_limits<float>::max();
  bool upwards = (magnitudes + sum) / 2 > largest, downwards = (magnitudes - sum) / 2 > largest;
  return std::isnan(result) ? upwards && downwards
                            : std::isinf(result) && (result > 0 ? upwards : downwards);
}

class Judge {
public:
  Judge(const Tensor &result, Data data, int64_t sumLength, bool allowsTf32, Tensor *expected)
      : result(result), expected(expected), data(data), format(formatOf(result.element())),
        growth(std::sqrt(double(sumLength)) * f32Roundoff), productLoss(allowsTf32 ? tf32Loss : 0) {
  }

  /// `size` is the sum of the terms' squares for random data, and of their magnitudes for given.
  void compare(int64_t offset, double sum, double size) {
    double got = result.number(offset), want = saturated(sum, result.element()), bound = 0;
    if (data == Data::Exact || expected) {
      bool isInteger = result.element() == Element::I32;
      uint64_t bits = isInteger ? int64_t(sum) : runtime::floatToBits(result.element(), want);
      if (expected)
        expected->setBits(offset, bits);
      if (data == Data::Exact)
        want = isInteger ? double(runtime::signExtend(bits, 32))
                         : runtime::floatFromBits(result.element(), bits);
    }
    if (data != Data::Exact && std::isfinite(sum)) {
      bound =
          growth * (data == Data::Random ? randomMargin * (std::sqrt(size) + std::abs(sum))
                                         : givenMargin * size + equalTermsMargin * std::abs(sum));
      bound += productLoss * (data == Data::Random ? 2 * std::sqrt(size) + std::abs(sum) : size);
      bound += format.roundoff * (std::abs(want) + bound) + format.smallest;
    }
    if (std::isfinite(want))
      peak = std::max(peak, std::abs(want));
    bool overflows = std::isinf(got) && (got > 0 ? want : -want) + bound > format.largest;
    overflows |= data == Data::Given && mayOverflowTo(got, sum, size);
    double error = got == want || overflows ? 0 : std::abs(got - want);
    if (std::isnan(error))
      error = std::numeric_limits<double>::infinity();
    Sample sample{offset, got, want, error, bound};
    if (error > bound && (wrong++ == 0 || offset < firstWrong.offset))
      firstWrong = sample;
    if (sample.rank() > worst.rank())
      worst = sample;
  }

  Verdict verdict() const {
    double scale = peak > 0 ? peak : 1;
    Verdict verdict{wrong, worst.error / scale, std::max(worst.bound / scale, noTolerance)};
    if (wrong == 0)
      return verdict;
    if (verdict.error <= verdict.tolerance)
      verdict.tolerance = worst.bound / scale;
    verdict.mismatch = std::to_string(wrong) + " of " + counted(result.count(), "element") +
                       (wrong == 1 ? " is" : " are") + " wrong; " +
                       runtime::positionText(firstWrong.offset, result.dims()) + " is " +
                       numberText(firstWrong.got) + ", and should be " +
                       numberText(firstWrong.want) +
                       (firstWrong.bound > 0 ? " to within " + numberText(firstWrong.bound) : "") +
                       (std::isnan(firstWrong.want) ? ", which verifies nothing" : "");
    return verdict;
  }

private:
  struct Sample {
    int64_t offset = 0;
    double got = 0, want = 0, error = 0, bound = 0;
    /// Ties are broken so that the order of the slabs does not show.
    std::tuple<double, double, double> rank() const {
      return {error > 0 ? error / bound : 0, error, bound};
    }
  };

  const Tensor &result;
  Tensor *expected;
  Data data;
  Format format;
  double growth, productLoss, peak = 0;
  int64_t wrong = 0;
  Sample worst, firstWrong;
};

Tensor castTo(Element element, const Tensor &given) {
  if (given.element() == element)
    return given;
  Tensor cast(format::tensorType(element, given.dims()));
  for (int64_t i = 0; i < given.count(); ++i)
    cast.setFloat(i, saturated(given.number(i), element));
  return cast;
}

} // namespace

Verdict check(const Problem &problem, Direction direction, const std::vector<Tensor> &arguments,
              Data data, const Tensor &result, int threads, Tensor *expected) {
  if (problem.isInteger())
    data = Data::Exact;
  std::vector<Terms> kinds{Terms::Signed};
  if (data != Data::Exact)
    kinds.push_back(data == Data::Random ? Terms::Squares : Terms::Magnitudes);
  std::vector<Tensor> read;
  for (Operand operand : operandsOf(problem, direction))
    read.push_back(castTo(problem.elementRead(operand, direction), arguments[read.size()]));
  Judge judge(result, data, problem.sumLength(direction), problem.allowsTf32, expected);
  Shape shape = problem.resultShape(direction);
  Shape::Strides strides = shape.strides();
  computeReference(problem, direction, read, kinds, threads, [&](const Slab &slab) {
    size_t next = 0;
    for (int64_t outer = slab.first, area = shape.area(); next < slab.sums[0].size(); ++outer)
      for (int64_t position = 0; position < area; ++position)
        for (int64_t channel = 0; channel < shape.channels; ++channel, ++next)
          judge.compare(outer * strides.outer + position * strides.position +
                            channel * strides.channel,
                        slab.sums.front()[next], slab.sums.back()[next]);
  });
  return judge.verdict();
}

} // namespace tw::conv
