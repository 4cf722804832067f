#include "compiler/input/normalize/ExpandAttention.h"

#include "compiler/input/Rewriting.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tw::input {
namespace {

using Builder = ImplicitLocOpBuilder;
using Values = SmallVector<Value>;

Value convert(Builder &b, Value value, Type type) {
  return convertScalarToDtype(b, b.getLoc(), value, type, false);
}

class Expansion {
public:
  explicit Expansion(ir::AttentionOp op)
      : op(op), builder(before(op)), rank(op.getResult().getType().getRank()),
        element(op.getResult().getType().getElementType()),
        wide(element.isF64() ? builder.getF64Type() : builder.getF32Type()) {}

  Value expand() {
    Value scores = mask(product(op.getQuery(), op.getKey()));
    // Starting from a finite number gives weights of zero, and not NaN, where no key is seen.
    Value lowest = arith::ConstantFloatOp::create(
        builder, wide, APFloat::getLargest(wide.getFloatSemantics(), /*Negative=*/true));
    Value maxima = reduceRows<arith::MaxNumFOp>(scores, lowest);
    auto weigh = [](Builder &b, ValueRange x) -> Values {
      return {math::ExpOp::create(b, arith::SubFOp::create(b, x[0], x[1]))};
    };
    Value weights = map({scores, maxima}, wide, weigh, {all(), rows(), all()});
    Value zero = constant(0), one = constant(1);
    Value totals = reduceRows<arith::AddFOp>(weights, zero);
    Value shares = map(totals, wide, [&](Builder &b, ValueRange x) -> Values {
      Value seesNone = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[0], zero);
      return {arith::SelectOp::create(b, seesNone, zero, arith::DivFOp::create(b, one, x[0]))};
    });
    Value result =
        map(product(weights, op.getValue(), shares), element,
            [&](Builder &b, ValueRange x) -> Values { return {convert(b, x[0], element)}; });
    return result.getType() == op.getResult().getType()
               ? result
               : tensor::CastOp::create(builder, op.getResult().getType(), result);
  }

private:
  Value constant(double value) {
    return arith::ConstantOp::create(builder, builder.getFloatAttr(wide, value));
  }
  SmallVector<OpFoldResult> sizesOf(Value tensor) {
    return tensor::getMixedSizes(builder, op.getLoc(), tensor);
  }
  Value filled(ArrayRef<OpFoldResult> sizes, Value scalar) {
    Value empty = tensor::EmptyOp::create(builder, sizes, wide);
    return createGeneric(builder, std::ssize(sizes), scalar, empty,
                         [](Builder &, ValueRange x) -> Values { return {x[0]}; })
        .getResult(0);
  }
  AffineMap all() { return builder.getMultiDimIdentityMap(rank); }
  AffineMap rows() { return all().dropResult(rank - 1); }

  /// Where a tensor of `own` elements along loop `loop`, of `extent` steps, is read.
  AffineExpr spread(int64_t loop, int64_t own, int64_t extent) {
    AffineExpr position = builder.getAffineDimExpr(loop);
    if (own == extent || ShapedType::isDynamic(own))
      return position;
    if (own == 1 || extent == 0)
      return builder.getAffineConstantExpr(0);
    return ShapedType::isDynamic(extent) ? position : position.floorDiv(extent / own);
  }

  /// Queries times keys, or with `shares` for its rows, weights times values. A weight is rounded
  /// to the values' type before its share is applied, as afterwards a long row's would underflow.
  Value product(Value lhs, Value rhs, Value shares = {}) {
    bool transposed = !shares;
    ArrayRef<int64_t> heads = op.getQuery().getType().getShape();
    SmallVector<AffineExpr> right;
    for (int64_t loop = 0; loop < rank - 2; ++loop)
      right.push_back(spread(loop, cast<ShapedType>(rhs.getType()).getDimSize(loop), heads[loop]));
    right.push_back(builder.getAffineDimExpr(transposed ? rank - 1 : rank));
    right.push_back(builder.getAffineDimExpr(transposed ? rank : rank - 1));
    AffineMap loops = builder.getMultiDimIdentityMap(rank + 1);
    SmallVector<OpFoldResult> sizes = sizesOf(op.getQuery());
    sizes.back() = sizesOf(rhs)[transposed ? rank - 2 : rank - 1];
    auto step = [&](Builder &b, ValueRange x) -> Values {
      Value left = convert(b, convert(b, x[0], element), wide);
      if (shares)
        left = arith::MulFOp::create(b, left, x[2]);
      Value term = arith::MulFOp::create(b, left, convert(b, x[1], wide));
      return {arith::AddFOp::create(b, x.back(), term)};
    };
    Values inputs{lhs, rhs};
    SmallVector<AffineMap> maps{loops.dropResult(rank - 1),
                                AffineMap::get(rank + 1, 0, right, op.getContext())};
    if (shares) {
      inputs.push_back(shares);
      maps.push_back(loops.getMajorSubMap(rank - 1));
    }
    maps.push_back(loops.dropResult(rank));
    return createGeneric(builder, rank + 1, inputs, filled(sizes, constant(0)), step, maps)
        .getResult(0);
  }

  Value scale() {
    int64_t depth = op.getQuery().getType().getShape().back();
    if (op.getScale())
      return constant(op.getScale()->convertToDouble());
    if (ShapedType::isStatic(depth))
      return constant(1 / std::sqrt(double(std::max<int64_t>(depth, 1))));
    Value size = tensor::DimOp::create(builder, op.getQuery(), rank - 1);
    size = arith::IndexCastOp::create(builder, builder.getI64Type(), size);
    size = arith::MaxSIOp::create(builder, size, integerConstant(builder, size.getType(), 1));
    return math::RsqrtOp::create(builder, convert(builder, size, wide));
  }

  Value mask(Value products) {
    auto type = cast<RankedTensorType>(products.getType());
    Values inputs{products};
    SmallVector<AffineMap> maps{all()};
    if (op.getMask()) {
      SmallVector<AffineExpr> place;
      int64_t loop = rank - op.getMask().getType().getRank();
      for (int64_t size : op.getMask().getType().getShape())
        place.push_back(spread(loop, size, type.getDimSize(loop))), ++loop;
      inputs.push_back(op.getMask());
      maps.push_back(AffineMap::get(rank, 0, place, op.getContext()));
    }
    maps.push_back(all());
    Value factor = scale(), hidden = constant(-std::numeric_limits<double>::infinity());
    auto body = [&](Builder &b, ValueRange x) -> Values {
      Value score = arith::MulFOp::create(b, x[0], factor);
      if (op.getMask() && x[1].getType().isInteger(1))
        score = arith::SelectOp::create(b, x[1], score, hidden);
      else if (op.getMask())
        score = arith::AddFOp::create(b, score, convert(b, x[1], wide));
      if (!op.getCausal())
        return {score};
      Value key = linalg::IndexOp::create(b, rank - 1),
            query = linalg::IndexOp::create(b, rank - 2);
      Value isSeen = arith::CmpIOp::create(b, arith::CmpIPredicate::sle, key, query);
      return {arith::SelectOp::create(b, isSeen, score, hidden)};
    };
    return map(inputs, wide, body, maps);
  }

  template <typename Combine>
  Value reduceRows(Value matrix, Value initial) {
    SmallVector<OpFoldResult> sizes = sizesOf(matrix);
    sizes.pop_back();
    auto step = [](Builder &b, ValueRange x) -> Values { return {Combine::create(b, x[0], x[1])}; };
    return createGeneric(builder, rank, matrix, filled(sizes, initial), step, {all(), rows()})
        .getResult(0);
  }

  /// The result has the first input's shape.
  Value map(ValueRange inputs, Type type, BodyBuilder body, ArrayRef<AffineMap> maps = {}) {
    SmallVector<OpFoldResult> sizes = sizesOf(inputs[0]);
    Value empty = tensor::EmptyOp::create(builder, sizes, type);
    return createGeneric(builder, std::ssize(sizes), inputs, empty, body, maps).getResult(0);
  }

  ir::AttentionOp op;
  Builder builder;
  int64_t rank;
  Type element;
  FloatType wide;
};

} // namespace

void expandAttention(ir::AttentionOp op) { replace(op, Expansion(op).expand()); }

} // namespace tw::input
