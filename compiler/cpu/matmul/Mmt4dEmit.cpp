// The loops around a microkernel; Mmt4dPlan.cpp describes the blocking.
//
//   for each strip of nc columns in the thread's range of tasks
//     for each chunk of up to mc of its rows
//       for each block of K: pack the right block
//         for each panel of m0 rows: find or pack the rows
//           for each panel of n0 columns: one tile
//
// Tasks are small, for balance, but a thread that gets several of one strip packs once for all.
#include "compiler/codegen/Summation.h"
#include "compiler/cpu/loops/ChooseLanes.h"
#include "compiler/cpu/matmul/Mmt4dPacking.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

using Epilogue = Mmt4dPlan::Epilogue;

class Mmt4dEmitter : Mmt4dPacking {
public:
  Mmt4dEmitter(const Kernel &kernel, const Mmt4dPlan &plan, Emission &emission)
      : Mmt4dPacking(kernel, plan, emission), kernel(kernel) {}

  void emit() {
    results = emission.allocate(gemm.accumulator->type, (keepsChunk() ? mc : m0) * nc);
    if (isLongSum())
      totals = emission.allocate(gemm.accumulator->type, mc * nc);
    allocateOperands();

    int64_t taskPanels = plan.taskPanels;
    Shape strips{gemm.batch.extent, gemm.n.extent.ceilDiv(nc)};
    Index groups = rowPanels.ceilDiv(taskPanels), units = product(strips) * groups;
    // A matmul of few rows takes as long as reading its right operand does.
    Index work = gemm.batch.extent * (gemm.m.extent + 8) * gemm.n.extent * gemm.k.extent;
    auto [begin, end] = emission.share(units, work, taskMultiplyAdds);
    between(product(strips), begin.floorDiv(groups), end.ceilDiv(groups), [&](const Index &strip) {
      Shape position = delinearize(strip, strips);
      batch = e.variable(strips[0], position[0]);
      nBlock = e.variable(strips[1], position[1]);
      if (groups == 1)
        return emitChunks(0, rowPanels);
      emitChunks(larger(begin - strip * groups, 0) * taskPanels,
                 smaller((end - strip * groups) * taskPanels, rowPanels));
    });
  }

private:
  bool isOneBlock() const { return gemm.k.extent.valueOr(kc + 1) <= kc; }
  Index blocksOfK() const {
    return run > kc ? gemm.k.extent.floorDiv(run) * llvm::divideCeil(run, kc)
                    : gemm.k.extent.ceilDiv(kc);
  }
  bool isLongSum() const {
    return isa<FloatType>(gemm.accumulator->type) &&
           blocksOfK().interval().high > 2 * Summation::usualBlock;
  }
  /// Whether `results` holds a whole chunk, or else one panel of rows.
  bool keepsChunk() const { return !isOneBlock() || plan.epilogue == Epilogue::Block; }

  /// Runs `body` for each position from `begin` to `end`, all of which lie below `extent`.
  void between(const Index &extent, const Index &begin, const Index &end,
               function_ref<void(const Index &)> body) {
    if (extent == 0 || begin == end)
      return;
    if (end - begin == 1)
      return body(e.variable(extent, begin));
    e.loop(extent, e.index(begin), e.index(end), {}, [&](const Index &position, ValueRange) {
      body(position);
      return Values();
    });
  }

  /// The same for the strip's part of `count` things that are each `width` columns wide.
  void acrossStrip(const Index &count, int64_t width, function_ref<void(const Index &)> body) {
    Index first = nBlock * (nc / width);
    between(count, first, smaller(first + nc / width, count), body);
  }

  Index firstRowOf(const Index &panel) {
    return shortPanels ? panel * m0 - larger(panel - (rowPanels - shortPanels), 0) : panel * m0;
  }

  void emitChunks(const Index &begin, const Index &end) {
    if (!keepsChunk() || rowPanels.valueOr(mc + 1) <= mc / m0)
      return emitChunk(begin, end);
    Index count = e.variable(unknown, (end - begin).ceilDiv(mc / m0));
    Index size = e.variable(unknown, (end - begin).ceilDiv(count));
    e.loop(count, [&](const Index &chunk) {
      emitChunk(begin + chunk * size, smaller(begin + (chunk + 1) * size, end));
    });
  }

  void emitChunk(const Index &begin, const Index &end) {
    chunkRow = e.variable(unknown, firstRowOf(begin));
    // An empty K still has its one block, which writes the zeros.
    Index kBlocks = larger(blocksOfK(), 1);
    e.loop(kBlocks, [&](const Index &kBlock) {
      isFirstBlock = pool.within(kBlock, 1);
      isLastBlock = isOneBlock() ? isFirstBlock : pool.within(kBlocks - kBlock - 1, 1);
      if (isLongSum())
        keepTotals(kBlock, firstRowOf(end) - chunkRow);
      enterBlock(kBlock);
      packRightBlock();
      Index tall = rowPanels - shortPanels;
      between(tall, begin, smaller(end, tall), [&](const Index &panel) {
        emitPanel({panel * m0, m0, pool.within(panel * m0 + m0 - 1, gemm.m.extent)});
      });
      if (shortPanels)
        between(shortPanels, larger(begin - tall, 0), larger(end - tall, 0), [&](const Index &i) {
          emitPanel({tall * m0 + i * (m0 - 1), m0 - 1, pool.truth(true)});
        });
    });
    if (plan.epilogue == Epilogue::Block)
      finishChunk(smaller(firstRowOf(end), gemm.m.extent) - chunkRow);
  }

  /// As in Summation.h: every so many blocks, `results` is added to `totals`, and goes on from what
  /// that addition lost. The totals come back before the last block.
  void keepTotals(const Index &kBlock, const Index &rows) {
    constexpr int64_t period = Summation::usualBlock;
    Expr isDue = pool.combine(Combiner::Or, pool.within(kBlock.mod(period), 1), isLastBlock);
    e.branch(e.value(pool.both(isDue, pool.within(kBlock - period, blocksOfK()))), [&] {
      e.loop(e.variable(unknown, rows) * (nc / lanes), [&](const Index &vector) {
        Type type = gemm.accumulator->type;
        Index at = vector * lanes + Evaluator::lanes(lanes);
        Expr before = pool.select(pool.within(kBlock, period + 1), pool.zero(type),
                                  pool.load(totals, type, {mc * nc}, {at}));
        auto [sum, lost] = addCompensated(b, e.value(before, lanes),
                                          e.value(pool.load(results, type, {mc * nc}, {at})));
        Expr total = e.placeholder(sum);
        Expr next = pool.select(isLastBlock, total, e.placeholder(lost));
        e.store({pool.store(totals, total, {mc * nc}, {at}),
                 pool.store(results, next, {mc * nc}, {at})});
      });
    });
  }

  /// A block is some whole runs of the left operand, or a piece of one.
  void enterBlock(const Index &kBlock) {
    auto part = [&](const Index &all, const Index &number, int64_t size) -> Index {
      if (all.isConstant() && (all.offset() <= size || all.offset() % size == 0))
        return std::min(all.offset(), size);
      return e.variable(size + 1, smaller(all - number * size, size));
    };
    segments = 1;
    firstTerm = kBlock * kc;
    if (run == 0) {
      steps = part(gemm.k.extent.ceilDiv(k0), kBlock, kc / k0);
    } else if (run > kc) {
      int64_t pieces = llvm::divideCeil(run, kc);
      Index piece = e.variable(pieces, kBlock.mod(pieces));
      firstTerm =
          e.variable(gemm.k.extent.floorDiv(run), kBlock.floorDiv(pieces)) * run + piece * kc;
      steps = part(run / k0, piece, kc / k0);
      segments = smaller(gemm.k.extent, 1);
    } else {
      segments = part(gemm.k.extent.floorDiv(run), kBlock, segmentsPerBlock);
      steps = run / k0;
    }
  }

  void emitPanel(const Panel &panel) {
    findRows(panel);
    if (tile.flushesDenormals()) {
      isOrdinary = rightIsOrdinary;
      for (Value row : rowPointers)
        isOrdinary = arith::AndIOp::create(b, isOrdinary, tile.isOrdinary(row, steps * k0));
    }
    Index panels = gemm.n.extent.ceilDiv(n0), usual = lastVectors ? panels - 1 : panels;
    acrossStrip(usual, n0, [&](const Index &column) { emitTile(panel, column, n0 / lanes); });
    if (lastVectors)
      e.branch(e.value(pool.within(usual - nBlock * (nc / n0), nc / n0)),
               [&] { emitTile(panel, usual, lastVectors); });
    if (plan.epilogue == Epilogue::Block)
      return;
    // What the tiles have not stored themselves: the right edge, or all of a partial panel.
    int64_t unit = lastVectors ? lanes : n0;
    Index done = plan.epilogue == Epilogue::Tile ? gemm.n.extent.floorDiv(unit) * unit : 0;
    if (done != gemm.n.extent || !panel.isWhole->isTrue())
      e.branch(e.value(isLastBlock), [&] { finishPanel(panel, done); });
  }

  Index resultOffset(const Panel &panel, const Index &m, const Index &n) {
    return (m - (keepsChunk() ? chunkRow : panel.first)) * nc + n - nBlock * nc;
  }

  Values multiply(const Panel &panel, const Index &column, int64_t vectors) {
    bool isEdge = vectors * lanes < n0;
    Values initial(panel.rows * vectors, e.value(pool.zero(gemm.accumulator->type), lanes));
    return e.loop(segments, initial, [&](const Index &segment, ValueRange accumulators) {
      RegisterTile::Rows rows{rowPointers, lhsStep};
      for (int64_t i = 0; segmentsPerBlock > 1 && i < panel.rows; ++i)
        rows.pointers.push_back(
            LLVM::LoadOp::create(b, emission.scratch.getType(), tableEntry(segment, i)));
      if (packRight == Packing::Registers) {
        auto decode = [&](bool mayEnd) {
          return tile.multiply(accumulators, rows, steps, [&](const Index &step) {
            return decodeColumns(column, vectors, firstTerm + segment * run + step, mayEnd);
          });
        };
        return e.branch(
            e.value(isWholeColumn(column)), accumulators.getTypes(), [&] { return decode(false); },
            [&] { return decode(true); });
      }
      Values right = rightPanel(column, isEdge);
      Value skipped =
          b.createOrFold<arith::MulIOp>(e.index(plan.taps ? segment : segment * steps), right[1]);
      Value step = plan.taps ? e.constant(plan.taps * n0) : right[1];
      Value start = LLVM::GEPOp::create(b, right[0].getType(), rhs->type, right[0], skipped);
      RegisterTile::Ahead ahead = lookahead(panel.first, panel.first + panel.rows, column, segment,
                                            tile.prefetches(), emission.scratch);
      return tile.multiply(accumulators, rows, steps, start, step, ahead, isOrdinary);
    });
  }

  void emitTile(const Panel &panel, const Index &column, int64_t vectors) {
    auto rowOf = [&](size_t i) { return panel.first + int64_t(i) / vectors; };
    auto columnOf = [&](size_t i) { return column * n0 + int64_t(i) % vectors * lanes; };
    auto place = [&](size_t i) {
      return e.address(results, gemm.accumulator->type, resultOffset(panel, rowOf(i), columnOf(i)));
    };
    bool isLarge = plan.prefetches && estimate(gemm.m) > double(m0);
    for (int64_t i = 0; isLarge && keepsChunk() && i < panel.rows * vectors; ++i)
      if (i % vectors * emission.cpu.vectorBytes % cacheLineBytes == 0)
        LLVM::Prefetch::create(b, place(i), 1, 3, 1);
    Values accumulators = multiply(panel, column, vectors);
    unsigned alignment = storageBits(gemm.accumulator->type) / 8;
    accumulators = e.branch(
        e.value(isFirstBlock), ValueRange(accumulators).getTypes(), [&] { return accumulators; },
        [&] {
          Values totals;
          for (auto [i, accumulator] : llvm::enumerate(accumulators))
            totals.push_back(e.combine(
                Combiner::Add, LLVM::LoadOp::create(b, accumulator.getType(), place(i), alignment),
                accumulator));
          return totals;
        });

    auto keep = [&](size_t i) { LLVM::StoreOp::create(b, accumulators[i], place(i), alignment); };
    auto keepAll = [&] { llvm::for_each(llvm::seq(accumulators.size()), keep); };
    if (plan.epilogue != Epilogue::Tile)
      return keepAll();
    bool isEdge = vectors * lanes < n0;
    Expr stores = pool.both(pool.both(isLastBlock, panel.isWhole),
                            isEdge ? pool.truth(true) : isWholeColumn(column));
    auto storeAll = [&] {
      for (size_t i = 0; i < accumulators.size(); ++i) {
        if (isEdge && !(columnOf(i) + lanes - 1).isBelow(gemm.n.extent)) {
          keep(i);
          continue;
        }
        Rewriter at(pool);
        at.set(gemm.batch, batch).set(gemm.m, rowOf(i));
        at.set(gemm.n, columnOf(i) + Evaluator::lanes(lanes));
        e.store(at.replace(gemm.accumulator, e.placeholder(accumulators[i]))(kernel.stores));
      }
    };
    e.branch(e.value(stores), storeAll, keepAll);
  }

  /// The kernel's own stores, with the accumulator read from `results`.
  Exprs unpacking(const Index &offset) {
    Expr accumulator = pool.load(results, gemm.accumulator->type, {mc * nc}, {offset});
    return Rewriter(pool).replace(gemm.accumulator, accumulator)(kernel.stores);
  }

  /// Unpacks a panel. If it is whole, the columns before `done` are stored already.
  void finishPanel(const Panel &panel, const Index &done) {
    Exprs stores = unpacking(resultOffset(panel, gemm.m.index(), gemm.n.index()));
    // Several registers at once hide the latency of a long epilogue.
    int64_t width = naturalWidth(stores, emission.cpu) * (plan.epilogue == Epilogue::Row ? 2 : 1);
    width = std::gcd(width, plan.epilogue == Epilogue::Row ? nc : lanes);
    Lanes steps{{{gemm.n, width}}};
    Index count = gemm.n.extent.ceilDiv(width), first = nBlock * (nc / width);
    Index last = smaller(first + nc / width, count);
    if (done != 0) {
      Value skipped = b.createOrFold<arith::SelectOp>(e.value(panel.isWhole),
                                                      e.index(done.floorDiv(width)), e.constant(0));
      first = larger(first, e.variable(unknown, skipped));
    }
    Index end = panel.first + panel.rows;
    between(gemm.m.extent, panel.first, panel.isWhole->isTrue() ? end : smaller(end, gemm.m.extent),
            [&](const Index &m) {
              between(count, first, last, [&](const Index &step) {
                emitStep(e, stores, steps,
                         Rewriter(pool).set(gemm.batch, batch).set(gemm.m, m).set(gemm.n, step));
              });
            });
  }

  /// Unpacks the chunk by transposing it.
  void finishChunk(const Index &rows) {
    Loop m{0, e.variable(unknown, rows)};
    Loop n{1, gemm.n.extent.exactDiv(nc)
                  ? nc
                  : e.variable(nc + 1, smaller(gemm.n.extent - nBlock * nc, nc))};
    Exprs stores = unpacking((gemm.m.index() - chunkRow) * nc + gemm.n.index() - nBlock * nc);
    Rewriter at(pool);
    at.set(gemm.batch, batch)
        .set(gemm.m, chunkRow + m.index())
        .set(gemm.n, nBlock * nc + n.index());
    Loops loops{n, m};
    stores = at(stores);
    emitNest(e, loops, stores, chooseLanes(loops, stores, emission.cpu));
  }

  const Kernel &kernel;
  int64_t shortPanels = plan.shortPanels, lastVectors = plan.lastVectors;
  Index rowPanels = gemm.m.extent.ceilDiv(m0);
  BufferId results = 0, totals = 0;
  /// Whether the current panel of rows and right block both pass RegisterTile::isOrdinary.
  Value isOrdinary;
};

} // namespace

void emitMmt4d(const Kernel &kernel, const Mmt4dPlan &plan, Emission &emission) {
  Mmt4dEmitter(kernel, plan, emission).emit();
}

} // namespace tw::cpu
