#include "compiler/input/tosa/Extremum.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

/// Not all small floats have infinities, or even a sign.
APFloat extremeOf(const llvm::fltSemantics &semantics, bool isLeast) {
  if (APFloat::semanticsHasInf(semantics))
    return APFloat::getInf(semantics, isLeast);
  if (isLeast && !APFloat::semanticsHasSignedRepr(semantics))
    return APFloat::getSmallest(semantics);
  return APFloat::getLargest(semantics, isLeast);
}

} // namespace

Extremum::Extremum(Value tensor, bool isMaximum, tosa::NanPropagationMode mode)
    : element(storedElement(tensor)), noSign(isUnsigned(tensor)), isMaximum(isMaximum),
      ignoresNan(mode == tosa::NanPropagationMode::IGNORE) {}

Num Extremum::identity() const {
  if (auto real = dyn_cast<FloatType>(element)) {
    if (ignoresNan && APFloat::semanticsHasNaN(real.getFloatSemantics()))
      return std::numeric_limits<double>::quiet_NaN();
    return extremeOf(real.getFloatSemantics(), isMaximum).convertToDouble();
  }
  if (noSign)
    return isMaximum ? 0 : -1;
  return isMaximum ? lowest(element) : highest(element);
}

Num Extremum::combine(const Num &a, const Num &b) const {
  std::string stem = isMaximum ? "arith.max" : "arith.min";
  return Num::apply(stem + (noSign ? "ui" : "si"), stem + (ignoresNan ? "numf" : "imumf"), {a, b});
}

Value Extremum::exceeds(ImplicitLocOpBuilder &builder, Value next, Value best) const {
  if (!isa<FloatType>(element))
    return arith::CmpIOp::create(
        builder, noSign ? arith::CmpIPredicate::ugt : arith::CmpIPredicate::sgt, next, best);
  Value number = ignoresNan ? next : best;
  Value isNumber = arith::CmpFOp::create(builder, arith::CmpFPredicate::ORD, number, number);
  return arith::AndIOp::create(
      builder, isNumber, arith::CmpFOp::create(builder, arith::CmpFPredicate::UGT, next, best));
}

} // namespace tw::input::tosa_rules
