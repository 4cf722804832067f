// Integers of 65 to 128 bits, as two leaves. LLVM's optimiser makes them for the closed forms of
// loops, and for the upper half of a product.
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;

struct Pair {
  Operand low, high;
};

/// All 128 bits of an integer of any width.
Pair extended(Translator &b, Value value, bool isSigned) {
  unsigned width = widthOf(value.getType());
  if (width > 64) {
    Operand top = b.shl(b[value][1], 128 - width);
    return {b[value][0], b.binary(isSigned ? Op::ashr : Op::lshr, top, dword(128 - width))};
  }
  Operand low = b.resize(b.scalar(value), width, 64, isSigned);
  return {low, isSigned ? b.ashr(low, 63) : qword(0)};
}

Operand carryOf(Builder &b, Operand less, Operand more) {
  return b.widen(b.select(b.compare(Predicate::Ult, less, more), dword(1), dword(0)), false);
}

Pair shifted(Builder &b, Op op, Pair x, Operand amount) {
  Operand by = b.bitAnd(amount, dword(63)), rest = b.sub(dword(63), by);
  Operand isFar = b.compare(Predicate::Ne, b.bitAnd(amount, dword(64)), dword(0));
  if (op == Op::shl) {
    Operand low = b.binary(op, x.low, by), crossing = b.binary(Op::lshr, b.lshr(x.low, 1), rest);
    return {b.select(isFar, qword(0), low),
            b.select(isFar, low, b.bitOr(b.binary(op, x.high, by), crossing))};
  }
  Operand high = b.binary(op, x.high, by), crossing = b.binary(Op::shl, b.shl(x.high, 1), rest);
  return {b.select(isFar, high, b.bitOr(b.binary(Op::lshr, x.low, by), crossing)),
          b.select(isFar, op == Op::ashr ? b.ashr(x.high, 63) : qword(0), high)};
}

Pair combined(Builder &b, Op op, Pair x, Pair y) {
  if (op == Op::shl || op == Op::lshr || op == Op::ashr)
    return shifted(b, op, x, b.narrow(y.low));
  Operand low = b.binary(op, x.low, y.low);
  if (op == Op::mul) {
    Operand high = b.multiplyHigh(x.low, y.low);
    high = b.add(high, b.mul(x.low, y.high));
    return {low, b.add(high, b.mul(x.high, y.low))};
  }
  Operand high = b.binary(op, x.high, y.high);
  if (op == Op::add)
    return {low, b.add(high, carryOf(b, low, x.low))};
  return {low, op == Op::sub ? b.sub(high, carryOf(b, x.low, y.low)) : high};
}

Operand compared(Translator &b, LLVM::ICmpOp op) {
  Predicate predicate = predicateOf(op);
  bool isSigned = isSignedOrder(predicate);
  Pair x = extended(b, op.getLhs(), isSigned), y = extended(b, op.getRhs(), isSigned);
  Operand byLow = b.compare(isSigned ? asUnsigned(predicate) : predicate, x.low, y.low);
  Operand byHigh = b.compare(predicate, x.high, y.high);
  return b.selectMask(b.compare(Predicate::Eq, x.high, y.high), byLow, byHigh);
}

} // namespace

Values translateWide(Translator &b, Operation *op) {
  for (Type type : {op->getOperand(0).getType(), op->getResult(0).getType()})
    if (!type.isInteger() || widthOf(type) > 128)
      refuse(op, llvm::formatv("on the type {0}", type));
  if (auto comparison = dyn_cast<LLVM::ICmpOp>(op))
    return {compared(b, comparison)};
  Pair x = extended(b, op->getOperand(0), isa<LLVM::SExtOp, LLVM::AShrOp>(op));
  if (!isa<LLVM::SExtOp, LLVM::ZExtOp, LLVM::TruncOp>(op)) {
    Op kind = llvm::StringSwitch<Op>(op->getName().stripDialect())
                  .Case("add", Op::add)
                  .Case("sub", Op::sub)
                  .Case("mul", Op::mul)
                  .Case("and", Op::bit_and)
                  .Case("or", Op::bit_or)
                  .Case("xor", Op::bit_xor)
                  .Case("shl", Op::shl)
                  .Case("lshr", Op::lshr)
                  .Case("ashr", Op::ashr)
                  .Default(Op::none);
    if (kind == Op::none)
      refuse(op, "on more than 64 bits");
    x = combined(b, kind, x, extended(b, op->getOperand(1), false));
  }
  unsigned width = widthOf(op->getResult(0).getType());
  return width > 64 ? Values{x.low, x.high} : Values{b.resize(x.low, 64, width, false)};
}

} // namespace tw::amdgcn
