#include "compiler/input/torch/SmallFloats.h"

#include "compiler/input/Rewriting.h"
#include "compiler/ir/SmallFloats.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

Num bitcast(ImplicitLocOpBuilder &b, Value value, Type type) {
  return {b, arith::BitcastOp::create(b, type, value)};
}

/// PyTorch rounds to the nearest power of two, and ties up. Below 2^-126 the exponent's field is 0,
/// which stands for 2^-127, so the middle lies at three quarters of the fraction.
Value nearestPowerOfTwo(ImplicitLocOpBuilder &b, const Num &x, Type e8m0) {
  constexpr int64_t fractionBits = 23, quarter = 1 << (fractionBits - 2), special = 0xFF;
  Num single(b, x.as(b.getF32Type(), b));
  Num magnitude = bitcast(b, single.as(b.getF32Type(), b), b.getI32Type()) & INT32_MAX;
  // Rounding an f64 up could make a tie of it.
  if (!x.isLiteral() && x.type().isF64())
    magnitude = select(abs(single.to(x.type())) > abs(x), magnitude - 1, magnitude);
  Num exponent = magnitude >> fractionBits;
  Num rounded = (magnitude + select(equal(exponent, 0), quarter, 2 * quarter)) >> fractionBits;
  Value byte = select(equal(exponent, special), special, rounded).as(b.getI8Type(), b);
  return arith::BitcastOp::create(b, e8m0, byte);
}

/// Unlike `arith.truncf`, PyTorch saturates E4M3FN, and sets every bit of an E5M2's NaN.
Value narrowed(ImplicitLocOpBuilder &b, const Num &x, Type type) {
  if (isa<Float8E8M0FNUType>(type))
    return nearestPowerOfTwo(b, x, type);
  if (isa<Float8E4M3FNType>(type)) {
    constexpr double largest = 448;
    return select(x > largest, largest, select(x < -largest, -largest, x)).as(type, b);
  }
  Value small = x.as(type, b);
  if (!isa<Float8E5M2Type>(type))
    return small;
  Num bits = bitcast(b, small, b.getI8Type());
  return arith::BitcastOp::create(b, type, select(isNan(x), bits | 1, bits).as(b.getI8Type(), b));
}

} // namespace

void narrowAsPyTorch(Operation *previous, Operation *op) {
  if (llvm::none_of(op->getResultTypes(), ir::isSmallFloat))
    return;
  std::vector<Operation *> made;
  for (Operation *root = op->getPrevNode(); root != previous; root = root->getPrevNode())
    llvm::append_range(made, opsIn(root));
  for (Operation *cast : made) {
    if (!isa<arith::TruncFOp, arith::SIToFPOp, arith::UIToFPOp>(cast) ||
        !ir::isSmallFloat(cast->getResult(0).getType()))
      continue;
    auto b = before(cast);
    Value given = cast->getOperand(0);
    Value wide = isa<arith::TruncFOp>(cast)
                     ? Num(b, given).as(computeType(given.getType()), b)
                     : createNamed(b, cast->getName().getStringRef(), given, b.getF32Type());
    replace(cast, narrowed(b, Num(b, wide), cast->getResult(0).getType()));
  }
}

} // namespace tw::input::torch
