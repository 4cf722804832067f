// The circular functions and their inverses. An angle is reduced to quadrant pi/2 + r, with r
// accurate relative to itself however close the angle is to a multiple of pi/2.
#include "compiler/codegen/math/Coefficients.h"
#include "compiler/codegen/math/Functions.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <bit>
#include <cmath>

using namespace mlir;

namespace tw::codegen::math {
namespace {

/// Up to here three floats hold enough of pi/2.
constexpr PerFormat<double> kModerateLimit{0x1p17, 0x1p40};
/// The words of 2/pi that a huge angle needs. Its distance from a multiple of pi/2 can be as small
/// as 2^-30 in f32 and 2^-62 in f64, and both its significand and r's come on top of that.
constexpr PerFormat<int> kWindowWords{3, 6};
constexpr int64_t kWordMask = 0xffffffff;

struct Reduced {
  Real r;
  /// Only its two low bits count.
  Int quadrant;
};

/// Cody and Waite's reduction.
Reduced reduceModerate(const Real &a) {
  double shift = std::ldexp(1.5, a.fractionBits());
  Real sum = fma(a, 1 / kHalfPi.high, shift);
  Real n = sum - shift;
  Real r = a;
  for (int i = 0; i < 3; ++i)
    r = fma(n, -a.part(kHalfPi, i), r);
  return {r, sum.bits()};
}

/// `count` 32-bit words of kTwoOverPiWords from bit `start` on, each in an i64, the lowest first.
/// Selects stand in for a table: each bit of the word's index shifts the list or leaves it.
SmallVector<Int> windowOfTwoOverPi(const Int &start, int largestStart, int count) {
  int largestStep = std::bit_floor(static_cast<unsigned>(largestStart / 32));
  SmallVector<Int> words;
  for (int i = 0; i < count + 2 * largestStep; ++i)
    words.push_back(start.like(kTwoOverPiWords[i]));
  for (int step = largestStep; step > 0; step /= 2) {
    Mask shifted = nonzero(start & 32 * step);
    for (int i = 0; i < count + step; ++i)
      words[i] = select(shifted, words[i + step], words[i]);
  }
  Int drop = (32 - (start & 31)).resized(64);
  SmallVector<Int> window;
  for (int i = count - 1; i >= 0; --i)
    window.push_back((((words[i].resized(64) << 32) | words[i + 1].resized(64)) >> drop) &
                     kWordMask);
  return window;
}

/// The low words of a product of numbers in base 2^32, as many as `a` has.
SmallVector<Int> multiplyWords(ArrayRef<Int> a, ArrayRef<Int> b) {
  SmallVector<Int> product(a.size(), 0);
  for (size_t j = 0; j < b.size(); ++j) {
    Int carry = 0;
    for (size_t i = 0; i + j < a.size(); ++i) {
      Int sum = a[i] * b[j] + product[i + j] + carry;
      product[i + j] = sum & kWordMask;
      carry = sum >> 32;
    }
  }
  return product;
}

/// Payne and Hanek's reduction. With a = m 2^e, the bits of 2/pi that weigh 2^(2 - e) or more only
/// add whole turns. m times the bits after them is a fixed-point number of quadrants, below 4.
Reduced reduceHuge(const Real &a) {
  int fraction = a.fractionBits();
  Int bits = a.bits().resized(64);
  Int m = (bits & ((int64_t{1} << fraction) - 1)) | (int64_t{1} << fraction);
  int toStart = 32 - 2 - a.bias() - fraction;
  Int start = (bits >> fraction).resized(32) + toStart;
  SmallVector<Int> significand{m & kWordMask};
  if (fraction >= 32)
    significand.push_back(m >> 32);
  SmallVector<Int> words = multiplyWords(
      windowOfTwoOverPi(start, 2 * a.bias() + toStart, a.pick(kWindowWords)), significand);

  // Reading the 30 bits after the quadrant as signed rounds to the nearest quadrant.
  Int top = words.pop_back_val().resized(32);
  Int quadrant = (top + (1 << 29)) >> 30;
  Int rest = shiftRightSigned(top << 2, 2);
  // Pieces of 16 bits convert exactly, and so do their sums for as long as they cancel.
  Type type = a.elementType();
  double unit = 0x1p-14;
  Pair sum{shiftRightSigned(rest, 16).toReal(type) * unit, a.like(0)};
  auto add = [&](const Int &piece) {
    unit *= 0x1p-16;
    Pair next = exactOrderedSum(sum.high, (piece & 0xffff).toReal(type) * unit);
    sum = {next.high, sum.low + next.low};
  };
  add(rest);
  for (const Int &word : llvm::reverse(words)) {
    Int narrow = word.resized(32);
    add(narrow >> 16);
    add(narrow);
  }
  Pair r = sum * pairLike(a, kHalfPi);
  return {r.high + r.low, quadrant.resized(a.width())};
}

/// For a >= 0. Infinity gives a NaN r.
Reduced reduce(const Real &a) {
  ImplicitLocOpBuilder &builder = *a.builder;
  Reduced moderate = reduceModerate(a);
  Mask isHuge = (a > a.pick(kModerateLimit)) & (a < kInfinity);
  auto branch = scf::IfOp::create(
      builder, TypeRange{a.value.getType(), moderate.quadrant.value.getType()}, isHuge.any(),
      /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  Reduced huge = reduceHuge(a);
  scf::YieldOp::create(builder, ValueRange{select(isHuge, huge.r, moderate.r).value,
                                           select(isHuge, huge.quadrant, moderate.quadrant).value});
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, ValueRange{moderate.r.value, moderate.quadrant.value});
  return {{builder, branch.getResult(0)}, {builder, branch.getResult(1)}};
}

/// The sine and cosine of r, and the quadrant, for |x|.
struct Angle {
  explicit Angle(const Real &x) : Angle(reduce(abs(x))) {}
  explicit Angle(const Reduced &reduced) : quadrant(reduced.quadrant) {
    Real square = reduced.r * reduced.r;
    sine = fma(reduced.r * square, evaluate(kSin, square), reduced.r);
    cosine = fma(square, evaluate(kCos, square), 1.0);
  }

  /// sin(|x| + quarterTurns pi/2).
  Real sineAfter(int quarterTurns) const {
    Int turned = quarterTurns ? quadrant + quarterTurns : quadrant;
    Real magnitude = select(nonzero(turned & 1), cosine, sine);
    return sine.withBits(magnitude.bits() ^ ((turned & 2) << (sine.width() - 2)));
  }

  Int quadrant;
  Real sine = 0.0, cosine = 0.0;
};

/// An odd function's value at x, from its value at |x|.
Real timesSignOf(const Real &y, const Real &x) {
  return y.withBits(y.bits() ^ (x.bits() & (int64_t{-1} << (x.width() - 1))));
}

/// count pi/2 - angle, for a count of 1 or 2.
Real quarterTurnsLess(int count, const Pair &angle) {
  const Real &model = angle.high;
  return (count * model.part(kHalfPi, 0) - angle.high) +
         (count * model.part(kHalfPi, 1) - angle.low);
}

/// asin(a) for a <= 1/2, and acos(a) for the rest, which is 2 asin(sqrt((1 - a) / 2)).
Pair smallerArc(const Real &a, const Mask &isLarge) {
  Real square = select(isLarge, fma(a, -0.5, 0.5), a * a);
  Real root = sqrt(square);
  Real lead = select(isLarge, root + root, a);
  return {lead, lead * square * evaluate(kAsin, square)};
}

/// The angle of the point (x, y), for x, y >= 0 that are not both zero or both infinite.
Real firstQuadrantAngle(const Real &y, const Real &x) {
  Mask steep = y > x;
  Real t = select(steep, x, y) / select(steep, y, x);
  Real square = t * t;
  Real series = evaluate(kAtan, square);
  Real cube = t * square;
  return select(steep, quarterTurnsLess(1, {t, cube * series}), fma(cube, series, t));
}

} // namespace

SineAndCosine sincos(const Real &x) {
  Angle angle(x);
  return {timesSignOf(angle.sineAfter(0), x), angle.sineAfter(1)};
}

Real sin(const Real &x) { return timesSignOf(Angle(x).sineAfter(0), x); }
Real cos(const Real &x) { return Angle(x).sineAfter(1); }

Real tan(const Real &x) {
  Angle angle(x);
  Mask odd = nonzero(angle.quadrant & 1);
  return timesSignOf(select(odd, -angle.cosine, angle.sine) / select(odd, angle.sine, angle.cosine),
                     x);
}

Real asin(const Real &x) {
  Real a = abs(x);
  Mask isLarge = a > 0.5;
  Pair arc = smallerArc(a, isLarge);
  return copySign(select(isLarge, quarterTurnsLess(1, arc), arc.high + arc.low), x);
}

Real acos(const Real &x) {
  Real a = abs(x);
  Mask isLarge = a > 0.5;
  Pair arc = smallerArc(a, isLarge);
  Real large = select(x < 0.0, quarterTurnsLess(2, arc), arc.high + arc.low);
  return select(isLarge, large, quarterTurnsLess(1, {copySign(arc.high, x), copySign(arc.low, x)}));
}

Real atan(const Real &x) { return copySign(firstQuadrantAngle(abs(x), x.like(1)), x); }

Real atan2(const Real &y, const Real &x) {
  Real height = abs(y);
  Real width = abs(x);
  Real diagonal = select(equal(height, 0.0), height, kHalfPi.high / 2);
  Real angle = select(equal(height, width), diagonal, firstQuadrantAngle(height, width));
  Real mirrored = 2 * x.part(kHalfPi, 0) - (angle - 2 * x.part(kHalfPi, 1));
  return copySign(select(x.bits() < 0, mirrored, angle), y);
}

} // namespace tw::codegen::math
