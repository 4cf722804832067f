// tosa.transpose_conv2d on floats, where a stride does not divide its filter's size. Upstream fills
// such a filter up with zeros, which turn one infinity in the input into NaNs all around it.
//
// Along an axis, result `y * stride + phase` is the sum over t of
// `input[y - t] * filter[phase + t * stride]`. The first phases have one tap more than the others,
// so each axis has two groups of them, and each pair of groups is one convolution of stride 1.
#include "compiler/input/tosa/Numbers.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

using Values = SmallVector<Value>;

struct Phases {
  int64_t first, count, taps, stride;

  /// The filter's index, with the taps in the order of the input.
  AffineExpr tap(AffineExpr phase, AffineExpr number) const {
    return phase + first + (taps - 1 - number) * stride;
  }
};

SmallVector<Phases> groupsOf(int64_t filter, int64_t stride) {
  int64_t longer = filter % stride, taps = filter / stride;
  SmallVector<Phases> groups{{0, longer, taps + 1, stride},
                             {longer, stride - longer, taps, stride}};
  llvm::erase_if(groups, [](const Phases &group) { return group.count == 0 || group.taps == 0; });
  return groups;
}

ArrayRef<int64_t> shapeOf(Value tensor) { return cast<ShapedType>(tensor.getType()).getShape(); }

Value zeroLike(Builder &builder, Value value) {
  return floatConstant(builder, getElementTypeOrSelf(value), 0);
}

Value zeros(Builder &builder, ArrayRef<int64_t> shape, Type element) {
  Value empty = tensor::EmptyOp::create(builder, shape, element);
  return linalg::FillOp::create(builder, floatConstant(builder, element, 0), empty).getResult(0);
}

Value padded(Builder &builder, Value tensor, ArrayRef<int64_t> low, ArrayRef<int64_t> high) {
  MLIRContext *context = builder.getContext();
  return tensor::PadOp::create(builder, Type(), tensor, getAsIndexOpFoldResult(context, low),
                               getAsIndexOpFoldResult(context, high), zeroLike(builder, tensor));
}

/// The results of these phases, as batch x row x phase x column x phase x channel.
Value convolve(Builder &builder, Value input, Value filter, Phases rows, Phases columns,
               Type wide) {
  MLIRContext *context = builder.getContext();
  ArrayRef<int64_t> sizes = shapeOf(input);
  int64_t channels = shapeOf(filter)[0];
  AffineExpr p, q, k, u, v, c, n, y, x;
  bindDims(context, p, q, k, u, v, c);
  Value empty = tensor::EmptyOp::create(
      builder, ArrayRef{rows.count, columns.count, channels, rows.taps, columns.taps, sizes[3]},
      getElementTypeOrSelf(filter));
  auto copy = [](Builder &, ValueRange given) -> Values { return {given[0]}; };
  Value taps =
      createGeneric(builder, 6, filter, empty, copy,
                    {AffineMap::get(6, 0, {k, rows.tap(p, u), columns.tap(q, v), c}, context),
                     builder.getMultiDimIdentityMap(6)})
          .getResult(0);

  SmallVector<int64_t> margins{0, rows.taps - 1, columns.taps - 1, 0};
  Value sums = zeros(
      builder,
      {sizes[0], sizes[1] + margins[1], rows.count, sizes[2] + margins[2], columns.count, channels},
      wide);
  bindDims(context, n, y, p, x, q, k, u, v, c);
  auto maps = AffineMap::inferFromExprList(
      ArrayRef<ArrayRef<AffineExpr>>{{n, y + u, x + v, c}, {p, q, k, u, v, c}, {n, y, p, x, q, k}},
      context);
  auto accumulate = [&](Builder &b, ValueRange given) -> Values {
    Value factor = convert(b, given[0], wide);
    Value term = arith::MulFOp::create(b, factor, convert(b, given[1], wide));
    return {arith::AddFOp::create(b, given[2], term)};
  };
  return createGeneric(builder, 9, {padded(builder, input, margins, margins), taps}, sums,
                       accumulate, maps)
      .getResult(0);
}

} // namespace

bool lowerTransposedConvolution(Operation *any) {
  auto op = dyn_cast<tosa::TransposeConv2DOp>(any);
  auto isStaticFloat = [](Type type) {
    return cast<ShapedType>(type).hasStaticShape() && isa<FloatType>(getElementTypeOrSelf(type));
  };
  if (!op || !llvm::all_of(op->getOperandTypes(), isStaticFloat) || !isStaticFloat(op.getType()))
    return false;
  ArrayRef<int64_t> input = shapeOf(op.getInput()), filter = shapeOf(op.getWeight());
  ArrayRef<int64_t> result = shapeOf(op.getOutput()), stride = op.getStride();
  if (filter[1] % stride[0] == 0 && filter[2] % stride[1] == 0)
    return false;

  auto builder = before(op);
  Type element = op.getType().getElementType(), wide = atLeastF32(element);
  auto indices = [&](ArrayRef<int64_t> numbers) {
    return getAsIndexOpFoldResult(op.getContext(), numbers);
  };
  Value full = zeros(builder,
                     {input[0], input[1] + (filter[1] - 1) / stride[0], stride[0],
                      input[2] + (filter[2] - 1) / stride[1], stride[1], filter[0]},
                     wide);
  for (Phases rows : groupsOf(filter[1], stride[0]))
    for (Phases columns : groupsOf(filter[2], stride[1])) {
      Value part = convolve(builder, op.getInput(), op.getWeight(), rows, columns, wide);
      full = tensor::InsertSliceOp::create(builder, part, full,
                                           indices({0, 0, rows.first, 0, columns.first, 0}),
                                           indices(shapeOf(part)), indices({1, 1, 1, 1, 1, 1}));
    }
  full = tensor::CollapseShapeOp::create(builder, full,
                                         ArrayRef<ReassociationIndices>{{0}, {1, 2}, {3, 4}, {5}});

  // A negative out_pad crops.
  SmallVector<int64_t> low(4), high(4), start(4);
  for (int64_t dim : {1, 2}) {
    int64_t margin = op.getOutPad()[2 * dim - 2];
    low[dim] = std::max<int64_t>(margin, 0);
    start[dim] = low[dim] - margin;
    high[dim] = std::max<int64_t>(result[dim] - margin - shapeOf(full)[dim], 0);
  }
  Value sums =
      tensor::ExtractSliceOp::create(builder, padded(builder, full, low, high), indices(start),
                                     indices(result), indices({1, 1, 1, 1}));
  AffineMap all = builder.getMultiDimIdentityMap(4);
  AffineMap channel = shapeOf(op.getBias())[0] == 1
                          ? AffineMap::get(4, 0, builder.getAffineConstantExpr(0))
                          : all.getMinorSubMap(1);
  auto addBias = [&](Builder &b, ValueRange given) -> Values {
    return {convert(b, arith::AddFOp::create(b, given[0], convert(b, given[1], wide)), element)};
  };
  Value empty = tensor::EmptyOp::create(builder, result, element);
  replaceWith(op,
              createGeneric(builder, 4, {sums, op.getBias()}, empty, addBias, {all, channel, all})
                  .getResult(0));
  return true;
}

} // namespace tw::input::tosa_rules
