// The meaning of those IREE ops that have no one-to-one equivalent.
#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/ir/Tw.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tw::input {
namespace {

Value constantOf(ImplicitLocOpBuilder &builder, Operation *op) {
  Attribute value = op->getAttr("value");
  if (!isa_and_present<ElementsAttr, IntegerAttr, FloatAttr>(value))
    refuse(op, "needs a constant; a named parameter belongs in a util.global");
  return arith::ConstantOp::create(builder, cast<TypedAttr>(value));
}

void expandConstant(Operation *op, bool hidden) {
  if (op->getNumResults() != 1)
    refuse(op, "has one result");
  auto builder = before(op);
  Value value = constantOf(builder, op);
  Type type = op->getResult(0).getType();
  if (type != value.getType()) {
    if (!tensor::CastOp::areCastCompatible(value.getType(), type))
      refuse(op, "cannot give a " + describe(value.getType()) + " the type " + describe(type));
    value = tensor::CastOp::create(builder, type, value);
  }
  replace(op, hidden ? ir::BarrierOp::create(builder, value.getType(), value).getResult() : value);
}

void expandBarrier(Operation *op) {
  if (!llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    refuse(op, "must return the types it is given");
  auto builder = before(op);
  SmallVector<Value> hidden;
  for (Value value : op->getOperands())
    hidden.push_back(ir::BarrierOp::create(builder, value.getType(), value));
  replace(op, hidden);
}

void expandCheck(Operation *op, StringRef name) {
  auto builder = before(op);
  SmallVector<Value> values(op->getOperands());
  if (name.consume_back("_const"))
    values.push_back(constantOf(builder, op));
  if (op->getNumResults() != 0 || values.size() != (name.ends_with("eq") ? 2 : 1))
    refuse(op, "has the wrong number of values");
  if (name == "all_true") {
    // Compared with ones after mapping every nonzero element to one.
    auto type = dyn_cast<RankedTensorType>(values[0].getType());
    if (!type || !type.getElementType().isSignlessInteger())
      refuse(op, "needs a tensor of integers");
    auto truth = [&](ImplicitLocOpBuilder &b, ValueRange x) -> SmallVector<Value> {
      Value zero = integerConstant(b, type.getElementType(), 0);
      return {arith::CmpIOp::create(b, arith::CmpIPredicate::ne, x[0], zero),
              arith::ConstantOp::create(b, b.getBoolAttr(true))};
    };
    Value empty = emptyLike(builder, type.clone(builder.getI1Type()), values[0]);
    values = createGeneric(builder, type.getRank(), values, {empty, empty}, truth).getResults();
    name = "eq";
  }
  StringRef kind = name == "eq" ? "equal" : name == "almost_eq" ? "almost_equal" : name;
  auto tolerance = [&](StringRef which, double usual) {
    auto given = op->getAttrOfType<FloatAttr>(which);
    return builder.getF64FloatAttr(kind != "almost_equal" ? 0
                                   : given                ? given.getValueAsDouble()
                                                          : usual);
  };
  ir::CheckOp::create(builder, builder.getStringAttr(kind), values[0],
                      values.size() > 1 ? values[1] : Value(), tolerance("atol", 1e-4),
                      tolerance("rtol", 0));
  op->erase();
}

void requireEqual(ImplicitLocOpBuilder &builder, Value a, Value b, StringRef message) {
  cf::AssertOp::create(builder, arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, a, b),
                       message);
}

Value flatten(ImplicitLocOpBuilder &builder, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getRank() == 1)
    return tensor;
  if (type.getRank() == 0)
    return tensor::ExpandShapeOp::create(builder, type.clone({1}), tensor,
                                         ArrayRef<ReassociationIndices>());
  SmallVector<ReassociationIndices> all{llvm::to_vector<2>(llvm::seq(type.getRank()))};
  return tensor::CollapseShapeOp::create(builder, tensor, all);
}

Value unflatten(ImplicitLocOpBuilder &builder, Value flat, RankedTensorType type,
                ValueRange sizes) {
  auto flatType =
      type.clone({type.hasStaticShape() ? type.getNumElements() : ShapedType::kDynamic});
  if (flat.getType() != flatType)
    flat = tensor::CastOp::create(builder, flatType, flat);
  if (type.getRank() == 1)
    return flat;
  if (type.getRank() == 0)
    return tensor::CollapseShapeOp::create(builder, type, flat, ArrayRef<ReassociationIndices>());
  SmallVector<ReassociationIndices> all{llvm::to_vector<2>(llvm::seq(type.getRank()))};
  return tensor::ExpandShapeOp::create(builder, type, flat, all,
                                       getMixedValues(type.getShape(), sizes, builder));
}

/// Reads the bits of `flat` as the elements of `empty`, the earlier element in the low bits.
Value reinterpret(ImplicitLocOpBuilder &builder, Value flat, Value empty) {
  Type from = getElementTypeOrSelf(flat), to = getElementTypeOrSelf(empty);
  int64_t fromBits = from.getIntOrFloatBitWidth(), toBits = to.getIntOrFloatBitWidth();
  Type fromInteger = builder.getIntegerType(fromBits), toInteger = builder.getIntegerType(toBits);
  auto body = [&](ImplicitLocOpBuilder &b, ValueRange) -> SmallVector<Value> {
    Value position = linalg::IndexOp::create(b, 0);
    AffineExpr i = b.getAffineDimExpr(0);
    auto at = [&](AffineExpr expression) -> Value {
      return affine::AffineApplyOp::create(b, AffineMap::get(1, 0, expression), position);
    };
    auto retype = [&](Value value, Type type) -> Value {
      if (value.getType() == type)
        return value;
      if (isa<FloatType>(value.getType()) || isa<FloatType>(type))
        return arith::BitcastOp::create(b, type, value);
      return UnrealizedConversionCastOp::create(b, type, value).getResult(0);
    };
    auto read = [&](AffineExpr where) {
      return retype(tensor::ExtractOp::create(b, flat, at(where)), fromInteger);
    };
    if (fromBits == toBits)
      return {retype(read(i), to)};
    if (fromBits > toBits) {
      int64_t parts = fromBits / toBits;
      Value shift = arith::IndexCastOp::create(b, fromInteger, at(i % parts * toBits));
      Value shifted = arith::ShRUIOp::create(b, read(i.floorDiv(parts)), shift);
      return {retype(arith::TruncIOp::create(b, toInteger, shifted), to)};
    }
    Value bits = integerConstant(b, toInteger, 0);
    for (int64_t parts = toBits / fromBits, part = 0; part < parts; ++part) {
      Value wide = arith::ExtUIOp::create(b, toInteger, read(i * parts + part));
      wide = arith::ShLIOp::create(b, wide, integerConstant(b, toInteger, part * fromBits));
      bits = arith::OrIOp::create(b, bits, wide);
    }
    return {retype(bits, to)};
  };
  return createGeneric(builder, 1, {}, empty, body).getResult(0);
}

/// tie_shape, reshape and bitcast, which state the dynamic sizes of their tensors.
void expandShaped(Operation *op, StringRef name) {
  if (op->getNumOperands() < 1 || op->getNumResults() != 1)
    refuse(op, "takes one tensor and returns one");
  Value source = op->getOperand(0);
  auto from = dyn_cast<RankedTensorType>(source.getType());
  auto to = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  ValueRange sizes = op->getOperands().drop_front();
  bool tie = name == "tie_shape";
  if (!from || !to || (tie && from != to) ||
      sizes.size() != from.getNumDynamicDims() + (tie ? 0 : to.getNumDynamicDims()) ||
      !llvm::all_of(sizes.getTypes(), llvm::IsaPred<IndexType>))
    refuse(op, "needs ranked tensors, and a size for each dynamic dimension");

  auto builder = before(op);
  for (int64_t dim = 0; dim < from.getRank(); ++dim)
    if (from.isDynamicDim(dim)) {
      requireEqual(builder, tensor::DimOp::create(builder, source, dim), sizes.front(),
                   "the tensor does not have the size stated for it");
      sizes = sizes.drop_front();
    }
  if (tie)
    return replace(op, source);

  auto bitsOf = [&](RankedTensorType type) -> int64_t {
    Type element = type.getElementType();
    if (from.getElementType() == to.getElementType())
      return 1;
    unsigned bits = element.isIntOrFloat() ? element.getIntOrFloatBitWidth() : 0;
    if (name != "bitcast" || !llvm::isPowerOf2_32(bits) || bits < 2 || bits > 64)
      refuse(op, "cannot turn " + describe(from) + " into " + describe(to));
    return bits;
  };
  int64_t fromBits = bitsOf(from), toBits = bitsOf(to);
  auto times = [&](Value a, int64_t b) -> Value {
    return arith::MulIOp::create(builder, a, arith::ConstantIndexOp::create(builder, b));
  };
  Value flat = flatten(builder, source);
  OpFoldResult count = builder.getIndexAttr(to.hasStaticShape() ? to.getNumElements() : 1);
  if (!to.hasStaticShape())
    for (OpFoldResult size : getMixedValues(to.getShape(), sizes, builder))
      count = arith::MulIOp::create(builder,
                                    getValueOrCreateConstantIndexOp(builder, op->getLoc(), count),
                                    getValueOrCreateConstantIndexOp(builder, op->getLoc(), size))
                  .getResult();
  if (!from.hasStaticShape() || !to.hasStaticShape())
    requireEqual(builder, times(tensor::DimOp::create(builder, flat, 0), fromBits),
                 times(getValueOrCreateConstantIndexOp(builder, op->getLoc(), count), toBits),
                 "the source and the result differ in total size");
  else if (from.getNumElements() * fromBits != to.getNumElements() * toBits)
    refuse(op, "cannot turn " + describe(from) + " into " + describe(to) + " of another size");
  if (from.getElementType() != to.getElementType())
    flat = reinterpret(builder, flat,
                       tensor::EmptyOp::create(builder, ArrayRef(count), to.getElementType()));
  replace(op, unflatten(builder, flat, to, sizes));
}

} // namespace

bool expandIreeOp(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == "util.unfoldable_constant" || name == "flow.tensor.dynamic_constant")
    expandConstant(op, /*hidden=*/true);
  else if (name == "flow.tensor.constant")
    expandConstant(op, /*hidden=*/false);
  else if (name == "util.optimization_barrier")
    expandBarrier(op);
  else if (name.consume_front("check.expect_"))
    expandCheck(op, name);
  else if (name.consume_front("flow.tensor."))
    expandShaped(op, name);
  else
    return false;
  return true;
}

} // namespace tw::input
