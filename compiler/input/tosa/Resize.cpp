// tosa.resize. Along each axis, result `i` lies at `(i * denominator + offset) / numerator` of the
// input. Integer results are not divided by the numerators, and so are exact.
#include "compiler/input/tosa/Rules.h"
#include "compiler/input/tosa/Signedness.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

struct Axis {
  int64_t numerator, denominator, offset, border;
};

/// The elements on either side of a position, and how far past the first it lies, in numerators.
struct Neighbours {
  Num before, after, remainder;
};

Neighbours neighboursOf(const Axis &axis, const Num &position, const Num &inputSize) {
  Num scaled = position * axis.denominator + axis.offset;
  Num first = scaled / axis.numerator, last = inputSize - 1;
  return {clamp(first, 0, last), clamp(first + 1, 0, last), scaled - first * axis.numerator};
}

Num nearest(const Axis &axis, const Neighbours &around) {
  return select(around.remainder * 2 >= axis.numerator, around.after, around.before);
}

/// Between the values at the two neighbours, in the type of those.
Num blend(const Axis &axis, const Neighbours &around, const Num &before, const Num &after) {
  Type type = before.type();
  auto weight = [&](const Num &share) {
    if (!before.isFloat())
      return share.to(type);
    return share.to(IntegerType::get(type.getContext(), 32)).to(type) / axis.numerator;
  };
  Num first = before * weight(axis.numerator - around.remainder);
  return first + after * weight(around.remainder);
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

  Tensors t(op);
  Value input = signless(t, op.getInput());
  Shape inputShape = t.shapeOf(input), shape = inputShape;
  for (int64_t dim : {1, 2}) {
    const Axis &axis = axes[dim - 1];
    Num reach = shape[dim] * axis.numerator + (axis.border - axis.offset - axis.numerator);
    shape[dim] = reach / axis.denominator + 1;
    // Upstream's verifier lets an input of size 1 be stretched to any size.
    if (int64_t stated = op.getType().getDimSize(dim);
        ShapedType::isStatic(stated) && inputShape[dim].is(1))
      shape[dim] = stated;
  }

  auto formula = [&](const Nums &at) {
    Neighbours rows = neighboursOf(axes[0], at[1], inputShape[1]);
    Neighbours columns = neighboursOf(axes[1], at[2], inputShape[2]);
    auto read = [&](const Num &y, const Num &x, Type type) {
      return converted(t.read(input, {at[0], y, x, at[3]}), type, noSign);
    };
    if (op.getMode() == tosa::ResizeMode::NEAREST_NEIGHBOR) {
      Num y = nearest(axes[0], rows);
      return read(y, nearest(axes[1], columns), element);
    }
    Type wide = isFloat ? computeType(element) : element;
    auto alongRow = [&](const Num &y) {
      Num left = read(y, columns.before, wide);
      return blend(axes[1], columns, left, read(y, columns.after, wide));
    };
    Num upper = alongRow(rows.before);
    return blend(axes[0], rows, upper, alongRow(rows.after));
  };
  replaceWith(op, t.generate(shape, element, formula));
  return true;
}

} // namespace tw::input::tosa_rules
