// Reductions that a team of threads shares. Each thread reduces its pieces of the row, then the
// team combines by lane shuffles, and through shared memory where it spans waves. Short rows are
// unrolled: every pass over the row then asks for the same expressions, which stay in registers.
//
// Where the chip has clusters, a team may span one, so that far longer rows are read only once.
#include "compiler/codegen/Summation.h"
#include "compiler/gpu/reduce/RowArithmetic.h"
#include "compiler/gpu/reduce/Rows.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// `loops` with the one that the accesses run along last.
Loops densestLast(Loops loops, ArrayRef<Expr> accesses) {
  if (!loops.empty()) {
    Loop densest = densestLoop(loops, accesses);
    llvm::erase(loops, densest);
    loops.push_back(densest);
  }
  return loops;
}

class RowEmitter {
public:
  RowEmitter(const Kernel &kernel, const RowsPlan &plan, Emission &emission)
      : kernel(kernel), plan(plan), emission(emission), e(emission.e), b(e.b), pool(e.pool) {}

  void emit() {
    Rows rows = rowsOf(kernel);
    Index count = tripCount(rows.rows);
    int64_t threads = plan.threads, teams = threads * cluster / team;
    emission.launch(count.ceilDiv(teams * together) * cluster, threads, plan.occupancy);
    member = emission.workgroup.mod(cluster) * threads + emission.thread.mod(team);

    Index first =
        (emission.workgroup.floorDiv(cluster) * teams + emission.thread.floorDiv(team)) * together;
    Exprs stores;
    for (int64_t i = 0; i < together; ++i) {
      // Teams past the end repeat the last row, since every thread must reach the shuffles.
      Index row = first + i;
      Expr exists = pool.within(row, count);
      if (!exists->isTrue())
        row = e.variable(count, arith::MinSIOp::create(b, e.index(row), e.index(count - 1)), true);
      llvm::append_range(stores,
                         Rewriter(pool).set(rows.rows, row).guard({}, exists)(kernel.stores));
    }
    Exprs reduces = llvm::filter_to_vector<4>(postOrder(stores),
                                              [](Expr x) { return x->kind == Node::Reduce; });
    // A team takes several rows only if each has one reduction.
    for (size_t done = 0; done < reduces.size(); done += together) {
      ArrayRef<Expr> group = ArrayRef(reduces).drop_front(done).take_front(together);
      for (auto [reduce, own] : llvm::zip_equal(group, reduceOwn(group)))
        e.define(reduce, acrossTeam(reduce->combiner(), own));
    }
    sweep(densestLast(rows.columns, stores), {}, {}, [&](Rewriter &piece, ValueRange) {
      e.store(piece(stores));
      return Values();
    });
    // Shared memory must outlive the partners' reads of it.
    if (cluster > 1)
      simt::ClusterBarrierOp::create(b, /*relaxed=*/true);
  }

private:
  /// Runs `body` on each of this thread's pieces of `loops`. It combines them into what it carries.
  Values sweep(ArrayRef<Loop> loops, Combiner combiner, ValueRange initial,
               Evaluator::NestBody body) {
    int64_t lanes = loops.empty() ? 1 : std::gcd(width, loops.back().extent.valueOr(width));
    if (loops.size() == 1 && estimate(loops) >= double(width))
      lanes = width;
    auto piece = [&](const Index &number, ValueRange carried) {
      Rewriter rewriter(pool);
      rewriter.setGuarded(loops, (number * team + member) * lanes + Evaluator::lanes(lanes));
      pieceLanes = lanes;
      return body(rewriter, carried);
    };
    Index pieces = tripCount(loops).ceilDiv(team * lanes);
    int64_t atOnce = pieces.valueOr(assumedExtent) * together <= keptPieces
                         ? pieces.offset()
                         : std::max<int64_t>(unrolledPieces / together, 1);
    Summation rounds = Summation(e, combiner).around(Index(atOnce));
    return rounds.loop(pieces.ceilDiv(atOnce), initial,
                       [&](const Index &round, ValueRange carried) {
                         Values values = carried;
                         for (int64_t i = 0; i < atOnce; ++i)
                           values = piece(round * atOnce + i, values);
                         return values;
                       });
  }

  Value takePiece(Combiner combiner, Value before, Expr value, Expr valid) {
    if (valid->varies[laneLoop])
      value = pool.select(valid, value, pool.identity(combiner, value->type));
    Value total =
        combiner == Combiner::Add && value->is<arith::MulFOp>()
            ? addProducts(before, value, pieceLanes)
            : e.combine(combiner, before, e.combineLanes(combiner, e.value(value, pieceLanes)));
    if (valid->isTrue() || valid->varies[laneLoop])
      return total;
    return arith::SelectOp::create(b, e.value(valid), total, before);
  }

  /// The reductions differ only in their rows.
  Values reduceOwn(ArrayRef<Expr> reduces) {
    Expr first = reduces[0];
    Values identities(reduces.size(), e.value(pool.identity(first->combiner(), first->type)));
    return sweep(densestLast(first->loops, loadsOf(first)), first->combiner(), identities,
                 [&](Rewriter &piece, ValueRange carried) {
                   Values totals;
                   for (auto [reduce, before] : llvm::zip_equal(reduces, carried))
                     totals.push_back(takePiece(reduce->combiner(), before,
                                                piece(reduce->operands[0]), piece.valid()));
                   return totals;
                 });
  }

  /// Every member gets the same bits, as the combiners commute.
  Value acrossTeam(Combiner combiner, Value value) {
    value = acrossWorkgroup(combiner, value);
    if (cluster == 1)
      return value;
    BufferId total = emission.shared(4);
    e.store(pool.store(total, e.placeholder(value), {1}, {0}, pool.within(emission.thread, 1)));
    simt::ClusterBarrierOp::create(b);
    Value partner = e.resize(e.index(emission.thread.mod(cluster)), b.getI32Type());
    Value bits = simt::LoadPartnerOp::create(b, b.getI32Type(),
                                             e.address(total, value.getType(), 0), partner);
    value = b.createOrFold<arith::BitcastOp>(value.getType(), bits);
    for (int64_t mask = 1; mask < cluster; mask *= 2)
      value = e.combine(combiner, value, emission.shuffle(value, mask));
    return value;
  }

  Value acrossWorkgroup(Combiner combiner, Value value) {
    int64_t waveSize = emission.chip.waveSize, waves = team / cluster / waveSize;
    for (int64_t mask = 1; mask < std::min(team, waveSize); mask *= 2)
      value = e.combine(combiner, value, emission.shuffle(value, mask));
    if (waves <= 1)
      return value;
    Type type = value.getType();
    Type stored =
        isa<FloatType>(type) ? type : b.getIntegerType(type.getIntOrFloatBitWidth() > 32 ? 64 : 32);
    int64_t slots = emission.info.workgroupSize / waveSize;
    BufferId partials = emission.shared(slots * storageBits(stored) / 8);
    Expr leads = pool.within(emission.thread.mod(waveSize), 1);
    e.store(pool.store(partials, pool.resize(e.placeholder(value), stored), {slots},
                       {emission.thread.floorDiv(waveSize)}, leads));
    emission.barrier();
    Index first = emission.thread.floorDiv(team) * waves;
    Expr all = pool.load(partials, stored, {slots}, {first + Evaluator::lanes(waves)});
    return e.combineLanes(combiner, e.value(pool.resize(all, type)));
  }

  const Kernel &kernel;
  const RowsPlan &plan;
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  const int64_t team = plan.team, width = plan.width, together = plan.rows,
                cluster = plan.occupancy.cluster;
  ProductAdder addProducts{e, kernel.stores};
  /// This thread's place in its team.
  Index member;
  int64_t pieceLanes = 1;
};

} // namespace

void emitRows(const Kernel &kernel, const RowsPlan &plan, Emission &emission) {
  RowEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu
