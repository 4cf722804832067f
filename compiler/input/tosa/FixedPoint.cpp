#include "compiler/input/tosa/FixedPoint.h"

using namespace mlir;

namespace tw::input::tosa_rules {

Num widened(Tensors &t, const Num &integer, bool isUnsigned) {
  return converted(integer, t.b.getI64Type(), isUnsigned);
}

Num saturated(const Num &wide, Type type, bool isUnsigned) {
  unsigned width = type.getIntOrFloatBitWidth();
  if (width == 64)
    return isUnsigned ? max(wide, 0) : wide;
  if (isUnsigned)
    return clamp(wide, 0, llvm::maxUIntN(width)).to(type);
  return clamp(wide, lowest(type), highest(type)).to(type);
}

std::optional<APInt> splatOf(Value tensor) {
  DenseIntElementsAttr values;
  if (matchPattern(tensor, m_Constant(&values)) && values.isSplat())
    return values.getSplatValue<APInt>();
  return std::nullopt;
}

Num readInteger(Tensors &t, Value vector, bool isUnsigned, const Num &position) {
  if (std::optional<APInt> splat = splatOf(vector))
    return isUnsigned ? Num(splat->getZExtValue()) : Num(splat->getSExtValue());
  return widened(t, t.read(vector, position).to(storedElement(vector)), isUnsigned);
}

Num applyScale(const Num &value, const Num &multiplier, const Num &shift, bool roundsTwice) {
  Num half = logicalShiftRight(1 << shift, 1);
  if (roundsTwice) {
    Num awayFromZero = select(value >= 0, 1 << 30, -(1 << 30));
    half = select(shift >= 32, half + awayFromZero, half);
  }
  return (value * multiplier + half) >> shift;
}

Scale reciprocalScale(const Num &count) {
  constexpr int64_t numerator = (1 << 30) + 1;
  if (std::optional<int64_t> known = count.integer()) {
    unsigned bits = llvm::Log2_64_Ceil(*known);
    return {(Num(numerator) << bits) / count, bits + 30};
  }
  Num bits = 64 - Num::apply("math.ctlz", "", count - 1);
  return {Num::apply("arith.divui", "", {numerator << bits, count}), bits + 30};
}

} // namespace tw::input::tosa_rules
