// A scan in one pass. Where a row is contiguous, each vector of it is scanned in registers, in
// rounds that join runs of lanes:
//
//   terms     a   b    c    d
//   round 1   a   ab   c    cd
//   round 2   a   ab   abc  abcd
//
// Only the last step, which takes in the total of the earlier vectors, waits for those. Where rows
// lie side by side instead, a strip of them advances together, with its totals in scratch memory.
#include "compiler/codegen/ScanBody.h"
#include "compiler/cpu/order/CpuOrder.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

/// Elements that make a task worth handing to another thread.
constexpr int64_t taskElements = 1 << 15;

class ScanEmitter {
public:
  ScanEmitter(const Kernel &kernel, const ScanPlan &plan, Emission &emission)
      : plan(plan), emission(emission), e(emission.e), pool(e.pool), body(e, kernel) {}

  void emit() {
    Loops units = body.order.rows;
    if (plan.strip)
      units.back().extent = units.back().extent.ceilDiv(plan.strip);
    Index count = tripCount(units);
    auto [first, end] =
        emission.share(count, tripCount(body.order.rows) * body.along.extent, taskElements);
    if (plan.strip) {
      ofBlock = allocateTotals();
      ofEarlierBlocks = allocateTotals();
    }
    e.loop(count, e.index(first), e.index(end), {}, [&](const Index &unit, ValueRange) {
      Rewriter row(pool);
      Index last;
      for (auto [loop, value] : llvm::zip_equal(units, delinearize(unit, extentsOf(units)))) {
        last = e.variable(loop.extent, value);
        row.set(loop, last);
      }
      if (plan.strip)
        scanStrip(row, last * plan.strip);
      else
        scanRow(row);
      return Values();
    });
  }

private:
  /// Runs `step` with the lanes at `first` and onwards in `loop`. Most steps lie within the loop
  /// and inside any padding, and get a copy with no masks.
  Values vectorStep(const Rewriter &outer, const Loop &loop, const Index &first, TypeRange types,
                    function_ref<Values(const Rewriter &)> step) {
    Index lanes = first + Evaluator::lanes(plan.lanes);
    Rewriter inside = Rewriter(outer).set(loop, lanes);
    if (plan.lanes == 1)
      return step(inside);
    Rewriter firstLane = Rewriter(outer).set(loop, first);
    Rewriter lastLane = Rewriter(outer).setGuarded(loop, first + plan.lanes - 1);
    Expr isWhole = lastLane.valid();
    for (Expr expr : postOrder(body.roots()))
      if (expr->kind == Node::Within && expr->varies[loop.id] && !expr->indices[1].uses(loop.id) &&
          expr->indices[0].stride(loop.id)) {
        isWhole = pool.both(isWhole, pool.both(firstLane(expr), lastLane(expr)));
        inside.replace(expr, pool.truth(true));
      }
    return e.branch(
        e.value(isWhole), types, [&] { return step(inside); },
        [&] { return step(Rewriter(outer).setGuarded(loop, lanes)); });
  }

  /// Lane i of the result is lane `source(i)` of `tuple`, or of `other` from `plan.lanes` on.
  Values shuffle(ValueRange tuple, ValueRange other, function_ref<int64_t(int64_t)> source) {
    if (plan.lanes == 1)
      return tuple;
    SmallVector<int64_t> mask = llvm::map_to_vector(llvm::seq(plan.lanes), source);
    Values moved;
    for (auto [member, otherMember] : llvm::zip_equal(tuple, other))
      moved.push_back(vector::ShuffleOp::create(e.b, member, otherMember, mask));
    return moved;
  }

  Values scanLanes(Values tuple) {
    // Each second run takes in the last lane of the run before it, and the others an identity.
    for (int64_t run = 1; run < plan.lanes; run *= 2) {
      auto source = [&](int64_t lane) {
        return lane & run ? lane / run * run - 1 : plan.lanes + lane;
      };
      tuple = body.combine(shuffle(tuple, body.identities(plan.lanes), source), tuple);
    }
    return tuple;
  }

  /// The total so far is carried in every lane.
  void scanRow(const Rewriter &row) {
    auto step = [&](const Index &number, ValueRange earlierBlocks, ValueRange before) {
      return vectorStep(
          row, body.along, number * plan.lanes, before.getTypes(), [&](const Rewriter &at) {
            Values totals = body.combine(before, scanLanes(body.terms(at, plan.lanes)));
            body.storeRunning(at, earlierBlocks, totals);
            return shuffle(totals, totals, [&](int64_t) { return plan.lanes - 1; });
          });
    };
    Values total = body.sweep(body.along.extent.ceilDiv(plan.lanes), plan.block, plan.lanes, step);
    for (Value &member : total)
      member = e.slice(member, 0, 1);
    body.storeTotal(row, total);
  }

  /// For each member of the tuple, a scratch buffer with an element for each row of a strip.
  using Totals = SmallVector<std::pair<BufferId, Type>>;

  Totals allocateTotals() {
    return llvm::map_to_vector(Scan::of(body.order.node).terms, [&](Expr term) {
      return std::pair(emission.allocate(term->type, plan.strip), term->type);
    });
  }

  Values load(const Totals &totals, const Index &first) {
    return llvm::map_to_vector(totals, [&](auto member) {
      Index lanes = first + Evaluator::lanes(plan.lanes);
      return e.value(pool.load(member.first, member.second, {plan.strip}, {lanes}));
    });
  }

  void store(const Totals &totals, const Index &first, ValueRange tuple) {
    for (auto [member, value] : llvm::zip_equal(totals, tuple))
      e.store(pool.store(member.first, e.placeholder(value), {plan.strip},
                         {first + Evaluator::lanes(plan.lanes)}));
  }

  /// `row` sets all the rows but the last loop, in which the strip starts at `start`.
  void scanStrip(const Rewriter &row, const Index &start) {
    const Loop &across = body.order.rows.back();
    Index length = body.along.extent, vectors = plan.strip / plan.lanes;
    Value used = arith::MinSIOp::create(e.b, e.index((across.extent - start).ceilDiv(plan.lanes)),
                                        e.index(vectors));
    auto forEachVector = [&](function_ref<void(const Index &)> work) {
      e.loop(vectors, e.constant(0), used, {}, [&](const Index &number, ValueRange) {
        work(number * plan.lanes);
        return Values();
      });
    };
    auto reset = [&](const Totals &totals) {
      forEachVector([&](const Index &first) { store(totals, first, body.identities(plan.lanes)); });
    };
    auto advance = [&](const Index &position, ValueRange) {
      Rewriter outer = Rewriter(row).set(body.along, position);
      forEachVector([&](const Index &first) {
        vectorStep(outer, across, start + first, {}, [&](const Rewriter &at) {
          Values totals = body.combine(load(ofBlock, first), body.terms(at, plan.lanes));
          store(ofBlock, first, totals);
          body.storeRunning(at, plan.block ? load(ofEarlierBlocks, first) : Values(), totals);
          return Values();
        });
      });
      return Values();
    };

    Index block = plan.block ? plan.block : length;
    reset(ofEarlierBlocks);
    e.loop(plan.block ? length.ceilDiv(block) : 1, [&](const Index &number) {
      reset(ofBlock);
      Value end = arith::MinSIOp::create(e.b, e.index((number + 1) * block), e.index(length));
      e.loop(length, e.index(number * block), end, {}, advance);
      forEachVector([&](const Index &first) {
        store(ofEarlierBlocks, first,
              body.combine(load(ofEarlierBlocks, first), load(ofBlock, first)));
      });
    });
    if (givesOnlyTotal(body.order))
      forEachVector([&](const Index &first) {
        Index lanes = start + first + Evaluator::lanes(plan.lanes);
        body.storeTotal(Rewriter(row).setGuarded(across, lanes), load(ofEarlierBlocks, first));
      });
  }

  const ScanPlan &plan;
  Emission &emission;
  Evaluator &e;
  Pool &pool;
  ScanBody body;
  Totals ofBlock, ofEarlierBlocks;
};

} // namespace

void emitScan(const Kernel &kernel, const ScanPlan &plan, Emission &emission) {
  if (tripCount(kernel.loops) != 0)
    ScanEmitter(kernel, plan, emission).emit();
}

} // namespace tw::cpu
