// The verifiers of tw.sort, tw.topk and tw.scan.
#include "compiler/ir/Tw.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace tw::ir {
namespace {

/// Unlike emitOpError, this attaches no dump of the op.
InFlightDiagnostic errorIn(Operation *op) {
  return emitError(op->getLoc()) << "'" << op->getName() << "' ";
}

LogicalResult verifyDimension(Operation *op, RankedTensorType input, uint64_t dimension) {
  if (dimension < uint64_t(input.getRank()))
    return success();
  return errorIn(op) << "runs along dimension " << int64_t(dimension) << ", which " << input
                     << " does not have";
}

LogicalResult verifyResult(Operation *op, Value result, RankedTensorType computed) {
  Type stated = result.getType();
  if (getElementTypeOrSelf(stated) == computed.getElementType() &&
      succeeded(verifyCompatibleShape(stated, computed)))
    return success();
  return errorIn(op) << "gives a " << computed << ", not a " << stated;
}

/// The values and the indices of a sort whose result has `shape`.
LogicalResult verifySorted(Operation *op, RankedTensorType input, ArrayRef<int64_t> shape) {
  Type element = input.getElementType();
  if (!element.isSignlessIntOrIndex() &&
      !isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element))
    return errorIn(op) << "orders signless integers and floats of 16 to 64 bits, not " << element
                       << "; sort a key of such a type, and gather by the indices";
  Type i64 = IntegerType::get(op->getContext(), 64);
  return success(succeeded(verifyResult(op, op->getResult(0), input.clone(shape))) &&
                 succeeded(verifyResult(op, op->getResult(1), input.clone(shape, i64))));
}

LogicalResult verifyCombiner(ScanOp op, ArrayRef<Type> elements) {
  Block &body = op.getCombiner().front();
  SmallVector<Type> twoTuples(elements);
  llvm::append_range(twoTuples, elements);
  if (body.getArgumentTypes() != TypeRange(twoTuples))
    return errorIn(op) << "needs a region whose arguments are (" << twoTuples << ")";
  if (body.empty() || !isa<YieldOp>(body.back()) ||
      body.back().getOperandTypes() != TypeRange(elements))
    return errorIn(op) << "needs a region that ends in a 'tw.yield' of (" << elements << ")";
  for (Operation &nested : body)
    if (!isPure(&nested) || nested.getNumRegions() != 0)
      return errorIn(&nested) << "cannot be part of a scan's region, which holds only arithmetic";
  return success();
}

} // namespace

LogicalResult SortOp::verify() {
  RankedTensorType input = getInput().getType();
  if (failed(verifyDimension(*this, input, getDimension())))
    return failure();
  return verifySorted(*this, input, input.getShape());
}

LogicalResult TopKOp::verify() {
  RankedTensorType input = getInput().getType();
  if (failed(verifyDimension(*this, input, getDimension())))
    return failure();
  SmallVector<int64_t> shape(input.getShape());
  int64_t length = std::exchange(shape[getDimension()], ShapedType::kDynamic);
  if (APInt k; matchPattern(getK(), m_ConstantInt(&k))) {
    if (k.isNegative() || (ShapedType::isStatic(length) && k.sgt(length)))
      return errorIn(*this) << "cannot take " << k.getSExtValue() << " elements along dimension "
                            << getDimension() << " of " << input;
    shape[getDimension()] = k.getSExtValue();
  }
  return verifySorted(*this, input, shape);
}

LogicalResult ScanOp::verify() {
  size_t count = getInputs().size();
  if (count == 0 || getIdentities().size() != count || getNumResults() != count)
    return errorIn(*this) << "needs at least one input, and an identity and a result for each";
  auto first = cast<RankedTensorType>(getInputs()[0].getType());
  if (failed(verifyDimension(*this, first, getDimension())))
    return failure();
  SmallVector<Type> elements;
  for (auto [input, identity, result] : llvm::zip(getInputs(), getIdentities(), getResults())) {
    auto type = cast<RankedTensorType>(input.getType());
    elements.push_back(type.getElementType());
    if (failed(verifyCompatibleShape(type, first)))
      return errorIn(*this) << "needs inputs of one shape, not " << first << " and " << type;
    if (identity.getType() != elements.back())
      return errorIn(*this) << "needs an identity of " << elements.back() << " for " << type
                            << ", not of " << identity.getType();
    if (failed(verifyResult(*this, result, type)))
      return failure();
  }
  return verifyCombiner(*this, elements);
}

} // namespace tw::ir
