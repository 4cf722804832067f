// `tw.attention` written out in linalg, step by step as its definition reads. The compiler has its
// own lowering, and uses none of this.
#include "compiler/ir/Tw.h"
#include "verify/reference/Model.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tw::verify {
namespace {

using Builder = ImplicitLocOpBuilder;
using Values = SmallVector<Value>;
using Body = function_ref<Value(Builder &, ValueRange)>;

/// The last of `maps` is the output's, and loops that it lacks are reductions.
Value generic(Builder &builder, ValueRange inputs, Value output, ArrayRef<AffineMap> maps,
              Body body) {
  SmallVector<utils::IteratorType> iterators;
  for (unsigned loop = 0; loop < maps.back().getNumDims(); ++loop)
    iterators.push_back(maps.back().isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                                          : utils::IteratorType::reduction);
  auto fillBlock = [&](OpBuilder &nested, Location location, ValueRange arguments) {
    Builder inner(location, nested);
    linalg::YieldOp::create(inner, body(inner, arguments));
  };
  return linalg::GenericOp::create(builder, output.getType(), inputs, output, maps, iterators,
                                   fillBlock)
      .getResult(0);
}

Value convert(Builder &b, Value value, Type type) {
  return convertScalarToDtype(b, b.getLoc(), value, type, false);
}

class Expansion {
public:
  explicit Expansion(ir::AttentionOp op)
      : op(op), builder(op.getLoc(), op), rank(op.getResult().getType().getRank()),
        element(op.getResult().getType().getElementType()),
        wide(element.isF64() ? builder.getF64Type() : builder.getF32Type()) {}

  Values expand() {
    Value scores = mask(matmul(op.getQuery(), op.getKey()));
    // Starting from a finite number gives weights of zero, and not NaN, where no key is seen.
    Value lowest = arith::ConstantFloatOp::create(
        builder, wide, APFloat::getLargest(wide.getFloatSemantics(), /*Negative=*/true));
    Value maxima = reduceRows<arith::MaxNumFOp>(scores, lowest);
    auto weigh = [](Builder &b, ValueRange x) -> Value {
      return math::ExpOp::create(b, arith::SubFOp::create(b, x[0], x[1]));
    };
    Value weights = map({scores, maxima}, wide, weigh, {all(), rows(), all()});
    Value zero = constant(0), one = constant(1);
    Value totals = reduceRows<arith::AddFOp>(weights, zero);
    Value shares = map(totals, wide, [&](Builder &b, ValueRange x) -> Value {
      Value seesNone = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[0], zero);
      return arith::SelectOp::create(b, seesNone, zero, arith::DivFOp::create(b, one, x[0]));
    });
    Values results{map(matmul(weights, op.getValue(), shares), element,
                       [&](Builder &b, ValueRange x) { return convert(b, x[0], element); })};
    if (op.getLogSumExp())
      results.push_back(map({maxima, totals}, wide, [](Builder &b, ValueRange x) -> Value {
        return arith::AddFOp::create(b, x[0], math::LogOp::create(b, x[1]));
      }));
    for (auto [result, stated] : llvm::zip_equal(results, op.getResultTypes()))
      if (result.getType() != stated)
        result = tensor::CastOp::create(builder, stated, result);
    return results;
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
    return linalg::FillOp::create(builder, scalar, empty).getResult(0);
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
  Value matmul(Value lhs, Value rhs, Value shares = {}) {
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
    auto step = [&](Builder &b, ValueRange x) -> Value {
      Value left = convert(b, convert(b, x[0], element), wide);
      if (shares)
        left = arith::MulFOp::create(b, left, x[2]);
      Value term = arith::MulFOp::create(b, left, convert(b, x[1], wide));
      return arith::AddFOp::create(b, x.back(), term);
    };
    Values inputs{lhs, rhs};
    SmallVector<AffineMap> maps{loops.dropResult(rank - 1),
                                AffineMap::get(rank + 1, 0, right, op.getContext())};
    if (shares) {
      inputs.push_back(shares);
      maps.push_back(loops.getMajorSubMap(rank - 1));
    }
    maps.push_back(loops.dropResult(rank));
    return generic(builder, inputs, filled(sizes, constant(0)), maps, step);
  }

  Value scale() {
    int64_t depth = op.getQuery().getType().getShape().back();
    if (op.getScale())
      return constant(op.getScale()->convertToDouble());
    if (ShapedType::isStatic(depth))
      return constant(1 / std::sqrt(double(std::max<int64_t>(depth, 1))));
    Value size = tensor::DimOp::create(builder, op.getQuery(), rank - 1);
    size = arith::IndexCastOp::create(builder, builder.getI64Type(), size);
    size = arith::MaxSIOp::create(builder, size, arith::ConstantIntOp::create(builder, 1, 64));
    return math::RsqrtOp::create(builder, convert(builder, size, wide));
  }

  Value mask(Value products) {
    auto type = cast<RankedTensorType>(products.getType());
    Values inputs{products};
    SmallVector<AffineMap> maps{all()};
    if (op.getMask()) {
      SmallVector<AffineExpr> place;
      int64_t loop = rank - op.getMask().getType().getRank();
      for (int64_t size : op.getMask().getType().getShape()) {
        place.push_back(spread(loop, size, type.getDimSize(loop)));
        ++loop;
      }
      inputs.push_back(op.getMask());
      maps.push_back(AffineMap::get(rank, 0, place, op.getContext()));
    }
    maps.push_back(all());
    Value factor = scale(), hidden = constant(-std::numeric_limits<double>::infinity());
    auto body = [&](Builder &b, ValueRange x) -> Value {
      Value score = arith::MulFOp::create(b, x[0], factor);
      if (op.getMask() && x[1].getType().isInteger(1))
        score = arith::SelectOp::create(b, x[1], score, hidden);
      else if (op.getMask())
        score = arith::AddFOp::create(b, score, convert(b, x[1], wide));
      if (!op.getCausal())
        return score;
      Value key = linalg::IndexOp::create(b, rank - 1),
            query = linalg::IndexOp::create(b, rank - 2);
      Value isSeen = arith::CmpIOp::create(b, arith::CmpIPredicate::sle, key, query);
      return arith::SelectOp::create(b, isSeen, score, hidden);
    };
    return map(inputs, wide, body, maps);
  }

  template <typename Combine>
  Value reduceRows(Value matrix, Value initial) {
    SmallVector<OpFoldResult> sizes = sizesOf(matrix);
    sizes.pop_back();
    auto step = [](Builder &b, ValueRange x) -> Value { return Combine::create(b, x[0], x[1]); };
    return generic(builder, matrix, filled(sizes, initial), {all(), rows()}, step);
  }

  /// The result has the first input's shape.
  Value map(ValueRange inputs, Type type, Body body, SmallVector<AffineMap> maps = {}) {
    SmallVector<OpFoldResult> sizes = sizesOf(inputs[0]);
    if (maps.empty())
      maps.assign(inputs.size() + 1, builder.getMultiDimIdentityMap(sizes.size()));
    return generic(builder, inputs, tensor::EmptyOp::create(builder, sizes, type), maps, body);
  }

  ir::AttentionOp op;
  Builder builder;
  int64_t rank;
  Type element;
  FloatType wide;
};

} // namespace

void expandAttention(Operation *root) {
  for (ir::AttentionOp op : collect<ir::AttentionOp>(root))
    replace(op, Expansion(op).expand());
}

} // namespace tw::verify
