// tosa.resize. Along each axis, result `i` lies at `(i * denominator + offset) / numerator` of the
// input. Integer results are not divided by the numerators, and so are exact.
#include "compiler/input/tosa/Numbers.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

struct Axis {
  int64_t numerator, denominator, offset, border;
};

/// The elements on either side of a position, and how far past the first it lies, in numerators.
struct Neighbours {
  Int positions[2], remainder;
};

Neighbours neighboursOf(Builder &b, const Axis &axis, int64_t dim, Value inputSize) {
  Int scaled = Int::loop(b, dim) * axis.denominator + axis.offset, first = scaled / axis.numerator;
  Int last = Int(b, inputSize, false) - 1;
  return {{first.atLeast(0).atMost(last), (first + 1).atLeast(0).atMost(last)},
          scaled - first * axis.numerator};
}

std::array<Axis, 2> axesOf(tosa::ResizeOp op) {
  auto numbers = [&](Value shape) {
    DenseIntElementsAttr values;
    if (!matchPattern(shape, m_Constant(&values)))
      refuse(op, "needs a constant scale, offset and border");
    return llvm::to_vector(values.getValues<int64_t>());
  };
  auto scale = numbers(op.getScale()), offset = numbers(op.getOffset());
  auto border = numbers(op.getBorder());
  if (llvm::any_of(scale, [](int64_t part) { return part <= 0; }))
    refuse(op, "needs a positive scale");
  return {Axis{scale[0], scale[1], offset[0], border[0]},
          Axis{scale[2], scale[3], offset[1], border[1]}};
}

} // namespace

bool lowerResize(Operation *any) {
  auto op = dyn_cast<tosa::ResizeOp>(any);
  if (!op)
    return false;
  std::array<Axis, 2> axes = axesOf(op);
  Type element = storedElement(op.getOutput());
  bool isFloat = isa<FloatType>(element), noSign = isUnsigned(op.getInput());
  if (isFloat != isa<FloatType>(storedElement(op.getInput())))
    refuse(op, "cannot turn integers into floats, or floats into integers");

  auto builder = before(op);
  Value input = signless(builder, op.getInput());
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, op.getLoc(), input);
  SmallVector<Value> inputSizes;
  for (int64_t dim : {1, 2}) {
    const Axis &axis = axes[dim - 1];
    inputSizes.push_back(builder.createOrFold<tensor::DimOp>(input, dim));
    sizes[dim] = derivedSize(builder, input, dim, axis.numerator,
                             axis.border - axis.offset - axis.numerator, axis.denominator);
    // Upstream's verifier lets an input of size 1 be stretched to any size.
    if (int64_t stated = op.getType().getDimSize(dim);
        ShapedType::isStatic(stated) && op.getInput().getType().getDimSize(dim) == 1)
      sizes[dim] = builder.getIndexAttr(stated);
  }

  auto body = [&](Builder &b, ValueRange) -> SmallVector<Value> {
    Neighbours around[] = {neighboursOf(b, axes[0], 1, inputSizes[0]),
                           neighboursOf(b, axes[1], 2, inputSizes[1])};
    auto read = [&](const Int &y, const Int &x, Type type) {
      SmallVector<Value> where{linalg::IndexOp::create(b, 0), y.asIndex(), x.asIndex(),
                               linalg::IndexOp::create(b, 3)};
      return convert(b, tensor::ExtractOp::create(b, input, where), type, noSign);
    };
    if (op.getMode() == tosa::ResizeMode::NEAREST_NEIGHBOR) {
      auto nearest = [&](int axis) {
        const auto &[positions, remainder] = around[axis];
        return (remainder * 2).ifAtLeast(axes[axis].numerator, positions[1], positions[0]);
      };
      Int y = nearest(0);
      return {read(y, nearest(1), element)};
    }

    Type wide = isFloat ? atLeastF32(element) : element;
    auto blend = [&](int axis, std::array<Value, 2> values) {
      const Int &remainder = around[axis].remainder;
      Int weights[] = {Int(b, axes[axis].numerator) - remainder, remainder};
      for (auto [value, share] : llvm::zip(values, weights)) {
        Value weight = share.as(isFloat ? b.getI32Type() : wide);
        if (isFloat) {
          weight = arith::SIToFPOp::create(b, wide, weight);
          weight = arith::DivFOp::create(
              b, weight, floatConstant(b, wide, static_cast<double>(axes[axis].numerator)));
        }
        value = createNamed(b, isFloat ? "arith.mulf" : "arith.muli", {value, weight}, wide);
      }
      return createNamed(b, isFloat ? "arith.addf" : "arith.addi", {values[0], values[1]}, wide);
    };
    auto row = [&](const Int &y) {
      return blend(1,
                   {read(y, around[1].positions[0], wide), read(y, around[1].positions[1], wide)});
    };
    return {
        convert(b, blend(0, {row(around[0].positions[0]), row(around[0].positions[1])}), element)};
  };
  Value empty = tensor::EmptyOp::create(builder, sizes, element);
  replaceWith(op, createGeneric(builder, 4, {}, empty, body).getResult(0));
  return true;
}

} // namespace tw::input::tosa_rules
