#include "compiler/input/build/Bits.h"

using namespace mlir;

namespace tw::input {
namespace {

/// The element of `x` at `at`, as a signless integer.
Num bitsAt(Tensors &t, Value x, const Nums &at) {
  Type bits = t.b.getIntegerType(storedBits(elementOf(x)));
  Num element = t.read(x, at);
  if (!element.isFloat())
    return element.to(bits);
  return {t.b, arith::BitcastOp::create(t.b, bits, element.as(elementOf(x), t.b))};
}

Num fromBits(Tensors &t, const Num &bits, Type element) {
  Value stored = bits.as(t.b.getIntegerType(storedBits(element)), t.b);
  if (isa<FloatType>(element))
    stored = arith::BitcastOp::create(t.b, element, stored);
  return {t.b, stored};
}

} // namespace

int64_t storedBits(Type type) { return type.isInteger(1) ? 8 : type.getIntOrFloatBitWidth(); }

Value reinterpret(Tensors &t, Value x, const Shape &shape, Type element) {
  int64_t from = storedBits(elementOf(x)), to = storedBits(element);
  auto partOfOne = [&](Nums at) {
    int64_t parts = from / to;
    Num index = at.back();
    at.back() = index / parts;
    Num distance = (index % parts * to).to(t.b.getIntegerType(from));
    return logicalShiftRight(bitsAt(t, x, at), distance);
  };
  auto severalJoined = [&](Nums at) {
    int64_t parts = to / from;
    Num index = at.back(), bits = 0;
    for (int64_t part = 0; part < parts; ++part) {
      at.back() = index * parts + part;
      bits = bits | (bitsAt(t, x, at).zeroExtended(t.b.getIntegerType(to)) << part * from);
    }
    return bits;
  };
  return t.generate(shape, element, [&](const Nums &at) {
    if (from == to)
      return fromBits(t, bitsAt(t, x, at), element);
    return fromBits(t, from > to ? partOfOne(at) : severalJoined(at), element);
  });
}

} // namespace tw::input
