// TOSA's maxima, minima and pools.
#include "compiler/input/tosa/Numbers.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

using Values = SmallVector<Value>;

Value filled(Builder &builder, ArrayRef<OpFoldResult> sizes, Value scalar) {
  Value empty = tensor::EmptyOp::create(builder, sizes, scalar.getType());
  return linalg::FillOp::create(builder, scalar, empty).getResult(0);
}

/// A maximum or a minimum of one tensor's elements.
class Extremum {
public:
  Extremum(Value tensor, bool isMaximum, tosa::NanPropagationMode mode)
      : element(storedElement(tensor)), noSign(isUnsigned(tensor)), isMaximum(isMaximum),
        ignoresNan(mode == tosa::NanPropagationMode::IGNORE) {}

  /// The value that every element replaces. Where NaNs are ignored that is a NaN, which is then
  /// the result if all elements are.
  Value identity(Builder &builder) const {
    if (auto real = dyn_cast<FloatType>(element)) {
      const llvm::fltSemantics &semantics = real.getFloatSemantics();
      APFloat value = ignoresNan && APFloat::semanticsHasNaN(semantics) ? APFloat::getNaN(semantics)
                      : APFloat::semanticsHasInf(semantics) ? APFloat::getInf(semantics, isMaximum)
                      : isMaximum && !APFloat::semanticsHasSignedRepr(semantics)
                          ? APFloat::getSmallest(semantics)
                          : APFloat::getLargest(semantics, isMaximum);
      return arith::ConstantOp::create(builder, builder.getFloatAttr(element, value));
    }
    unsigned width = element.getIntOrFloatBitWidth();
    APInt lowest = noSign ? APInt::getZero(width) : APInt::getSignedMinValue(width);
    return arith::ConstantOp::create(builder,
                                     builder.getIntegerAttr(element, isMaximum ? lowest : ~lowest));
  }

  Value combine(Builder &builder, Value a, Value b) const {
    StringRef kind =
        isa<FloatType>(element) ? (ignoresNan ? "numf" : "imumf") : (noSign ? "ui" : "si");
    return createNamed(builder, ((isMaximum ? "arith.max" : "arith.min") + kind).str(), {a, b},
                       element);
  }

  /// Whether `next` takes the place of the maximum so far. Of equals and of NaNs the first stays.
  Value exceeds(Builder &builder, Value next, Value best) const {
    if (!isa<FloatType>(element))
      return arith::CmpIOp::create(
          builder, noSign ? arith::CmpIPredicate::ugt : arith::CmpIPredicate::sgt, next, best);
    Value number = ignoresNan ? next : best;
    Value isNumber = arith::CmpFOp::create(builder, arith::CmpFPredicate::ORD, number, number);
    return arith::AndIOp::create(
        builder, isNumber, arith::CmpFOp::create(builder, arith::CmpFPredicate::UGT, next, best));
  }

private:
  Type element;
  bool noSign, isMaximum, ignoresNan;
};

/// Reduces one axis of `input`, starting each result from its scalar of `initial`.
linalg::GenericOp reduceAxis(Builder &builder, Value input, int64_t axis, ValueRange initial,
                             BodyBuilder body) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, builder.getLoc(), input);
  AffineMap all = builder.getMultiDimIdentityMap(sizes.size());
  sizes.erase(sizes.begin() + axis);
  Values outputs;
  SmallVector<AffineMap> maps{all};
  for (Value scalar : initial) {
    outputs.push_back(filled(builder, sizes, scalar));
    maps.push_back(all.dropResult(axis));
  }
  return createGeneric(builder, all.getNumDims(), input, outputs, body, maps);
}

template <typename Op>
int64_t axisOf(Op op) {
  int64_t axis = op.getAxisAttr().getInt();
  if (axis < 0 || axis >= op.getInput().getType().getRank())
    refuse(op, "has no axis " + Twine(axis));
  return axis;
}

template <typename Op>
void lowerExtremum(Op op) {
  auto builder = before(op);
  Extremum extremum(op.getInput(), isa<tosa::ReduceMaxOp>(op), op.getNanMode());
  Value input = signless(builder, op.getInput());
  int64_t axis = axisOf(op);
  auto body = [&](Builder &b, ValueRange x) -> Values { return {extremum.combine(b, x[0], x[1])}; };
  Value reduced = reduceAxis(builder, input, axis, extremum.identity(builder), body).getResult(0);

  auto type = cast<RankedTensorType>(input.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape[axis] = 1;
  // The axis comes back with size 1, in the group of a neighbour.
  SmallVector<ReassociationIndices> groups(type.getRank() - 1);
  for (int64_t dim = 0; dim < type.getRank() && !groups.empty(); ++dim)
    groups[std::min(dim > axis ? dim - 1 : dim, type.getRank() - 2)].push_back(dim);
  replaceWith(op, tensor::ExpandShapeOp::create(builder, type.clone(shape), reduced, groups));
}

void lower(tosa::ReduceMaxOp op) { lowerExtremum(op); }
void lower(tosa::ReduceMinOp op) { lowerExtremum(op); }

void lower(tosa::ArgMaxOp op) {
  auto builder = before(op);
  Extremum maximum(op.getInput(), true, op.getNanMode());
  Type position = storedElement(op.getOutput());
  if (!isa<IntegerType>(position))
    refuse(op, "gives integers");
  int64_t axis = axisOf(op);
  auto body = [&](Builder &b, ValueRange x) -> Values {
    Value wins = maximum.exceeds(b, x[0], x[2]);
    Value here = arith::IndexCastOp::create(b, position, linalg::IndexOp::create(b, axis));
    return {arith::SelectOp::create(b, wins, here, x[1]),
            arith::SelectOp::create(b, wins, x[0], x[2])};
  };
  Values initial{integerConstant(builder, position, 0), maximum.identity(builder)};
  replaceWith(
      op, reduceAxis(builder, signless(builder, op.getInput()), axis, initial, body).getResult(0));
}

/// Reduces each window of an NHWC tensor. The padding holds `identity`.
template <typename Op>
Value reduceWindows(Builder &builder, Op op, Value input, Value identity, BodyBuilder body) {
  ArrayRef<int64_t> window = op.getKernel(), stride = op.getStride(), pad = op.getPad();
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, op.getLoc(), input);
  for (int64_t axis : {0, 1})
    sizes[axis + 1] = derivedSize(builder, input, axis + 1, 1,
                                  pad[2 * axis] + pad[2 * axis + 1] - window[axis], stride[axis]);
  MLIRContext *context = builder.getContext();
  if (llvm::any_of(pad, [](int64_t margin) { return margin != 0; }))
    input = tensor::PadOp::create(
        builder, Type(), input, getAsIndexOpFoldResult(context, {0, pad[0], pad[2], 0}),
        getAsIndexOpFoldResult(context, {0, pad[1], pad[3], 0}), identity);
  AffineExpr n, y, x, c, row, column;
  bindDims(context, n, y, x, c, row, column);
  auto maps = AffineMap::inferFromExprList(
      ArrayRef<ArrayRef<AffineExpr>>{
          {n, y * stride[0] + row, x * stride[1] + column, c}, {row, column}, {n, y, x, c}},
      context);
  Value shape = tensor::EmptyOp::create(builder, window, identity.getType());
  return createGeneric(builder, 6, {input, shape}, filled(builder, sizes, identity), body, maps)
      .getResult(0);
}

void lower(tosa::MaxPool2dOp op) {
  auto builder = before(op);
  Extremum maximum(op.getInput(), true, op.getNanMode());
  auto body = [&](Builder &b, ValueRange x) -> Values { return {maximum.combine(b, x[2], x[0])}; };
  Value input = signless(builder, op.getInput());
  replaceWith(op, reduceWindows(builder, op, input, maximum.identity(builder), body));
}

/// How many elements of the current result's window are not padding.
Int windowArea(Builder &b, tosa::AvgPool2dOp op, ValueRange inputSizes) {
  Int area(b, 1);
  for (int64_t axis : {0, 1}) {
    Int start = Int::loop(b, axis + 1) * op.getStride()[axis] - op.getPad()[2 * axis];
    Int end = (start + op.getKernel()[axis]).atMost(Int(b, inputSizes[axis], false));
    area = area * (end - start.atLeast(0));
  }
  return area;
}

void lower(tosa::AvgPool2dOp op) {
  auto builder = before(op);
  Type element = storedElement(op.getOutput());
  bool isFloat = isa<FloatType>(element), noSign = isUnsigned(op.getInput());
  if (element != storedElement(op.getInput()) ||
      (!isFloat && widthOf(op.getInput()) + (noSign ? 1 : 0) > 32))
    refuse(op, "is not supported on " + describe(op.getInput().getType()));
  Type wide = isFloat ? atLeastF32(element) : builder.getI32Type();
  Value terms = map(builder, op.getInput(), wide,
                    [&](Builder &b, Value x) { return convert(b, x, wide, noSign); });
  auto add = [&](Builder &b, ValueRange x) -> Values {
    return {createNamed(b, isFloat ? "arith.addf" : "arith.addi", {x[2], x[0]}, wide)};
  };
  Value sums = reduceWindows(builder, op, terms,
                             arith::ConstantOp::create(builder, builder.getZeroAttr(wide)), add);

  Values sizes{builder.createOrFold<tensor::DimOp>(terms, 1),
               builder.createOrFold<tensor::DimOp>(terms, 2)};
  bool isPadded = llvm::any_of(op.getPad(), [](int64_t margin) { return margin != 0; });
  auto divide = [&](Builder &b, Value sum) -> Value {
    Int count = isPadded ? windowArea(b, op, sizes) : Int(b, op.getKernel()[0] * op.getKernel()[1]);
    if (isFloat) {
      Value divisor = arith::SIToFPOp::create(b, wide, count.as(b.getI32Type()));
      return convert(b, arith::DivFOp::create(b, sum, divisor), element);
    }
    // The specification's reciprocal_scale.
    Int bits = Int(b, 64) - (count - 1).leadingZeros();
    Int multiplier = (Int(b, (1 << 30) + 1) << bits).divideUnsigned(count);
    Int zeros = count * Int::read(b, op.getInputZp(), noSign);
    Int mean = applyScale(b, Int(b, sum, false) - zeros, multiplier, bits + 30);
    return (mean + Int::read(b, op.getOutputZp(), noSign)).saturated(element, noSign);
  };
  replaceWith(op, map(builder, sums, element, divide));
}

} // namespace

bool lowerReduction(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<tosa::ReduceMaxOp, tosa::ReduceMinOp, tosa::ArgMaxOp, tosa::MaxPool2dOp,
            tosa::AvgPool2dOp>([](auto typed) {
        lower(typed);
        return true;
      })
      .Default(false);
}

} // namespace tw::input::tosa_rules
