// `tw.attention` as one kernel with the core of kernel/cores/Attention.h. Below -O2, and where the
// target has no plan for that, it is written out instead: two matmuls, and a softmax between them.
//
// A key-value cache is seldom full, and its mask hides the rest. So a small kernel first finds
// where the visible keys end, which all layers with that mask share. The CPU then takes that as the
// number of keys. A GPU must not wait for the host, so its loads of later keys and values are
// guarded.
#include "compiler/graph/Attention.h"
#include "compiler/graph/form/Lowering.h"
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// With fewer keys than this, finding the last visible one would cost more than it saves.
constexpr int64_t fewestKeysToSkip = 128;

/// How many neighbouring positions of the result share each position of an operand along one
/// dimension, going by their types. 0 if all share one.
int64_t sharersOf(int64_t own, int64_t whole) {
  if (own == whole || ShapedType::isDynamic(own))
    return 1;
  if (own == 1 || whole == 0)
    return 0;
  return ShapedType::isDynamic(whole) ? 1 : whole / own;
}

Shape with(ArrayRef<Index> first, ArrayRef<Index> last) {
  Shape all(first);
  llvm::append_range(all, last);
  return all;
}

class AttentionLowering {
public:
  AttentionLowering(Lowering &lowering, ir::AttentionOp op)
      : lowering(lowering), pool(lowering.pool), op(op), rank(op.getQuery().getType().getRank()),
        element(op.getQuery().getType().getElementType()),
        wide(element.isF64() ? element : lowering.b.getF32Type()) {}

  void lower() {
    checkSizes();
    auto module = op->getParentOfType<ModuleOp>();
    if (optLevelOf(module) < 2)
      return writeOut();
    bool isCpu = settingsOf(module).chip.empty();
    if (isCpu && mayHaveUnusedKeys())
      keyCount = pool.symbol(host::ReadOp::create(lowering.b, lowering.b.getI64Type(),
                                                  pool.valueOf(findKeyEnds(false).buffer)));
    if (lowerAsCore(*targetOf(module)))
      return;
    if (!isCpu && mayHaveUnusedKeys())
      keyEnds = findKeyEnds(rank > 2 && mask.sharers.size() == rank && mask.sharers[0] == 1 &&
                            keys.sharers[0] == 1 && values.sharers[0] == 1);
    writeOut();
  }

private:
  /// An operand whose last dimensions follow those of the scores, each as sharersOf says.
  struct Operand {
    Value value;
    SmallVector<int64_t> sharers;
  };

  void requireSize(Value operand, size_t dimension, Index &extent) {
    Index size = lowering.tensor(operand).shape[dimension];
    size_t number = llvm::find(op.getOperands(), operand) - op.getOperands().begin();
    lowering.sizes.requireEqual(size, extent,
                                "sizes disagree: dimension " + Twine(dimension) + " of operand " +
                                    Twine(number) +
                                    " of {op} has size {}, where the other operands need {}");
    if (size.isConstant())
      extent = size;
  }

  /// Matches the first `count` dimensions of `operand` with the scores', from `first` on.
  Operand align(TypedValue<RankedTensorType> operand, size_t count, size_t first) {
    SmallVector<int64_t> stated(op.getQuery().getType().getShape());
    stated.back() = op.getKey().getType().getDimSize(rank - 2);
    Operand aligned{operand};
    for (size_t i = 0; i < count; ++i) {
      aligned.sharers.push_back(sharersOf(operand.getType().getDimSize(i), stated[first + i]));
      if (aligned.sharers.back() == 1)
        requireSize(operand, i, first + i < rank - 1 ? rows[first + i] : keyCount);
    }
    return aligned;
  }

  void checkSizes() {
    rows = lowering.tensor(op.getQuery()).shape;
    depth = rows.pop_back_val();
    keyCount = lowering.tensor(op.getKey()).shape[rank - 2];
    keys = align(op.getKey(), rank - 2, 0);
    requireSize(op.getKey(), rank - 1, depth);
    if (op.getMask()) {
      size_t maskRank = op.getMask().getType().getRank();
      mask = align(op.getMask(), maskRank, rank - maskRank);
    }
    values = align(op.getValue(), rank - 2, 0);
    requireSize(op.getValue(), rank - 2, keyCount);
    width = lowering.tensor(op.getValue()).shape.back();

    for (Index &size : rows)
      size = lowering.sizes.resolve(size);
    keyCount = lowering.sizes.resolve(keyCount);
    depth = lowering.sizes.resolve(depth);
    for (const Index &head : {depth, width})
      lowering.sizes.checkElements(with(rows, {keyCount, head}));
  }

  /// The element that serves `position`, with the operand's `own` last indices.
  Expr load(const Operand &operand, ArrayRef<Index> position, ArrayRef<Index> own = {},
            Expr guard = nullptr) {
    Shape indices;
    for (auto [index, sharers] : llvm::zip_equal(position, operand.sharers))
      indices.push_back(sharers == 0 ? 0 : index.floorDiv(sharers));
    return lowering.load(lowering.tensor(operand.value), with(indices, own), guard);
  }

  /// Whether the keys look like a cache: there is a mask for them, and they outnumber the queries.
  bool mayHaveUnusedKeys() const {
    return mask.value && !mask.sharers.empty() && mask.sharers.back() == 1 &&
           !lowering.tensor(mask.value).isUniform && keyCount != rows.back() &&
           !keyCount.isBelow(std::max(fewestKeysToSkip, rows.back().valueOr(0)));
  }

  /// One past the last key that any query sees: in all, or for each position of the first
  /// dimension.
  Tensor findKeyEnds(bool isPerSequence) {
    Tensor given = lowering.tensor(mask.value);
    Loops sequences = lowering.loopsOver(Shape(isPerSequence, rows[0])), others;
    for (const Index &size : ArrayRef(given.shape).drop_front(isPerSequence))
      others.push_back({LoopId::reduction(others.size()), size});
    Expr isSeen = lowering.load(given, with(indicesOf(sequences), indicesOf(others)));
    if (!isSeen->type.isInteger(1))
      isSeen = pool.op<arith::CmpFOp>(
          pool.intType(1), {pool.resize(isSeen, wide), pool.real(wide, -HUGE_VAL)},
          arith::CmpFPredicateAttr::get(pool.context, arith::CmpFPredicate::UNE));
    Expr next = pool.indexOf(others.back().index() + 1);
    return lowering.fill(sequences, pool.reduce(Combiner::MaxU, others,
                                                pool.select(isSeen, next, pool.zero(next->type))));
  }

  /// Whether that key of the row's sequence has to be read.
  Expr isNeeded(ArrayRef<Index> row, const Index &key) {
    if (!keyEnds)
      return pool.truth(true);
    Expr end = lowering.load(*keyEnds, Shape(row.take_front(keyEnds->shape.size())));
    return pool.op<arith::CmpIOp>(
        pool.intType(1), {pool.indexOf(key), end},
        arith::CmpIPredicateAttr::get(pool.context, arith::CmpIPredicate::slt));
  }

  /// It starts from zero even if it has one term, which makes -0 into 0.
  Expr sumOver(const Loop &loop, Expr term) {
    return pool.combine(Combiner::Add, pool.zero(wide), pool.reduce(Combiner::Add, {loop}, term));
  }

  // In these, `row` is the indices of a head and then of a query.

  Expr queryTimesKey(ArrayRef<Index> row, const Index &key, LoopId depthLoop) {
    Loop term{depthLoop, depth};
    Expr q = lowering.load(lowering.tensor(op.getQuery()), with(row, term.index()));
    Expr k = load(keys, row.drop_back(), {key, term.index()}, isNeeded(row, key));
    return sumOver(term, pool.combine(Combiner::Mul, pool.resize(q, wide), pool.resize(k, wide)));
  }

  Expr scale() {
    if (op.getScale())
      return pool.real(wide, op.getScale()->convertToDouble());
    if (depth.isConstant())
      return pool.real(wide, 1 / std::sqrt(double(std::max<int64_t>(depth.offset(), 1))));
    Value size = arith::MaxSIOp::create(lowering.b, lowering.sizes.valueOf(depth),
                                        lowering.sizes.valueOf(1));
    Expr count = pool.make({.kind = Node::Scalar, .type = size.getType(), .id = pool.number(size)});
    return pool.op<math::RsqrtOp>(wide, pool.op<arith::SIToFPOp>(wide, count));
  }

  Expr scoreOf(Expr qk, ArrayRef<Index> row, const Index &key) {
    Expr hidden = pool.identity(Combiner::Maximum, wide);
    Expr score = pool.combine(Combiner::Mul, qk, scale());
    if (mask.value) {
      Expr given = load(mask, ArrayRef<Index>(with(row, key)).take_back(mask.sharers.size()));
      score = given->type.isInteger(1)
                  ? pool.select(given, score, hidden)
                  : pool.combine(Combiner::Add, score, pool.resize(given, wide));
    }
    if (!op.getCausal())
      return score;
    Expr isSeen = pool.op<arith::CmpIOp>(
        pool.intType(1), {pool.indexOf(key), pool.indexOf(row.back())},
        arith::CmpIPredicateAttr::get(pool.context, arith::CmpIPredicate::sle));
    return pool.select(isSeen, score, hidden);
  }

  /// What normalises a row's weights; zero for a query that sees no key.
  Expr reciprocalOf(Expr total) {
    Expr zero = pool.zero(wide);
    Expr seesNone = pool.op<arith::CmpFOp>(
        pool.intType(1), {total, zero},
        arith::CmpFPredicateAttr::get(pool.context, arith::CmpFPredicate::OEQ));
    return pool.select(seesNone, zero, pool.op<arith::DivFOp>(wide, {pool.real(wide, 1), total}));
  }

  bool needsLogSumExp() { return op.getLogSumExp() && !op.getLogSumExp().use_empty(); }

  Expr logSumExp(Expr maximum, Expr total) {
    return pool.combine(Combiner::Add, maximum, pool.op<math::LogOp>(wide, total));
  }

  Kernel coreKernel() {
    // The first column stores the log-sum-exp, so there must be one even if the values have none.
    bool mayLackColumns = needsLogSumExp() && !width.isConstant();
    Index columns = mayLackColumns ? width + Index(1).floorDiv(width + 1) : width;
    Kernel kernel{.loops = lowering.loopsOver(with(rows, columns)), .origins = {op.getLoc()}};
    Shape row = indicesOf(kernel.loops);
    Index column = row.pop_back_val();
    Expr isColumn = pool.within(column, width);

    Loop key{LoopId::reduction(0), keyCount};
    Expr score = scoreOf(queryTimesKey(row, key.index(), LoopId::reduction(1)), row, key.index());
    Expr v = load(values, ArrayRef(row).drop_back(), {key.index(), column}, isColumn);
    Expr softmax = pool.reduce(TupleCombiner::Softmax, {key},
                               {score, pool.real(wide, 1), pool.resize(v, wide)}, element);
    Expr total = pool.result(softmax, 1);
    Expr result = pool.combine(Combiner::Mul, pool.result(softmax, 2), reciprocalOf(total));
    result = pool.select(pool.within(0, keyCount), result, pool.zero(wide));

    auto store = [&](Expr value, const Shape &shape, const Shape &indices, Expr guard) {
      kernel.outputs.push_back({pool.buffer(), value->type, shape});
      kernel.stores.push_back(
          pool.store(kernel.outputs.back().buffer, value, shape, indices, guard));
    };
    store(pool.resize(result, element), with(rows, width), with(row, column), isColumn);
    if (needsLogSumExp())
      store(logSumExp(pool.result(softmax, 0), total), rows, row, pool.within(column, 1));
    llvm::erase_if(kernel.loops, [](const Loop &loop) { return loop.extent == 1; });
    return kernel;
  }

  bool lowerAsCore(const Target &target) {
    // An operand with one value throughout fuses away, and leaves a matmul with less to do.
    for (Value operand : op.getOperands().take_front(3))
      if (lowering.tensor(operand).isUniform)
        return false;
    Kernel kernel = coreKernel(), planned = kernel;
    // A size of 0 or 1 can leave no reduction, or no column.
    if (!matchAttentionCore(kernel))
      return false;
    splitDividedLoops(planned, pool);
    toAttention(planned, pool);
    if (!hasAttentionPlan(target, planned, pool))
      return false;
    lowering.run(kernel);
    for (auto [result, output] : llvm::zip(op.getResults(), kernel.outputs))
      lowering.define(result, {output.buffer, output.element, output.shape});
    return true;
  }

  Tensor fillRows(function_ref<Expr(const Shape &row)> valueAt) {
    Loops loops = lowering.loopsOver(rows);
    return lowering.fill(loops, valueAt(indicesOf(loops)));
  }

  Tensor fillMatrix(const Index &columns,
                    function_ref<Expr(const Shape &row, const Index &column)> valueAt) {
    Loops loops = lowering.loopsOver(with(rows, columns));
    return lowering.fill(loops,
                         valueAt(indicesOf(ArrayRef(loops).drop_back()), loops.back().index()));
  }

  void writeOut() {
    auto at = [&](const Tensor &matrix, const Shape &row, const Index &column) {
      return lowering.load(matrix, with(row, column));
    };
    Loop eachKey{LoopId::reduction(0), keyCount};
    Tensor qk = fillMatrix(keyCount, [&](const Shape &row, const Index &key) {
      return queryTimesKey(row, key, LoopId::reduction(0));
    });
    Tensor scores = fillMatrix(keyCount, [&](const Shape &row, const Index &key) {
      return scoreOf(at(qk, row, key), row, key);
    });
    // Starting from a finite number gives weights of zero, and not NaN, where no key is seen.
    Tensor maxima = fillRows([&](const Shape &row) {
      Expr largest = pool.reduce(Combiner::MaxNum, {eachKey}, at(scores, row, eachKey.index()));
      return pool.combine(Combiner::MaxNum, lowestFinite(pool, wide), largest);
    });
    Tensor weights = fillMatrix(keyCount, [&](const Shape &row, const Index &key) {
      Expr gap = pool.op<arith::SubFOp>(wide, {at(scores, row, key), lowering.load(maxima, row)});
      return pool.op<math::ExpOp>(wide, gap);
    });
    Tensor totals = fillRows(
        [&](const Shape &row) { return sumOver(eachKey, at(weights, row, eachKey.index())); });
    Tensor reciprocals =
        fillRows([&](const Shape &row) { return reciprocalOf(lowering.load(totals, row)); });
    // A weight is rounded before it is normalised, as afterwards a long row's would underflow.
    Tensor sums = fillMatrix(width, [&](const Shape &row, const Index &column) {
      Expr weight = pool.resize(pool.resize(at(weights, row, eachKey.index()), element), wide);
      weight = pool.combine(Combiner::Mul, weight, lowering.load(reciprocals, row));
      Expr v = load(values, ArrayRef(row).drop_back(), {eachKey.index(), column},
                    isNeeded(row, eachKey.index()));
      return sumOver(eachKey, pool.combine(Combiner::Mul, weight, pool.resize(v, wide)));
    });
    Tensor result = fillMatrix(width, [&](const Shape &row, const Index &column) {
      return pool.resize(at(sums, row, column), element);
    });
    lowering.define(op.getResult(), result);
    if (needsLogSumExp())
      lowering.define(op.getLogSumExp(), fillRows([&](const Shape &row) {
                        return logSumExp(lowering.load(maxima, row), lowering.load(totals, row));
                      }));
  }

  Lowering &lowering;
  Pool &pool;
  ir::AttentionOp op;
  size_t rank;
  Type element, wide;
  Operand keys, values, mask;
  /// The sizes of the heads, and then the number of queries.
  Shape rows;
  Index keyCount, depth, width;
  std::optional<Tensor> keyEnds;
};

} // namespace

void lowerAttention(Lowering &lowering, ir::AttentionOp op) {
  AttentionLowering(lowering, op).lower();
}

} // namespace tw::graph
