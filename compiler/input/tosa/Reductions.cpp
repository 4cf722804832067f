// TOSA's maxima, minima and pools.
#include "compiler/input/tosa/Extremum.h"
#include "compiler/input/tosa/FixedPoint.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

/// The output of a generic that reduces one axis of `input`, starting from `initial`.
Access rowsOf(Tensors &t, Value input, int64_t axis, Type element, const Num &initial) {
  Shape shape = t.shapeOf(input);
  Subscripts at = t.loops(0, rankOf(input));
  shape.erase(shape.begin() + axis);
  at.erase(at.begin() + axis);
  return {t.full(shape, element, initial), at};
}

template <typename Op>
int64_t axisOf(Op op) {
  int64_t axis = op.getAxisAttr().getInt();
  if (axis < 0 || axis >= op.getInput().getType().getRank())
    refuse(op, "has no axis " + Twine(axis));
  return axis;
}

template <typename Op>
void lowerExtremum(Tensors &t, Op op) {
  Extremum extremum(op.getInput(), isa<tosa::ReduceMaxOp>(op), op.getNanMode());
  Value input = signless(t, op.getInput());
  int64_t axis = axisOf(op), rank = rankOf(input);
  Access all{input, t.loops(0, rank)};
  Value reduced =
      t.generic(rank, all, rowsOf(t, input, axis, elementOf(input), extremum.identity()),
                [&](const Nums &x) { return extremum.combine(x[0], x[1]); });
  replaceWith(op, t.unsqueeze(reduced, axis));
}

void lower(Tensors &t, tosa::ReduceMaxOp op) { lowerExtremum(t, op); }
void lower(Tensors &t, tosa::ReduceMinOp op) { lowerExtremum(t, op); }

void lower(Tensors &t, tosa::ArgMaxOp op) {
  Extremum maximum(op.getInput(), /*isMaximum=*/true, op.getNanMode());
  Type position = storedElement(op.getOutput());
  if (!isa<IntegerType>(position))
    refuse(op, "gives integers");
  int64_t axis = axisOf(op);
  Value input = signless(t, op.getInput());
  Value places = rowsOf(t, input, axis, position, 0).tensor;
  Value maxima = rowsOf(t, input, axis, elementOf(input), maximum.identity()).tensor;
  auto body = [&](ImplicitLocOpBuilder &b, ValueRange x) -> SmallVector<Value> {
    Value next = x[0], place = x[1], best = x[2];
    Value wins = maximum.exceeds(b, next, best);
    Value here = arith::IndexCastOp::create(b, position, linalg::IndexOp::create(b, axis));
    return {arith::SelectOp::create(b, wins, here, place),
            arith::SelectOp::create(b, wins, next, best)};
  };
  AffineMap all = t.b.getMultiDimIdentityMap(rankOf(input)), rows = all.dropResult(axis);
  replaceWith(op,
              createGeneric(t.b, rankOf(input), input, {places, maxima}, body, {all, rows, rows})
                  .getResult(0));
}

/// Reduces each window of an NHWC tensor. The padding holds `identity`.
template <typename Op>
Value reduceWindows(Tensors &t, Op op, Value input, const Num &identity,
                    function_ref<Num(const Num &, const Num &)> combine) {
  ArrayRef<int64_t> window = op.getKernel(), stride = op.getStride(), pad = op.getPad();
  Shape shape = t.shapeOf(input);
  for (int64_t axis : {0, 1}) {
    Num room = shape[axis + 1] + (pad[2 * axis] + pad[2 * axis + 1] - window[axis]);
    shape[axis + 1] = room / stride[axis] + 1;
  }
  Value padded = t.pad(input, {0, pad[0], pad[2], 0}, {0, pad[1], pad[3], 0}, identity);
  AffineExpr n, y, x, c, row, column;
  bindDims(t.b.getContext(), n, y, x, c, row, column);
  Access elements{padded, {n, y * stride[0] + row, x * stride[1] + column, c}};
  // The empty tensor only gives the window's loops their extents.
  Access taps{t.empty({window[0], window[1]}, elementOf(input)), {row, column}};
  Access results{t.full(shape, elementOf(input), identity), {n, y, x, c}};
  return t.generic(6, {elements, taps}, results,
                   [&](const Nums &v) { return combine(v.back(), v[0]); });
}

void lower(Tensors &t, tosa::MaxPool2dOp op) {
  Extremum maximum(op.getInput(), /*isMaximum=*/true, op.getNanMode());
  auto combine = [&](const Num &a, const Num &b) { return maximum.combine(a, b); };
  replaceWith(op, reduceWindows(t, op, signless(t, op.getInput()), maximum.identity(), combine));
}

/// How many elements of the current result's window are not padding.
Num windowArea(Tensors &t, tosa::AvgPool2dOp op, const Shape &inputShape) {
  if (llvm::all_of(op.getPad(), [](int64_t margin) { return margin == 0; }))
    return op.getKernel()[0] * op.getKernel()[1];
  Nums at = t.position(3);
  Num area = 1;
  for (int64_t axis : {0, 1}) {
    Num start = at[axis + 1] * op.getStride()[axis] - op.getPad()[2 * axis];
    Num end = min(start + op.getKernel()[axis], inputShape[axis + 1]);
    area = area * (end - max(start, 0));
  }
  return area;
}

void lower(Tensors &t, tosa::AvgPool2dOp op) {
  Type element = storedElement(op.getOutput());
  bool isFloat = isa<FloatType>(element), noSign = isUnsigned(op.getInput());
  if (element != storedElement(op.getInput()) ||
      (!isFloat && widthOf(op.getInput()) + (noSign ? 1 : 0) > 32))
    refuse(op, "is not supported on " + describe(op.getInput().getType()));
  Type wide = isFloat ? computeType(element) : t.b.getI32Type();
  Value terms = t.mapStored(signless(t, op.getInput()), wide,
                            [&](const Num &x) { return converted(x, wide, noSign); });
  Value sums = reduceWindows(t, op, terms, 0, [](const Num &a, const Num &b) { return a + b; });

  Shape inputShape = t.shapeOf(terms);
  auto divide = [&](const Num &sum) {
    Num count = windowArea(t, op, inputShape);
    if (isFloat)
      return sum / count.to(t.b.getI32Type()).to(wide);
    Scale reciprocal = reciprocalScale(count);
    Num zeros = count * readInteger(t, op.getInputZp(), noSign);
    Num mean = applyScale(widened(t, sum, false) - zeros, reciprocal.multiplier, reciprocal.shift);
    return saturated(mean + readInteger(t, op.getOutputZp(), noSign), element, noSign);
  };
  replaceWith(op, t.mapStored(sums, element, divide));
}

} // namespace

bool lowerReduction(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<tosa::ReduceMaxOp, tosa::ReduceMinOp, tosa::ArgMaxOp, tosa::MaxPool2dOp,
            tosa::AvgPool2dOp>([](auto typed) {
        Tensors t(typed);
        lower(t, typed);
        return true;
      })
      .Default(false);
}

} // namespace tw::input::tosa_rules
