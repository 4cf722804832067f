// A task takes a few vectors of queries through all the keys, a block at a time. Lanes lie along
// the queries in both matmuls, so that the softmax never combines lanes, and keys and values are
// only broadcast and need no transposing:
//
//   weights[key][query]     = sum over depth of keys[key][depth] * queries[depth][query]
//   accumulators[n][query] += sum over keys of values[key][n] * weights[key][query]
#include "compiler/cpu/attention/OnlineAttention.h"

#include "compiler/cpu/loops/ChooseLanes.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

/// The blocks whose sums are added in a row. Further ones start again, which keeps their digits.
constexpr int64_t groupBlocks = 64;

class AttentionEmitter {
public:
  AttentionEmitter(const Kernel &kernel, const AttentionPlan &plan, Emission &emission)
      : kernel(kernel), plan(plan), emission(emission), e(emission.e), b(e.b), pool(e.pool),
        a(attentionOf(kernel)), scoring(scoringOf(a, pool)), type(a.qk->type) {}

  void emit() {
    queries = allocate(tileK, tileM);
    keys = allocate(tileN, tileK);
    values = allocate(tileN, tileV);
    weights = allocate(tileN, tileM);
    accumulators = allocate(tileV, tileM);
    totals = allocate(1, tileM);
    results = hasGroups() ? allocate(tileV, tileM) : accumulators;
    if (a.maximum)
      maxima = allocate(1, tileM);
    Shape grid{a.batch.extent, a.n.extent.ceilDiv(tileV), a.m.extent.ceilDiv(tileM)};
    emission.tasks = product(grid);
    e.loop(emission.tasks, emission.begin, emission.end, {}, [&](const Index &task, ValueRange) {
      Shape block = delinearize(task, grid);
      batch = e.variable(grid[0], block[0]);
      firstColumn = e.variable(grid[1], block[1]) * tileV;
      firstQuery = e.variable(grid[2], block[2]) * tileM;
      emitTask();
      return Values();
    });
  }

private:
  struct Matrix {
    BufferId buffer;
    int64_t rows, columns;
  };

  bool hasGroups() const { return a.key.extent.interval().high > groupBlocks * tileN; }

  Matrix allocate(int64_t rows, int64_t columns) {
    return {emission.allocate(type, rows * columns), rows, columns};
  }

  Expr at(const Matrix &matrix, const Index &row, const Index &column) {
    return pool.load(matrix.buffer, type, {matrix.rows, matrix.columns}, {row, column});
  }
  Expr storeAt(const Matrix &matrix, const Index &row, const Index &column, Expr value) {
    return pool.store(matrix.buffer, value, {matrix.rows, matrix.columns}, {row, column});
  }
  Index lanesOf(int64_t vector) const { return Evaluator::lanes(lanes) + vector * lanes; }
  Expr real(double value) { return pool.real(type, value); }

  /// How much of the `size` positions from `first` lies before `end`.
  Index partBefore(const Index &end, const Index &first, int64_t size) {
    Index left = end - (end.valueOr(size + 1) <= size ? 0 : first);
    if (left.isConstant() || end.exactDiv(size))
      return std::min(left.valueOr(size), size);
    return e.variable(size + 1, b.createOrFold<arith::MinSIOp>(e.index(left), e.constant(size)));
  }

  void runNest(const Loops &loops, ArrayRef<Expr> stores) {
    emitNest(e, loops, stores, chooseLanes(loops, stores, emission.cpu));
  }

  /// A part of the kernel's space: `size` positions of `loop`, from `first`.
  struct Range {
    const Loop &loop;
    Index first, size;
  };

  /// Fills `matrix` with `value`, and with zeros past the end of either loop.
  void fill(const Matrix &matrix, Expr value, const Range &rows, const Range &columns,
            Rewriter position) {
    Loop row{0, rows.size}, column{1, columns.size};
    position.set(a.batch, batch).setGuarded(rows.loop, rows.first + row.index());
    position.setGuarded(columns.loop, columns.first + column.index());
    value = pool.select(position.valid(), position(value), pool.zero(type));
    runNest({row, column}, storeAt(matrix, row.index(), column.index(), value));
  }

  /// Row r of `result` becomes `start(r, vector)` plus the sum over s of left(r, s) * right[s].
  void multiply(const Matrix &result, const Index &rows, const Index &steps, const Matrix &right,
                function_ref<Expr(const Index &, const Index &)> left,
                function_ref<Expr(const Index &, int64_t)> start) {
    e.loop(rows.ceilDiv(attentionTileRows), [&](const Index &tile) {
      auto rowOf = [&](size_t i) { return tile * attentionTileRows + int64_t(i) / vectors; };
      Values registerTile(attentionTileRows * vectors, e.value(pool.zero(type), lanes));
      registerTile = e.loop(steps, registerTile, [&](const Index &step, ValueRange carried) {
        Values next;
        for (auto [i, sum] : llvm::enumerate(carried)) {
          Expr term = pool.combine(Combiner::Mul, left(rowOf(i), step),
                                   at(right, step, lanesOf(int64_t(i) % vectors)));
          next.push_back(e.accumulate(Combiner::Add, sum, term));
        }
        return next;
      });
      for (auto [i, sum] : llvm::enumerate(registerTile)) {
        int64_t vector = int64_t(i) % vectors;
        if (Expr before = start(rowOf(i), vector); !before->isZero())
          sum = e.accumulate(Combiner::Add, sum, before);
        e.store(storeAt(result, rowOf(i), lanesOf(vector), e.placeholder(sum)));
      }
    });
  }

  void packQueries(const Index &firstTerm, const Index &terms) {
    fill(queries, a.q, {a.depth, firstTerm, terms}, {a.m, firstQuery, tileM}, Rewriter(pool));
  }

  void multiplyKeys(const Index &firstKey, const Index &count) {
    e.loop(depthParts, [&](const Index &part) {
      Index terms = partBefore(a.depth.extent, part * tileK, tileK);
      if (depthParts != 1)
        packQueries(part * tileK, terms);
      fill(keys, a.k, {a.key, firstKey, count.ceilDiv(attentionTileRows) * attentionTileRows},
           {a.depth, part * tileK, terms}, Rewriter(pool));
      multiply(
          weights, count, terms, queries,
          [&](const Index &key, const Index &term) { return at(keys, key, term); },
          [&](const Index &key, int64_t vector) {
            return pool.select(pool.within(part - 1, depthParts), at(weights, key, lanesOf(vector)),
                               pool.zero(type));
          });
    });
  }

  void computeScores(const Index &firstKey, const Index &count) {
    auto apply = [&](Expr score) {
      if (score == a.qk)
        return;
      Rewriter position(pool);
      position.replace(a.qk, at(weights, Index::loop(0, count), Index::loop(1, tileM)));
      fill(weights, score, {a.key, firstKey, count}, {a.m, firstQuery, tileM}, position);
    };
    if (scoring.withinLimit == scoring.unscaled)
      return apply(scoring.unscaled);
    Value allSeen = arith::CmpIOp::create(b, arith::CmpIPredicate::sle, e.index(firstKey + count),
                                          e.index(keyLimitOf(firstQuery)));
    e.branch(allSeen, [&] { apply(scoring.withinLimit); }, [&] { apply(scoring.unscaled); });
  }

  Index keyLimitOf(const Index &query) {
    return Rewriter(pool).set(a.batch, batch).set(a.m, query)(scoring.keyLimit);
  }

  Expr weightOf(Expr score, Value maximum) {
    Expr gap = pool.op<arith::SubFOp>(type, {score, e.placeholder(maximum)});
    return pool.op<math::ExpOp>(type, pool.combine(Combiner::Mul, gap, real(scoring.factor)));
  }

  /// `state` is the maximum of each vector of queries, and then the total of each.
  Values takeBlock(const Index &firstKey, ValueRange state) {
    Index count = partBefore(a.key.extent, firstKey, tileN);
    multiplyKeys(firstKey, count);
    computeScores(firstKey, count);
    auto overKeys = [&](ValueRange initial,
                        function_ref<Value(const Index &, int64_t, Value)> step) {
      return e.loop(count, initial, [&](const Index &key, ValueRange carried) {
        Values next;
        for (auto [vector, value] : llvm::enumerate(carried))
          next.push_back(step(key, int64_t(vector), value));
        return next;
      });
    };
    Values next = overKeys(state.take_front(vectors), [&](const Index &key, int64_t i, Value most) {
      // This skips a NaN as maxnumf does, in one instruction. It reaches the result by its weight.
      Value score = e.value(at(weights, key, lanesOf(i)));
      return arith::SelectOp::create(
          b, arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, score, most), score, most);
    });
    Values blockTotals = overKeys(Values(vectors, e.value(pool.zero(type), lanes)),
                                  [&](const Index &key, int64_t i, Value total) {
                                    Expr weight = weightOf(at(weights, key, lanesOf(i)), next[i]);
                                    e.store(storeAt(weights, key, lanesOf(i), weight));
                                    return e.accumulate(Combiner::Add, total, weight);
                                  });
    Exprs decays;
    for (int64_t i = 0; i < vectors; ++i) {
      decays.push_back(e.placeholder(e.value(weightOf(e.placeholder(state[i]), next[i]))));
      next.push_back(
          e.accumulate(Combiner::Add, blockTotals[i],
                       pool.combine(Combiner::Mul, e.placeholder(state[vectors + i]), decays[i])));
    }

    Index columns = partBefore(a.n.extent, firstColumn, tileV);
    fill(values, a.v, {a.key, firstKey, count},
         {a.n, firstColumn, columns.ceilDiv(attentionTileRows) * attentionTileRows},
         Rewriter(pool));
    multiply(
        accumulators, columns, count, weights,
        [&](const Index &column, const Index &key) { return at(values, key, column); },
        [&](const Index &column, int64_t i) {
          return pool.combine(Combiner::Mul, at(accumulators, column, lanesOf(i)), decays[i]);
        });
    return next;
  }

  /// The rows of `accumulators` that the task's register tiles reach.
  Index usedRows() {
    return partBefore(a.n.extent, firstColumn, tileV).ceilDiv(attentionTileRows) *
           attentionTileRows;
  }

  void clear(const Matrix &matrix) {
    Loop row{0, usedRows()}, column{1, matrix.columns};
    runNest({row, column}, storeAt(matrix, row.index(), column.index(), pool.zero(type)));
  }

  /// Sums some blocks from zero, into `accumulators`. Returns the state of takeBlock.
  Values takeBlocks(Value begin, Value end, ValueRange largest) {
    clear(accumulators);
    Values state = largest;
    state.append(vectors, e.value(pool.zero(type), lanes));
    return e.loop(
        a.key.extent.ceilDiv(tileN), begin, end, state,
        [&](const Index &block, ValueRange carried) { return takeBlock(block * tileN, carried); });
  }

  /// The same from the first block, a group at a time, into `results`.
  Values takeGroups(Value end, ValueRange largest) {
    clear(results);
    Values state = largest;
    state.append(vectors, e.value(pool.zero(type), lanes));
    auto takeGroup = [&](const Index &first, ValueRange before) {
      Value last = arith::MinSIOp::create(b, e.index(first + groupBlocks), end);
      Values next = takeBlocks(e.index(first), last, before.take_front(vectors));
      for (int64_t i = 0; i < vectors; ++i) {
        Expr decay = e.placeholder(e.value(weightOf(e.placeholder(before[i]), next[i])));
        auto join = [&](Value own, Expr earlier) {
          return e.accumulate(Combiner::Add, own, pool.combine(Combiner::Mul, earlier, decay));
        };
        next[vectors + i] = join(next[vectors + i], e.placeholder(before[vectors + i]));
        e.loop(usedRows(), [&](const Index &row) {
          Value sum =
              join(e.value(at(accumulators, row, lanesOf(i))), at(results, row, lanesOf(i)));
          e.store(storeAt(results, row, lanesOf(i), e.placeholder(sum)));
        });
      }
      return next;
    };
    return e.loop(a.key.extent.ceilDiv(tileN), e.constant(0), end, state, takeGroup, groupBlocks);
  }

  void emitTask() {
    if (depthParts == 1)
      packQueries(0, a.depth.extent);
    else if (!depthParts.isConstant())
      // Without any depth, no score is ever written.
      depthParts =
          e.variable(depthParts + 2, arith::MaxSIOp::create(b, e.index(depthParts), e.constant(1)));

    Values state(vectors, e.value(lowestFinite(pool, type), lanes));
    Index blocks = a.key.extent.ceilDiv(tileN);
    Value seen = b.createOrFold<arith::MinSIOp>(
        e.index(blocks), e.index(keyLimitOf(firstQuery + tileM - 1).ceilDiv(tileN)));
    state = hasGroups() ? takeGroups(seen, state) : takeBlocks(e.constant(0), seen, state);
    for (int64_t i = 0; i < vectors; ++i) {
      e.store(storeAt(totals, 0, lanesOf(i), e.placeholder(state[vectors + i])));
      if (a.maximum)
        e.store(
            storeAt(maxima, 0, lanesOf(i),
                    pool.combine(Combiner::Mul, e.placeholder(state[i]), real(scoring.factor))));
    }
    writeResults();
  }

  void writeResults() {
    Loop query{0, partBefore(a.m.extent, firstQuery, tileM)};
    Loop column{1, partBefore(a.n.extent, firstColumn, tileV)};
    auto atColumn = [&](const Index &inTile) {
      Rewriter position(pool);
      position.set(a.batch, batch).set(a.m, firstQuery + query.index());
      position.set(a.n, firstColumn + inTile);
      position.replace(a.weighted, at(results, inTile, query.index()));
      position.replace(a.total, at(totals, 0, query.index()));
      if (a.maximum)
        position.replace(a.maximum, at(maxima, 0, query.index()));
      return position;
    };
    // What there is one of for each query, such as the log-sum-exp, only column 0 stores.
    Exprs perColumn, perQuery;
    for (Expr store : kernel.stores)
      if (store->guard() == pool.within(a.n.index(), 1))
        perQuery.push_back(store);
      else
        perColumn.push_back(store);
    if (!perColumn.empty())
      runNest({query, column}, atColumn(column.index())(perColumn));
    if (!perQuery.empty())
      runNest({query}, atColumn(0)(perQuery));
  }

  const Kernel &kernel;
  const AttentionPlan &plan;
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  Attention a;
  Scoring scoring;
  Type type;
  int64_t tileM = plan.tileM, tileN = plan.tileN;
  int64_t tileK = plan.tileK, tileV = plan.tileV;
  int64_t lanes = plan.lanes, vectors = tileM / lanes;
  Index depthParts = a.depth.extent.ceilDiv(tileK);
  Matrix queries{}, keys{}, values{}, weights{}, accumulators{}, results{}, totals{}, maxima{};
  /// The current task.
  Index batch, firstQuery, firstColumn;
};

} // namespace

void emitAttention(const Kernel &kernel, const AttentionPlan &plan, Emission &emission) {
  AttentionEmitter(kernel, plan, emission).emit();
}

} // namespace tw::cpu
