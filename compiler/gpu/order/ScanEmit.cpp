// A team of threads scans a row, one tile after another. In a tile each thread scans its own few
// terms, and then needs the total of everything before them. That comes in three parts: from the
// earlier lanes of its wave by shuffles, from the earlier waves through shared memory, and from the
// earlier tiles in a register.
#include "compiler/codegen/ScanBody.h"
#include "compiler/gpu/order/GpuOrder.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Of some threads' terms: the total of those before this thread's, and the total of all.
struct Totals {
  Values before, all;
};

class ScanEmitter {
public:
  ScanEmitter(const Kernel &kernel, const ScanPlan &plan, Emission &emission)
      : plan(plan), emission(emission), e(emission.e), pool(e.pool), body(e, kernel),
        waveSize(emission.chip.waveSize) {}

  void emit() {
    Index rows = tripCount(body.order.rows);
    int64_t teams = plan.threads / plan.team;
    emission.launch(rows.ceilDiv(teams), plan.threads);
    member = emission.thread.mod(plan.team);
    if (plan.team > waveSize)
      for (Value identity : body.identities(1))
        waveTotals.push_back(emission.shared(2 * waves() * storageBits(identity.getType()) / 8));

    // Teams past the end repeat the last row, since every thread must reach the shuffles.
    Index number = emission.workgroup * teams + emission.thread.floorDiv(plan.team);
    Expr exists = pool.within(number, rows);
    if (!exists->isTrue())
      number = e.variable(rows, arith::MinSIOp::create(e.b, e.index(number), e.index(rows - 1)),
                          /*perThread=*/true);
    Rewriter row(pool);
    row.set(body.order.rows, number).guard({}, exists);

    Values total = body.sweep(body.along.extent.ceilDiv(plan.team * plan.width), plan.block, 1,
                              [&](const Index &tile, ValueRange earlierBlocks, ValueRange before) {
                                return scanTile(row, tile, earlierBlocks, before);
                              });
    body.storeTotal(row.guard({}, pool.within(member, 1)), total);
  }

private:
  int64_t waves() const { return plan.threads / waveSize; }

  Values select(Expr condition, ValueRange whenTrue, ValueRange whenFalse) {
    Values chosen;
    for (auto [first, second] : llvm::zip_equal(whenTrue, whenFalse))
      chosen.push_back(e.b.createOrFold<arith::SelectOp>(e.value(condition), first, second));
    return chosen;
  }

  /// Returns the running totals of the lanes of `terms`, and sets `last` to the last of them.
  Values scanOwn(ValueRange terms, Values &last) {
    SmallVector<Values> byMember(terms.size());
    for (int64_t lane = 0; lane < plan.width; ++lane) {
      Values term = llvm::map_to_vector(terms, [&](Value all) { return e.slice(all, lane, 1); });
      last = lane == 0 ? term : body.combine(last, term);
      for (auto [lanes, value] : llvm::zip_equal(byMember, last))
        lanes.push_back(value);
    }
    return llvm::map_to_vector(byMember, [&](ValueRange lanes) { return e.concatenate(lanes); });
  }

  /// Runs of lanes are joined in pairs. Both get the same total, as both put the earlier run first.
  Totals acrossWave(const Values &own) {
    Totals totals{body.identities(1), own};
    for (int64_t run = 1; run < std::min(plan.team, waveSize); run *= 2) {
      Values other = llvm::map_to_vector(totals.all,
                                         [&](Value value) { return emission.shuffle(value, run); });
      Expr isEarlier = pool.within(member.floorDiv(run).mod(2), 1);
      totals.before = select(isEarlier, totals.before, body.combine(other, totals.before));
      totals.all =
          body.combine(select(isEarlier, totals.all, other), select(isEarlier, other, totals.all));
    }
    return totals;
  }

  /// Tiles take turns with two places in shared memory, so one barrier for each is enough.
  Totals acrossTeam(const Totals &wave, const Index &tile) {
    if (plan.team <= waveSize)
      return wave;
    Shape shape{2, waves()};
    Expr leads = pool.within(emission.thread.mod(waveSize), 1);
    for (auto [buffer, value] : llvm::zip_equal(waveTotals, wave.all))
      e.store(pool.store(buffer, e.placeholder(value), shape,
                         {tile.mod(2), emission.thread.floorDiv(waveSize)}, leads));
    emission.barrier();

    int64_t teamWaves = plan.team / waveSize;
    Index firstWave = emission.thread.floorDiv(plan.team) * teamWaves;
    Totals totals{body.identities(1)};
    for (int64_t number = 0; number < teamWaves; ++number) {
      Values part;
      for (auto [buffer, like] : llvm::zip_equal(waveTotals, wave.all))
        part.push_back(
            e.value(pool.load(buffer, like.getType(), shape, {tile.mod(2), firstWave + number})));
      if (number == 0) {
        totals.all = part;
        continue;
      }
      Expr isOwn = pool.within(member.floorDiv(waveSize) - number, 1);
      totals.before = select(isOwn, totals.all, totals.before);
      totals.all = body.combine(totals.all, part);
    }
    totals.before = body.combine(totals.before, wave.before);
    return totals;
  }

  Values scanTile(const Rewriter &row, const Index &tile, ValueRange earlierBlocks,
                  ValueRange earlierTiles) {
    Rewriter at = row;
    at.setGuarded(body.along,
                  (tile * plan.team + member) * plan.width + Evaluator::lanes(plan.width));
    Values last;
    Values own = scanOwn(body.terms(at, plan.width), last);
    Totals team = acrossTeam(acrossWave(last), tile);
    Values before = plan.team > 1 ? body.combine(earlierTiles, team.before) : Values(earlierTiles);
    if (!earlierBlocks.empty())
      before = body.combine(earlierBlocks, before);
    body.storeRunning(at, before, own);
    return body.combine(earlierTiles, team.all);
  }

  const ScanPlan &plan;
  Emission &emission;
  Evaluator &e;
  Pool &pool;
  ScanBody body;
  const int64_t waveSize;
  /// This thread's place in its team.
  Index member;
  /// For each member of the tuple.
  SmallVector<BufferId> waveTotals;
};

} // namespace

void emitScan(const Kernel &kernel, const ScanPlan &plan, Emission &emission) {
  ScanEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu
