// Scalar ops outside any tensor op's body.
#include "compiler/graph/form/Lowering.h"
#include "compiler/ir/SmallFloats.h"

#include "mlir/Dialect/Affine/Utils.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// Longer chains of scalar ops get a kernel, in place of a copy in every kernel that uses them.
constexpr unsigned depthLimit = 32;

bool hostCanRun(Operation *op) {
  auto isInteger = [](Type type) { return type.isIntOrIndex(); };
  return llvm::all_of(op->getOperandTypes(), isInteger) &&
         isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivSIOp, arith::DivUIOp,
             arith::RemSIOp, arith::RemUIOp, arith::FloorDivSIOp, arith::CeilDivSIOp,
             arith::CeilDivUIOp, arith::MinSIOp, arith::MinUIOp, arith::MaxSIOp, arith::MaxUIOp,
             arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::ShLIOp, arith::ShRSIOp,
             arith::ShRUIOp, arith::CmpIOp, arith::SelectOp, arith::ExtSIOp, arith::ExtUIOp,
             arith::TruncIOp, arith::IndexCastOp, arith::IndexCastUIOp>(op);
}

Value computeOnHost(Lowering &lowering, Operation *op) {
  ImplicitLocOpBuilder &b = lowering.b;
  SmallVector<Value> operands = lowering.partsOf(op->getOperands());
  Type type = host::storedType(op->getResult(0).getType());
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return convertScalarToDtype(b, b.getLoc(), operands[0], type, isa<arith::IndexCastUIOp>(op));
  OperationState state(b.getLoc(), op->getName(), operands, type);
  if (Attribute predicate = op->getAttr("predicate"))
    state.addAttribute("predicate", predicate);
  return b.create(state)->getResult(0);
}

/// Replaces `apply` by the arith ops that it stands for, and lowers those.
void lowerAffine(Lowering &lowering, affine::AffineApplyOp apply) {
  Block expansion;
  OpBuilder builder(apply.getContext());
  builder.setInsertionPointToEnd(&expansion);
  Value result =
      affine::expandAffineMap(builder, apply.getLoc(), apply.getAffineMap(), apply.getOperands())
          ->front();
  for (Operation &op : expansion)
    lowerScalarOp(lowering, &op);
  Scalar lowered = lowering.scalar(result);
  for (Operation &op : expansion)
    lowering.scalars.erase(op.getResult(0));
  lowering.scalars[apply] = lowered;
}

} // namespace

void lowerScalarOp(Lowering &lowering, Operation *op) {
  Exprs results = Body(lowering).translate(op);
  unsigned depth = 0;
  bool onHost = true;
  for (Value operand : op->getOperands()) {
    if (isa<TensorType>(operand.getType()))
      continue;
    depth = std::max(depth, lowering.scalar(operand).depth + 1);
    onHost &= bool(lowering.scalar(operand).host);
  }
  for (auto [result, expr] : llvm::zip_equal(op->getResults(), results)) {
    if (std::optional<Index> form = polynomialOf(expr)) {
      lowering.defineHost(result, lowering.sizes.valueOf(*form, Overflow::Wraps), form);
    } else if (expr->kind == Node::Constant && expr->type.isInteger()) {
      lowering.defineHost(result,
                          arith::ConstantOp::create(lowering.b, cast<TypedAttr>(expr->attribute)));
    } else if (onHost && hostCanRun(op)) {
      lowering.defineHost(result, computeOnHost(lowering, op));
      lowering.scalars[result].formAsSize = Body::formAsSize(lowering, op);
    } else if (onHost && isa<affine::AffineApplyOp>(op)) {
      lowerAffine(lowering, cast<affine::AffineApplyOp>(op));
      lowering.scalars[result].formAsSize = Body::formAsSize(lowering, op);
    } else if (depth > depthLimit && llvm::isPowerOf2_32(storageBits(expr->type)) &&
               !ir::isSmallFloat(expr->type)) {
      lowering.scalars[result] = {lowering.load(lowering.fill({}, expr), {})};
    } else {
      lowering.scalars[result] = {.expr = expr, .depth = depth};
    }
  }
}

} // namespace tw::graph
