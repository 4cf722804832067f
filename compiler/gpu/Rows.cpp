// Reductions that a team of threads shares. Each thread reduces its pieces of the row, then the
// team combines by lane shuffles, and through shared memory where it spans waves. Short rows are
// unrolled: every pass over the row then asks for the same expressions, which stay in registers.
#include "compiler/gpu/Gpu.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// The pieces that a thread has in flight at once.
constexpr int64_t unrolled = 4;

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
  RowEmitter(const Kernel &kernel, Emission &emission)
      : kernel(kernel), emission(emission), e(emission.e), b(e.b), pool(e.pool) {}

  void emit() {
    Rows rows = rowsOf(kernel);
    Index count = tripCount(rows.rows);
    int64_t teams = kernel.plan.number("threads") / team;
    emission.launch(count.ceilDiv(teams), teams * team);
    member = emission.thread.mod(team);

    // Teams past the end repeat the last row, since every thread must reach the shuffles.
    Index row = emission.workgroup * teams + emission.thread.floorDiv(team);
    Expr exists = pool.within(row, count);
    if (!exists->isTrue())
      row = e.variable(count, arith::MinSIOp::create(b, e.index(row), e.index(count - 1)), true);
    Exprs stores = Rewriter(pool).set(rows.rows, row).guard({}, exists)(kernel.stores);
    for (Expr expr : postOrder(stores))
      if (expr->kind == Node::Reduce)
        e.define(expr, acrossTeam(expr->combiner(), reduceOwn(expr)));
    sweep(densestLast(rows.columns, stores), {}, [&](Rewriter &piece, ValueRange) {
      e.store(piece(stores));
      return Values();
    });
  }

private:
  /// Runs `body` on each of this thread's pieces of `loops`.
  Values sweep(ArrayRef<Loop> loops, ValueRange initial,
               function_ref<Values(Rewriter &, ValueRange)> body) {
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
    int64_t together = pieces.valueOr(assumedExtent) <= 2 * unrolled ? pieces.offset() : unrolled;
    return e.loop(pieces.ceilDiv(together), initial, [&](const Index &round, ValueRange carried) {
      Values values = carried;
      for (int64_t i = 0; i < together; ++i)
        values = piece(round * together + i, values);
      return values;
    });
  }

  Value reduceOwn(Expr reduce) {
    Combiner combiner = reduce->combiner();
    Expr identity = pool.identity(combiner, reduce->type);
    auto step = [&](Rewriter &piece, ValueRange carried) -> Values {
      Expr value = piece(reduce->operands[0]), valid = piece.valid();
      if (valid->varies[laneLoop])
        value = pool.select(valid, value, identity);
      Value total =
          e.combine(combiner, carried[0], e.combineLanes(combiner, e.value(value, pieceLanes)));
      if (valid->isTrue() || valid->varies[laneLoop])
        return {total};
      return {arith::SelectOp::create(b, e.value(valid), total, carried[0])};
    };
    return sweep(densestLast(reduce->loops, loadsOf(reduce)), e.value(identity), step)[0];
  }

  Value shuffle(Value value, int64_t mask) {
    Type type = value.getType(), word = b.getI32Type();
    unsigned bits = type.getIntOrFloatBitWidth();
    if (isa<FloatType>(type))
      return arith::BitcastOp::create(
          b, type, shuffle(arith::BitcastOp::create(b, b.getIntegerType(bits), value), mask));
    if (bits <= 32)
      return e.resize(simt::ShuffleXorOp::create(b, word, e.resize(value, word), mask), type);
    Value half = arith::ConstantIntOp::create(b, type, 32);
    auto moved = [&](Value part) {
      return arith::ExtUIOp::create(b, type, shuffle(e.resize(part, word), mask));
    };
    Value high = moved(arith::ShRUIOp::create(b, value, half));
    return arith::OrIOp::create(b, arith::ShLIOp::create(b, high, half), moved(value));
  }

  /// Every member gets the same bits, as the combiners commute.
  Value acrossTeam(Combiner combiner, Value value) {
    int64_t waveSize = emission.chip.waveSize, waves = team / waveSize;
    for (int64_t mask = 1; mask < std::min(team, waveSize); mask *= 2)
      value = e.combine(combiner, value, shuffle(value, mask));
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
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  int64_t team = kernel.plan.number("team"), width = kernel.plan.number("width");
  /// This thread's place in its team.
  Index member;
  int64_t pieceLanes = 1;
};

} // namespace

void planRows(Kernel &kernel, const GpuTarget &target) {
  Rows rows = rowsOf(kernel);
  Expr first = rows.reductions[0];
  const Loop &along = densestLoop(first->loops, loadsOf(first));
  bool oneRun = rows.rows.empty() && first->loops.size() == 1;
  int64_t width = threadWidth(first, oneRun ? Loop{0, 1 << 20} : along);
  double pieces = estimate(rows.columns) / double(width);
  for (Expr reduce : rows.reductions)
    pieces = std::max(pieces, estimate(reduce->loops) / double(width));

  // Small teams need no barrier, but they must read whole cache lines and fill the chip.
  const Chip &chip = target.chip;
  auto perThread = [&](int64_t team) { return pieces / double(team); };
  int64_t team = 1, largest = rows.columns.empty() && estimate(rows.rows) > 64 ? 256 : 512;
  while (team < largest && perThread(team) > 1 &&
         (perThread(team) >
              (team < chip.waveSize || !rows.columns.empty() ? unrolled : 16 * unrolled) ||
          team * width < 32 ||
          estimate(rows.rows) * double(team) < double(chip.computeUnits * 1024)))
    team *= 2;
  team = llvm::bit_floor(std::clamp<uint64_t>(target.forced("team").value_or(team), 1, 1024));
  kernel.plan = Plan("rows", "its reductions read along their own loops");
  kernel.plan.set("team", team).set("width", width).set("threads", std::max<int64_t>(team, 128));
}

void emitRows(const Kernel &kernel, Emission &emission) { RowEmitter(kernel, emission).emit(); }

} // namespace tw::gpu
