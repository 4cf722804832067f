// Picks each op's expansion. There are four sweeps, each over what the one before left: small
// floats are converted, and leave only integers; f16 and bf16 ops become f32 ops between
// conversions; functions and conversions are expanded; and on a chip that lacks them, so are the
// fused multiply-adds and roundings that those are made of.
#include "compiler/codegen/math/Math.h"

#include "compiler/codegen/math/Functions.h"
#include "compiler/ir/SmallFloats.h"
#include "compiler/ir/Workarounds.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
namespace ops = mlir::math;

namespace tw::codegen::math {
namespace {

/// The values that replace an op's results, or none if it stays.
using Replacement = SmallVector<Value, 2>;

bool isHalf(Type type) { return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type)); }

bool isExpandable(Operation *op) {
  auto isKnown = [](Type type) {
    if (auto vector = dyn_cast<VectorType>(type))
      type = vector.getElementType();
    return type.isIntOrIndex() || type.isF32() || type.isF64() || type.isF16() || type.isBF16();
  };
  return isa_and_nonnull<arith::ArithDialect, ops::MathDialect>(op->getDialect()) &&
         llvm::all_of(op->getOperandTypes(), isKnown) &&
         llvm::all_of(op->getResultTypes(), isKnown);
}

/// Expands one op, in front of it.
class Expander {
public:
  Expander(Operation *op, MathSupport support)
      : op(op), support(support), builder(op->getLoc(), op) {}

  Replacement widenHalves() {
    if (isa<arith::ConstantOp, arith::BitcastOp, arith::ExtFOp, arith::TruncFOp>(op) ||
        !(llvm::any_of(op->getOperandTypes(), isHalf) || isHalf(resultElement())))
      return {};
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
      return {convert(integer(0), isa<arith::SIToFPOp>(op), resultElement(), support).value};
    if (isa<arith::SelectOp>(op)) {
      // Backends select such floats in f32, through the very calls that we avoid.
      if (!needsSoftwareConversion(resultElement(), support))
        return {};
      Mask condition(builder, op->getOperand(0));
      return {select(condition, real(1).bits(), real(2).bits()).asReal(resultElement()).value};
    }
    if (isa<ops::IsNormalOp>(op))
      return {isNormal(real(0).resized(builder.getF32Type()), real(0).smallestNormal()).value};
    if (isa<arith::MinNumFOp, arith::MaxNumFOp>(op) && worksAround(Workaround::X86HalfMinnum, op)) {
      // LLVM would narrow an f32 minnum again, and x86 would then call fminf.
      Real a = real(0).resized(builder.getF32Type());
      Real b = real(1).resized(builder.getF32Type());
      Mask better = isa<arith::MinNumFOp>(op) ? b < a : b > a;
      return {select(better | isNan(a), b, a).resized(resultElement()).value};
    }
    return inF32();
  }

  Replacement expand() {
    if (isLeftToLlvm())
      return {};
    using Unary = Real (*)(const Real &);
    Unary unary = llvm::TypeSwitch<Operation *, Unary>(op)
                      .Case([](ops::ExpOp) -> Unary { return exp; })
                      .Case([](ops::Exp2Op) { return exp2; })
                      .Case([](ops::ExpM1Op) { return expm1; })
                      .Case([](ops::LogOp) { return log; })
                      .Case([](ops::Log2Op) { return log2; })
                      .Case([](ops::Log10Op) { return log10; })
                      .Case([](ops::Log1pOp) { return log1p; })
                      .Case([](ops::SinOp) { return sin; })
                      .Case([](ops::CosOp) { return cos; })
                      .Case([](ops::TanOp) { return tan; })
                      .Case([](ops::AsinOp) { return asin; })
                      .Case([](ops::AcosOp) { return acos; })
                      .Case([](ops::AtanOp) { return atan; })
                      .Case([](ops::SinhOp) { return sinh; })
                      .Case([](ops::CoshOp) { return cosh; })
                      .Case([](ops::TanhOp) { return tanh; })
                      .Case([](ops::AsinhOp) { return asinh; })
                      .Case([](ops::AcoshOp) { return acosh; })
                      .Case([](ops::AtanhOp) { return atanh; })
                      .Case([](ops::ErfOp) { return erf; })
                      .Case([](ops::ErfcOp) { return erfc; })
                      .Case([](ops::CbrtOp) { return cbrt; })
                      .Case([](ops::RoundOp) { return round; })
                      .Default(Unary{});
    if (unary)
      return {unary(real(0)).value};
    if (isa<ops::SincosOp>(op)) {
      SineAndCosine both = sincos(real(0));
      return {both.sine.value, both.cosine.value};
    }
    guardRightOperand();
    return replacement(expandOther());
  }

  Replacement emulateInstructions() {
    if (!support.fma && isa<ops::FmaOp>(op))
      return {emulateFma(real(0), real(1), real(2)).value};
    if (support.rounding)
      return {};
    auto rounded = [&](Rounding rounding) { return emulateRounding(real(0), rounding); };
    return replacement(llvm::TypeSwitch<Operation *, Lanes>(op)
                           .Case([&](ops::FloorOp) { return rounded(Rounding::Down); })
                           .Case([&](ops::CeilOp) { return rounded(Rounding::Up); })
                           .Case([&](ops::TruncOp) { return rounded(Rounding::TowardZero); })
                           .Case([&](ops::RoundEvenOp) { return rounded(Rounding::NearestEven); })
                           .Default(Lanes()));
  }

private:
  Real real(int operand) { return {builder, op->getOperand(operand)}; }
  Int integer(int operand) { return {builder, op->getOperand(operand)}; }
  Type resultElement() const { return getElementTypeOrSelf(op->getResult(0)); }

  bool isLeftToLlvm() const {
    if (isa<ops::SinOp, ops::CosOp>(op) && resultElement().isF64())
      return !worksAround(Workaround::AmdgpuF64Sine, op);
    return (isa<ops::PowFOp>(op) && !worksAround(Workaround::AmdgpuPowSign, op)) ||
           (isa<ops::TanhOp>(op) && !worksAround(Workaround::AmdgpuTanh, op));
  }

  static Replacement replacement(const Lanes &result) {
    return result.value ? Replacement{result.value} : Replacement{};
  }

  static Mask isNormal(const Real &x, double smallest) {
    Real a = abs(x);
    return (a >= smallest) & (a < kInfinity);
  }

  /// A copy of the op that has f32 for each half type, between conversions.
  Replacement inF32() {
    Type f32 = builder.getF32Type();
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(isHalf(operand.getType()) ? Real(builder, operand).resized(f32).value
                                                   : operand);
    Operation *wide = builder.clone(*op);
    wide->setOperands(operands);
    Replacement results;
    for (Value result : wide->getResults()) {
      if (isHalf(result.getType())) {
        Real real(builder, result);
        result.setType(real.typeWith(f32));
        result = real.resized(resultElement()).value;
      }
      results.push_back(result);
    }
    return results;
  }

  /// Gives every division and shift a defined result. Masked-off lanes hold zeros or worse.
  void guardRightOperand() {
    bool isSigned = isa<arith::DivSIOp, arith::RemSIOp>(op);
    bool divides = isSigned || isa<arith::DivUIOp, arith::RemUIOp>(op);
    if (!divides && !isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
      return;
    Int right = integer(1);
    unsigned width = right.width();
    APInt known;
    if (matchPattern(right.value, m_ConstantInt(&known)) &&
        (divides ? known.isStrictlyPositive() : known.ult(width)))
      return;
    if (divides)
      right = safeDivisor(integer(0), right, isSigned);
    else if (llvm::isPowerOf2_32(width))
      right = right & (width - 1);
    else
      right.value = arith::MinUIOp::create(builder, right.value, right.like(width - 1).value);
    op->setOperand(1, right.value);
  }

  Lanes expandOther() {
    return llvm::TypeSwitch<Operation *, Lanes>(op)
        .Case([&](ops::RsqrtOp) { return 1.0 / sqrt(real(0)); })
        .Case([&](ops::Atan2Op) { return atan2(real(0), real(1)); })
        .Case([&](ops::PowFOp) { return pow(real(0), real(1)); })
        .Case([&](ops::FPowIOp) { return pow(real(0), integer(1)); })
        .Case([&](ops::IPowIOp) { return pow(integer(0), integer(1)); })
        .Case([&](ops::ClampFOp clamp) {
          Value capped = arith::MinimumFOp::create(builder, clamp.getValue(), clamp.getMax());
          return Lanes(builder, arith::MaximumFOp::create(builder, capped, clamp.getMin()));
        })
        .Case([&](ops::IsNaNOp) { return isNan(real(0)); })
        .Case([&](ops::IsInfOp) { return equal(abs(real(0)), kInfinity); })
        .Case([&](ops::IsFiniteOp) { return abs(real(0)) < kInfinity; })
        .Case([&](ops::IsNormalOp) { return isNormal(real(0), real(0).smallestNormal()); })
        .Case([&](arith::RemFOp) { return fmod(real(0), real(1)); })
        .Case(
            [&](arith::CeilDivSIOp) { return divideSigned(integer(0), integer(1), Rounding::Up); })
        .Case([&](arith::FloorDivSIOp) {
          return divideSigned(integer(0), integer(1), Rounding::Down);
        })
        .Case([&](arith::CeilDivUIOp) { return divideUnsignedUp(integer(0), integer(1)); })
        .Case([&](arith::ExtFOp) { return convert(real(0), resultElement(), support); })
        .Case([&](arith::TruncFOp narrowing) {
          auto mode = narrowing.getRoundingmode();
          return mode ? convert(real(0), resultElement(), *mode, support)
                      : convert(real(0), resultElement(), support);
        })
        .Default(Lanes());
  }

  Operation *op;
  MathSupport support;
  ImplicitLocOpBuilder builder;
};

void sweep(Operation *root, MathSupport support, Replacement (Expander::*rewrite)()) {
  SmallVector<Operation *> candidates;
  root->walk([&](Operation *op) {
    if (isExpandable(op))
      candidates.push_back(op);
  });
  // Users go first, so that they still see a constant behind its conversion.
  for (Operation *op : llvm::reverse(candidates)) {
    Replacement results = (Expander(op, support).*rewrite)();
    if (results.empty())
      continue;
    op->replaceAllUsesWith(results);
    op->erase();
  }
}

void expandSmallFloats(Operation *root, MathSupport support) {
  SmallVector<Operation *> conversions;
  root->walk([&](Operation *op) {
    if (isa<arith::ExtFOp, arith::TruncFOp, arith::BitcastOp>(op) &&
        (ir::isSmallFloat(op->getOperand(0).getType()) ||
         ir::isSmallFloat(op->getResult(0).getType())))
      conversions.push_back(op);
  });
  if (conversions.empty())
    return;
  for (Operation *op : conversions) {
    if (isa<arith::BitcastOp>(op))
      continue;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    Real x(builder, op->getOperand(0));
    Type element = getElementTypeOrSelf(op->getResult(0));
    Real result =
        isa<arith::TruncFOp>(op) ? narrowToSmallFloat(x, element) : widenSmallFloat(x, support);
    if (result.elementType() != element)
      result = result.resized(element);
    op->replaceAllUsesWith(ValueRange(result.value));
    op->erase();
  }
  // What is left of these types lies between two bitcasts.
  root->walk([](arith::BitcastOp second) {
    auto first = second.getIn().getDefiningOp<arith::BitcastOp>();
    if (!first || !ir::isSmallFloat(first.getType()))
      return;
    second.replaceAllUsesWith(first.getIn());
    second.erase();
  });
  root->walk([](arith::BitcastOp first) {
    if (ir::isSmallFloat(first.getType()) && first.use_empty())
      first.erase();
  });
}

} // namespace
} // namespace tw::codegen::math

void tw::codegen::expandMath(Operation *root, MathSupport support) {
  math::expandSmallFloats(root, support);
  math::sweep(root, support, &math::Expander::widenHalves);
  math::sweep(root, support, &math::Expander::expand);
  if (!support.fma || !support.rounding)
    math::sweep(root, support, &math::Expander::emulateInstructions);
}
