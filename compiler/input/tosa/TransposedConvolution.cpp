// tosa.transpose_conv2d on floats, where a stride does not divide its filter's size. Upstream fills
// such a filter up with zeros, which turn one infinity in the input into NaNs all around it.
//
// Along an axis, result `y * stride + phase` is the sum over t of
// `input[y - t] * filter[phase + t * stride]`. The first phases have one tap more than the others,
// so each axis has two groups of them, and each pair of groups is one convolution of stride 1.
#include "compiler/input/tosa/Rules.h"
#include "compiler/input/tosa/Signedness.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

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

ArrayRef<int64_t> sizesOf(Value tensor) { return typeOf(tensor).getShape(); }

/// The results of these phases, as batch x row x phase x column x phase x channel.
Value convolve(Tensors &t, Value input, Value filter, Phases rows, Phases columns, Type wide) {
  ArrayRef<int64_t> sizes = sizesOf(input);
  int64_t channels = sizesOf(filter)[0];
  // The batch, the row and the column, their phases, the output channel, the two taps, and the
  // input channel.
  AffineExpr n, y, x, p, q, k, u, v, c;
  bindDims(t.b.getContext(), p, q, k, u, v, c);
  Value taps = t.empty({rows.count, columns.count, channels, rows.taps, columns.taps, sizes[3]},
                       elementOf(filter));
  taps = t.generic(6, {{filter, {k, rows.tap(p, u), columns.tap(q, v), c}}}, {taps, t.loops(0, 6)},
                   [](const Nums &given) { return given[0]; });

  Nums margins{0, rows.taps - 1, columns.taps - 1, 0};
  Shape shape{sizes[0], sizes[1] + margins[1], rows.count, sizes[2] + margins[2], columns.count,
              channels};
  bindDims(t.b.getContext(), n, y, p, x, q, k, u, v, c);
  Access accumulator{t.full(shape, wide, 0), {n, y, p, x, q, k}};
  Access image{t.pad(input, margins, margins, 0), {n, y + u, x + v, c}};
  return t.generic(9, {image, {taps, {p, q, k, u, v, c}}}, accumulator, [&](const Nums &given) {
    Num factor = given[0].to(wide);
    return given[2] + factor * given[1].to(wide);
  });
}

} // namespace

bool lowerTransposedConvolution(Operation *any) {
  auto op = dyn_cast<tosa::TransposeConv2DOp>(any);
  auto isStaticFloat = [](Type type) {
    return cast<ShapedType>(type).hasStaticShape() && isa<FloatType>(getElementTypeOrSelf(type));
  };
  if (!op || !llvm::all_of(op->getOperandTypes(), isStaticFloat) || !isStaticFloat(op.getType()))
    return false;
  ArrayRef<int64_t> input = sizesOf(op.getInput()), filter = sizesOf(op.getWeight());
  ArrayRef<int64_t> result = sizesOf(op.getOutput()), stride = op.getStride();
  if (filter[1] % stride[0] == 0 && filter[2] % stride[1] == 0)
    return false;

  Tensors t(op);
  Type element = op.getType().getElementType(), wide = computeType(element);
  int64_t height = input[1] + (filter[1] - 1) / stride[0];
  int64_t width = input[2] + (filter[2] - 1) / stride[1];
  Value full = t.full({input[0], height, stride[0], width, stride[1], filter[0]}, wide, 0);
  for (Phases rows : groupsOf(filter[1], stride[0]))
    for (Phases columns : groupsOf(filter[2], stride[1])) {
      Value part = convolve(t, op.getInput(), op.getWeight(), rows, columns, wide);
      full = t.insert(part, full, {0, 0, rows.first, 0, columns.first, 0}, Nums(6, 1));
    }
  full = t.reshape(full, {input[0], height * stride[0], width * stride[1], filter[0]});

  // A negative out_pad crops.
  Nums low(4, 0), high(4, 0), start(4, 0);
  for (int64_t dim : {1, 2}) {
    int64_t margin = op.getOutPad()[2 * dim - 2];
    low[dim] = max(margin, 0);
    start[dim] = low[dim] - margin;
    high[dim] = max(result[dim] - margin - sizesOf(full)[dim], 0);
  }
  Value accumulator = t.pad(full, low, high, 0);
  for (int64_t dim : {1, 2})
    accumulator = t.slice(accumulator, dim, start[dim], result[dim]);
  replaceWith(op, t.map({accumulator, op.getBias()}, element,
                        [&](const Nums &given) { return given[0] + given[1].to(wide); }));
  return true;
}

} // namespace tw::input::tosa_rules
