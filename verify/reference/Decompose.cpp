// Ops that upstream's bufferisation does not take, written with ops that it does.
#include "support/Error.h"
#include "verify/reference/DecomposeOrder.h"
#include "verify/reference/Model.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace tw::verify {
namespace {

using Builder = ImplicitLocOpBuilder;
using Sizes = SmallVector<OpFoldResult>;

Sizes sizesOf(Builder &builder, Value tensor) {
  return tensor::getMixedSizes(builder, builder.getLoc(), tensor);
}

Value asValue(Builder &builder, OpFoldResult size) {
  return getValueOrCreateConstantIndexOp(builder, builder.getLoc(), size);
}

Value castTo(Builder &builder, Value tensor, Type type) {
  return tensor.getType() == type ? tensor : tensor::CastOp::create(builder, type, tensor);
}

Value mapElements(Builder &builder, Value tensor, Type element,
                  function_ref<Value(Builder &, Value)> function) {
  Value empty = tensor::EmptyOp::create(builder, sizesOf(builder, tensor), element);
  auto body = [&](OpBuilder &nested, Location location, ValueRange arguments) {
    Builder inner(location, nested);
    linalg::YieldOp::create(inner, function(inner, arguments[0]));
  };
  return linalg::MapOp::create(builder, tensor, empty, body)->getResult(0);
}

/// The packed tensor with its dimensions put back in the plain tensor's order, each tile's position
/// just before the position within it.
struct Interleaving {
  template <typename PackOrUnpack>
  Interleaving(PackOrUnpack op, int64_t plainRank) {
    SmallVector<int64_t> outer = op.getOuterDimsPerm().empty()
                                     ? llvm::to_vector(llvm::seq(plainRank))
                                     : invertPermutationVector(op.getOuterDimsPerm());
    for (int64_t dim = 0; dim < plainRank; ++dim) {
      groups.push_back({std::ssize(packedDims)});
      packedDims.push_back(outer[dim]);
      for (auto [tile, tiled] : llvm::enumerate(op.getInnerDimsPos()))
        if (tiled == dim) {
          groups.back().push_back(std::ssize(packedDims));
          packedDims.push_back(plainRank + static_cast<int64_t>(tile));
        }
    }
  }

  SmallVector<int64_t> packedDims;
  SmallVector<ReassociationIndices> groups;
};

void lower(Builder &builder, linalg::PackOp op) {
  Value plain = op.getSource();
  Sizes plainSizes = sizesOf(builder, plain);
  Interleaving order(op, std::ssize(plainSizes));
  Sizes sizes = applyPermutation(sizesOf(builder, op.getDest()), order.packedDims);
  Sizes low(plainSizes.size(), builder.getIndexAttr(0)), high;
  SmallVector<int64_t> paddedShape;
  AffineExpr a, b, c;
  bindSymbols(builder.getContext(), a, b, c);
  for (auto [group, size] : llvm::zip(order.groups, plainSizes)) {
    OpFoldResult tiles = sizes[group[0]];
    OpFoldResult tile = group.size() > 1 ? sizes[group[1]] : builder.getIndexAttr(1);
    high.push_back(affine::makeComposedFoldedAffineApply(builder, op.getLoc(), a * b - c,
                                                         {tiles, tile, size}));
    paddedShape.push_back(isa<Attribute>(tiles) && isa<Attribute>(tile)
                              ? *getConstantIntValue(tiles) * *getConstantIntValue(tile)
                              : ShapedType::kDynamic);
  }
  Type element = getElementTypeOrSelf(plain);
  if (op.getPaddingValue())
    plain = tensor::PadOp::create(builder, Type(), plain, low, high, op.getPaddingValue());
  plain = castTo(builder, plain, RankedTensorType::get(paddedShape, element));
  auto tiledType = RankedTensorType::get(decomposeMixedValues(sizes).first, element);
  if (sizes.size() > plainSizes.size())
    plain = tensor::ExpandShapeOp::create(builder, tiledType, plain, order.groups, sizes);
  replace(op, linalg::TransposeOp::create(builder, plain, op.getDest(),
                                          invertPermutationVector(order.packedDims))
                  .getResults());
}

void lower(Builder &builder, linalg::UnPackOp op) {
  Sizes plainSizes = sizesOf(builder, op.getDest());
  Interleaving order(op, std::ssize(plainSizes));
  Sizes sizes = applyPermutation(sizesOf(builder, op.getSource()), order.packedDims);
  Value tiled = tensor::EmptyOp::create(builder, sizes, getElementTypeOrSelf(op.getSource()));
  tiled =
      linalg::TransposeOp::create(builder, op.getSource(), tiled, order.packedDims)->getResult(0);
  if (sizes.size() > plainSizes.size())
    tiled = tensor::CollapseShapeOp::create(builder, tiled, order.groups);
  Sizes zeros(plainSizes.size(), builder.getIndexAttr(0));
  Sizes ones(plainSizes.size(), builder.getIndexAttr(1));
  replace(op, tensor::ExtractSliceOp::create(builder, tiled, zeros, plainSizes, ones).getResult());
}

void lower(Builder &builder, linalg::SoftmaxOp op) {
  Type element = getElementTypeOrSelf(op.getInput());
  if (element.getIntOrFloatBitWidth() < 32) {
    Value wide = mapElements(builder, op.getInput(), builder.getF32Type(), [](Builder &b, Value x) {
      return arith::ExtFOp::create(b, b.getF32Type(), x).getResult();
    });
    Value empty = tensor::EmptyOp::create(builder, sizesOf(builder, wide), builder.getF32Type());
    auto softmax =
        linalg::SoftmaxOp::create(builder, wide.getType(), wide, empty, op.getDimension());
    Value narrow = mapElements(builder, softmax->getResult(0), element, [&](Builder &b, Value x) {
      return arith::TruncFOp::create(b, element, x).getResult();
    });
    replace(op, castTo(builder, narrow, op->getResult(0).getType()));
    op = softmax;
  }
  FailureOr<SmallVector<Value>> results = op.decomposeOperation(builder);
  if (failed(results))
    throw InternalError("MLIR cannot decompose a softmax");
  replace(op, *results);
}

/// Where the element at `position` of the gathered or scattered tensor lies in the big one.
SmallVector<Value> lookUp(Builder &builder, ValueRange position, Value indices,
                          ArrayRef<int64_t> indexedDims, Value big) {
  int64_t batch = cast<ShapedType>(indices.getType()).getRank() - 1;
  int64_t rank = cast<ShapedType>(big.getType()).getRank();
  SmallVector<Value> where(position.drop_front(batch));
  bool dropped = std::ssize(where) < rank;
  for (auto [number, dim] : llvm::enumerate(indexedDims)) {
    SmallVector<Value> at(position.take_front(batch));
    at.push_back(indexConstant(builder, static_cast<int64_t>(number)));
    Value index = tensor::ExtractOp::create(builder, indices, at);
    if (!index.getType().isIndex())
      index = arith::IndexCastOp::create(builder, builder.getIndexType(), index);
    if (dropped)
      where.insert(where.begin() + dim, index);
    else
      where[dim] = index;
  }
  return where;
}

void lower(Builder &builder, tensor::GatherOp op) {
  Sizes sizes = sizesOf(builder, op.getIndices());
  sizes.pop_back();
  bool dropped = op.getType().getRank() < std::ssize(sizes) + op.getSourceType().getRank();
  for (auto [dim, size] : llvm::enumerate(sizesOf(builder, op.getSource())))
    if (!llvm::is_contained(op.getGatherDims(), dim))
      sizes.push_back(size);
    else if (!dropped)
      sizes.push_back(builder.getIndexAttr(1));
  auto body = [&](OpBuilder &nested, Location location, ValueRange position) {
    Builder inner(location, nested);
    auto where = lookUp(inner, position, op.getIndices(), op.getGatherDims(), op.getSource());
    tensor::YieldOp::create(inner, tensor::ExtractOp::create(inner, op.getSource(), where));
  };
  replace(op, tensor::GenerateOp::create(builder, op.getType(), decomposeMixedValues(sizes).second,
                                         body)
                  .getResult());
}

void lower(Builder &builder, tensor::ScatterOp op) {
  SmallVector<Value> ends = llvm::map_to_vector(
      sizesOf(builder, op.getSource()), [&](OpFoldResult size) { return asValue(builder, size); });
  SmallVector<Value> zeros(ends.size(), indexConstant(builder, 0));
  SmallVector<Value> ones(ends.size(), indexConstant(builder, 1));
  auto body = [&](OpBuilder &nested, Location location, ValueRange position,
                  ValueRange carried) -> scf::ValueVector {
    Builder inner(location, nested);
    auto where = lookUp(inner, position, op.getIndices(), op.getScatterDims(), op.getDest());
    Value element = tensor::ExtractOp::create(inner, op.getSource(), position);
    return {tensor::InsertOp::create(inner, element, carried[0], where)};
  };
  replace(op,
          scf::buildLoopNest(builder, op.getLoc(), zeros, ends, ones, op.getDest(), body).results);
}

/// A negative amount crops, where upstream would write outside the result. So the source is cropped
/// first, and padded to the same size.
void lower(Builder &builder, tensor::PadOp op) {
  Sizes low = op.getMixedLowPad(), high = op.getMixedHighPad();
  auto mayCrop = [](OpFoldResult amount) { return getConstantIntValue(amount).value_or(-1) < 0; };
  if (llvm::none_of(low, mayCrop) && llvm::none_of(high, mayCrop))
    return;
  Sizes sizes = sizesOf(builder, op.getSource()), offsets(sizes.size(), builder.getIndexAttr(0));
  Value zero = indexConstant(builder, 0);
  auto clamp = [&](Value value, Value most) -> Value {
    return arith::MinSIOp::create(builder, arith::MaxSIOp::create(builder, value, zero), most);
  };
  auto minus = [&](Value a, Value b) -> Value { return arith::SubIOp::create(builder, a, b); };
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (!mayCrop(low[dim]) && !mayCrop(high[dim]))
      continue;
    Value size = asValue(builder, sizes[dim]), before = asValue(builder, low[dim]);
    Value end = arith::AddIOp::create(builder, size, asValue(builder, high[dim]));
    Value total = arith::AddIOp::create(builder, before, end);
    Value first = clamp(minus(zero, before), size), kept = minus(clamp(end, size), first);
    before = clamp(before, total);
    offsets[dim] = first;
    sizes[dim] = kept;
    low[dim] = before;
    high[dim] = minus(minus(total, before), kept);
  }
  Value cropped = tensor::ExtractSliceOp::create(builder, op.getSource(), offsets, sizes,
                                                 Sizes(sizes.size(), builder.getIndexAttr(1)));
  auto padded = tensor::PadOp::create(builder, Type(), cropped, low, high);
  padded.getRegion().takeBody(op.getRegion());
  replace(op, castTo(builder, padded, op.getType()));
}

void lower(Builder &builder, tensor::BitcastOp op) {
  Type element = getElementTypeOrSelf(op.getType());
  Value result = mapElements(builder, op.getSource(), element, [&](Builder &b, Value x) {
    return arith::BitcastOp::create(b, element, x).getResult();
  });
  replace(op, castTo(builder, result, op.getType()));
}

void lower(Builder &builder, tensor::SplatOp op) {
  Value empty = tensor::EmptyOp::create(builder, op.getType(), op.getDynamicSizes());
  replace(op, linalg::FillOp::create(builder, op.getInput(), empty).getResults());
}

void lower(Builder &builder, ub::PoisonOp op) {
  if (auto type = dyn_cast<RankedTensorType>(op.getType())) {
    SmallVector<Value> sizes(type.getNumDynamicDims(), indexConstant(builder, 0));
    return replace(op, tensor::EmptyOp::create(builder, type, sizes).getResult());
  }
  Value value = callHost(builder, "arbitrary", {}, builder.getI64Type());
  replace(op, convertScalarToDtype(builder, op.getLoc(), value, op.getType(), false));
}

/// Choosing between whole tensors is a branch, not an elementwise op: their sizes may differ.
void lower(Builder &builder, arith::SelectOp op) {
  if (!isa<TensorType>(op.getType()) || isa<TensorType>(op.getCondition().getType()))
    return;
  auto branch = scf::IfOp::create(
      builder, op.getCondition(),
      [&](OpBuilder &b, Location at) { scf::YieldOp::create(b, at, op.getTrueValue()); },
      [&](OpBuilder &b, Location at) { scf::YieldOp::create(b, at, op.getFalseValue()); });
  replace(op, branch.getResults());
}

void lowerElementwise(Operation *op) {
  Builder builder(op->getLoc(), op);
  auto isTensor = [](Value value) { return isa<TensorType>(value.getType()); };
  Sizes sizes = sizesOf(builder, *llvm::find_if(op->getOperands(), isTensor));
  AffineMap identity = builder.getMultiDimIdentityMap(sizes.size());
  SmallVector<AffineMap> maps;
  for (Value operand : op->getOperands())
    maps.push_back(isTensor(operand) ? identity : identity.getSubMap({}));
  SmallVector<Value> outputs;
  SmallVector<Type> elements;
  for (Type type : op->getResultTypes()) {
    elements.push_back(getElementTypeOrSelf(type));
    outputs.push_back(
        castTo(builder, tensor::EmptyOp::create(builder, sizes, elements.back()), type));
    maps.push_back(identity);
  }
  auto body = [&](OpBuilder &nested, Location location, ValueRange arguments) {
    Operation *scalar =
        nested.create(location, op->getName().getIdentifier(),
                      arguments.take_front(op->getNumOperands()), elements, op->getAttrs());
    linalg::YieldOp::create(nested, location, scalar->getResults());
  };
  SmallVector<utils::IteratorType> kinds(sizes.size(), utils::IteratorType::parallel);
  replace(op, linalg::GenericOp::create(builder, op->getResultTypes(), op->getOperands(), outputs,
                                        maps, kinds, body)
                  .getResults());
}

} // namespace

void decompose(ModuleOp module) {
  llvm::for_each(collect(module), decomposeOrder);
  for (Operation *op : collect(module))
    llvm::TypeSwitch<Operation *>(op)
        .Case<linalg::PackOp, linalg::UnPackOp, linalg::SoftmaxOp, tensor::GatherOp,
              tensor::ScatterOp, tensor::PadOp, tensor::BitcastOp, tensor::SplatOp, ub::PoisonOp,
              arith::SelectOp>([](auto typed) {
          Builder builder(typed.getLoc(), typed);
          lower(builder, typed);
        });
  // Upstream's passes for these two steps also fold, which crashes on dynamic tensors and makes
  // constants that the model has no slot for.
  IRRewriter rewriter(module.getContext());
  for (Operation *op : collect(module)) {
    rewriter.setInsertionPoint(op);
    if (OpTrait::hasElementwiseMappableTraits(op) && isa<TensorType>(op->getResult(0).getType()))
      lowerElementwise(op);
    else if (auto named = dyn_cast<linalg::LinalgOp>(op); named && !isa<linalg::GenericOp>(op))
      std::ignore = linalg::generalizeNamedOp(rewriter, named);
  }
}

} // namespace tw::verify
