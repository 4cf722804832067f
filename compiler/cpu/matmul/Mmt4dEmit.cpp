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
#include "compiler/cpu/matmul/Mmt4dBlocks.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

using Epilogue = Mmt4dPlan::Epilogue;

/// A panel of rows: where it starts, and whether all of them exist.
struct Panel {
  Index first;
  int64_t rows;
  Expr isWhole;
};

class Mmt4dEmitter : Mmt4dBlocks {
public:
  Mmt4dEmitter(const Kernel &kernel, const Mmt4dPlan &plan, Emission &emission)
      : Mmt4dBlocks(kernel, plan, emission.e), kernel(kernel), emission(emission),
        lanes(emission.cpu.vectorBytes * 8 / storageBits(gemm.accumulator->type)),
        tile(e, emission.cpu, kernel.plan.instruction, gemm.accumulator->type) {}

  void emit() {
    results = emission.allocate(gemm.accumulator->type, (keepsChunk() ? mc : m0) * nc);
    if (isLongSum())
      totals = emission.allocate(gemm.accumulator->type, mc * nc);
    if (packLeft == Packing::Task)
      lhsScratch = emission.allocate(lhs->type, m0 * packedRow());
    if (packRight == Packing::Task || packRight == Packing::None)
      rhsScratch =
          emission.allocate(rhs->type, (packRight == Packing::Task ? nc / n0 : 1) * packedPanel());
    if (segmentsPerBlock > 1)
      table = emission.allocate(b.getI64Type(), segmentsPerBlock * m0);
    if (packLeft == Packing::None && !lhs->guard()->isTrue()) {
      zeros = emission.allocate(lhs->type, kc);
      Loop all{0, std::min(kc, run ? run : kc)};
      Expr store = pool.store(zeros, pool.zero(lhs->type), {kc}, {all.index()});
      emitNest(e, all, store, chooseLanes(all, store, emission.cpu));
    }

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
  /// Rows and panels that a task packs are a cache line further apart than they are long.
  int64_t packedRow() const { return kc + cacheLineBytes * 8 / storageBits(lhs->type); }
  int64_t packedPanel() const { return kc * n0 + cacheLineBytes * 8 / storageBits(rhs->type); }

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
    // An empty sum still has its one block, which writes the zeros.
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

  /// Packs the current block of a factor at `positions`, with `k` terms from its start, and pads it
  /// with zeros. Both are in terms of `loops`.
  void pack(Expr factor, const Loop &side, Loops loops, const Index &position, const Index &k,
            BufferId buffer, const Index &offset) {
    Rewriter rewriter(pool);
    rewriter.set(gemm.batch, batch).setGuarded(side, position);
    if (gemm.k.extent.exactDiv(k0))
      rewriter.set(gemm.k, firstTerm + k);
    else
      rewriter.setGuarded(gemm.k, firstTerm + k);
    Expr value = pool.select(rewriter.valid(), rewriter(factor), pool.zero(factor->type));
    Expr store = pool.store(buffer, value, {unknown}, {offset});
    llvm::erase_if(loops, [](const Loop &loop) { return loop.extent == 1; });
    emitNest(e, loops, store, chooseLanes(loops, store, emission.cpu));
  }

  /// Packs `count` panels from `first` on.
  void packColumns(const Index &first, const Index &count) {
    Exprs loads = loadsOf(rhs);
    bool transposes = !loads.empty() && !isContiguous(largestLoad(loads, {gemm.n, gemm.k}), gemm.n);
    int64_t width = transposes ? std::gcd<int64_t>(n0, 8) : n0;
    Loop step{0, segments * steps}, panel{1, count}, part{2, n0 / width}, lane{3, width};
    Loop term{4, k0};
    // The source is read in its own order, which keeps the prefetchers ahead.
    Loops loops =
        transposes ? Loops{panel, part, step, lane, term} : Loops{step, panel, lane, term};
    Index k = step.index() * k0, column = part.index() * width + lane.index();
    pack(rhs, gemm.n, loops, (first + panel.index()) * n0 + column, k + term.index(), rhsScratch,
         panel.index() * packedPanel() + k * n0 + column * k0 + term.index());
  }

  void packRightBlock() {
    Index panels = gemm.n.extent.ceilDiv(n0), whole = gemm.n.extent.floorDiv(n0);
    Index first = nBlock * (nc / n0);
    if (packRight == Packing::Task) {
      bool isEven = panels.valueOr(-1) % (nc / n0) == 0 && panels.isConstant();
      Index count = isEven ? nc / n0 : e.variable(nc / n0 + 1, smaller(panels - first, nc / n0));
      packColumns(first, count);
    } else if (packRight == Packing::None && panels != whole) {
      e.branch(e.value(pool.within(whole - first, nc / n0)), [&] { packColumns(whole, 1); });
    }
    if (!tile.flushesDenormals())
      return;
    Value safe = arith::ConstantIntOp::create(b, 1, 1);
    Index count = smaller(panels - first, nc / n0);
    rightIsOrdinary = e.loop(count, safe, [&](const Index &i, ValueRange before) -> Values {
      Value own = tile.isOrdinary(rightPanel(first + i, false)[0], steps * n0 * k0);
      return {arith::AndIOp::create(b, before[0], own)};
    })[0];
  }

  /// A right panel's address, and the elements between its steps.
  Values rightPanel(const Index &panel, bool isEdge) {
    Value dense = e.constant(n0 * k0);
    if (packRight == Packing::Task)
      return {e.address(rhsScratch, rhs->type, (panel - nBlock * (nc / n0)) * packedPanel()),
              dense};
    Value own = e.address(rhs->id, rhs->type, offsetOf(rhs, gemm.n, panel * n0, firstTerm));
    if (packRight == Packing::Kernel)
      return {own, dense};
    Value isWhole = e.value(isEdge ? pool.truth(false) : isWholeColumn(panel));
    return {
        b.createOrFold<arith::SelectOp>(isWhole, own, e.address(rhsScratch, rhs->type, 0)),
        b.createOrFold<arith::SelectOp>(isWhole, e.index(*rhs->offset().stride(gemm.k.id)), dense)};
  }

  Expr isWholeColumn(const Index &panel) { return pool.within(panel * n0 + n0 - 1, gemm.n.extent); }

  /// Where a row has the run that starts at term `k`. Padding is read from a row of zeros.
  Value rowAddress(const Index &row, const Index &k) {
    Value address = e.address(lhs->id, lhs->type, offsetOf(lhs, gemm.m, row, k));
    if (lhs->guard()->isTrue())
      return address;
    Expr guard =
        Rewriter(pool).set(gemm.batch, batch).set(gemm.m, row).set(gemm.k, k)(lhs->guard());
    return b.createOrFold<arith::SelectOp>(e.value(guard), address, e.address(zeros, lhs->type, 0));
  }

  Value tableEntry(const Index &segment, int64_t row) {
    return e.address(table, b.getI64Type(), segment * m0 + row);
  }

  /// Sets `rowPointers`, or fills the table if a block has several runs, and `lhsStep`.
  void findRows(const Panel &panel) {
    rowPointers.clear();
    if (packLeft == Packing::Task)
      return packRows(panel);
    lhsStep = run ? k0 : offsetOf(lhs, gemm.m, 0, k0) - offsetOf(lhs, gemm.m, 0, 0);
    // Rows past the end repeat the last one.
    Shape rows;
    for (int64_t i = 0; i < panel.rows; ++i)
      rows.push_back(panel.isWhole->isTrue()
                         ? panel.first + i
                         : e.variable(gemm.m.extent, smaller(panel.first + i, gemm.m.extent - 1)));
    if (segmentsPerBlock == 1) {
      rowPointers = llvm::map_to_vector(rows, [&](auto &r) { return rowAddress(r, firstTerm); });
      return;
    }
    e.loop(segments, [&](const Index &segment) {
      for (auto [i, row] : llvm::enumerate(rows))
        LLVM::StoreOp::create(b, rowAddress(row, firstTerm + segment * run),
                              tableEntry(segment, i));
    });
  }

  void packRows(const Panel &panel) {
    Exprs loads = loadsOf(lhs);
    bool byStep = !loads.empty() && isContiguous(largestLoad(loads, {gemm.m, gemm.k}), gemm.m) &&
                  !tile.flushesDenormals();
    Loop row{1, panel.rows}, step{0, steps}, term{2, k0}, all{2, steps * k0};
    Index k = step.index() * k0;
    if (byStep)
      pack(lhs, gemm.m, {step, row, term}, panel.first + row.index(), k + term.index(), lhsScratch,
           k * m0 + row.index() * k0 + term.index());
    else
      e.loop(panel.rows, [&](const Index &i) {
        pack(lhs, gemm.m, {all}, panel.first + i, all.index(), lhsScratch,
             i * packedRow() + all.index());
      });
    lhsStep = byStep ? m0 * k0 : k0;
    for (int64_t i = 0; i < panel.rows; ++i)
      rowPointers.push_back(e.address(lhsScratch, lhs->type, i * (byStep ? k0 : packedRow())));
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

  /// The right operand's vectors at a step, computed from whatever it is made of.
  Values decodeColumns(const Index &column, int64_t vectors, const Index &k, bool mayEnd) {
    Values row;
    for (int64_t j = 0; j < vectors; ++j) {
      Rewriter at(pool);
      Index n = column * n0 + j * lanes + Evaluator::lanes(lanes);
      if (mayEnd)
        at.setGuarded(gemm.n, n);
      else
        at.set(gemm.n, n);
      row.push_back(e.value(at.set(gemm.batch, batch).set(gemm.k, k)(rhs), lanes));
    }
    return row;
  }

  Values multiply(const Panel &panel, const Index &column, int64_t vectors) {
    bool isEdge = vectors * lanes < n0;
    Values initial(panel.rows * vectors, e.value(pool.zero(gemm.accumulator->type), lanes));
    return e.loop(segments, initial, [&](const Index &segment, ValueRange sums) {
      RegisterTile::Rows rows{rowPointers, lhsStep};
      for (int64_t i = 0; segmentsPerBlock > 1 && i < panel.rows; ++i)
        rows.pointers.push_back(
            LLVM::LoadOp::create(b, emission.scratch.getType(), tableEntry(segment, i)));
      if (packRight == Packing::Registers) {
        auto decode = [&](bool mayEnd) {
          return tile.multiply(sums, rows, steps, [&](const Index &step) {
            return decodeColumns(column, vectors, firstTerm + segment * run + step, mayEnd);
          });
        };
        return e.branch(
            e.value(isWholeColumn(column)), sums.getTypes(), [&] { return decode(false); },
            [&] { return decode(true); });
      }
      Values right = rightPanel(column, isEdge);
      Value skipped = b.createOrFold<arith::MulIOp>(e.index(segment * steps), right[1]);
      Value start = LLVM::GEPOp::create(b, right[0].getType(), rhs->type, right[0], skipped);
      RegisterTile::Ahead ahead = lookahead(panel.first, panel.first + panel.rows, column, segment,
                                            tile.prefetches(), emission.scratch);
      return tile.multiply(sums, rows, steps, start, right[1], ahead, isOrdinary);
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
    Values sums = multiply(panel, column, vectors);
    unsigned alignment = storageBits(gemm.accumulator->type) / 8;
    sums = e.branch(
        e.value(isFirstBlock), ValueRange(sums).getTypes(), [&] { return sums; },
        [&] {
          Values totals;
          for (auto [i, sum] : llvm::enumerate(sums))
            totals.push_back(e.combine(
                Combiner::Add, LLVM::LoadOp::create(b, sum.getType(), place(i), alignment), sum));
          return totals;
        });

    auto keep = [&](size_t i) { LLVM::StoreOp::create(b, sums[i], place(i), alignment); };
    auto keepAll = [&] { llvm::for_each(llvm::seq(sums.size()), keep); };
    if (plan.epilogue != Epilogue::Tile)
      return keepAll();
    bool isEdge = vectors * lanes < n0;
    Expr stores = pool.both(pool.both(isLastBlock, panel.isWhole),
                            isEdge ? pool.truth(true) : isWholeColumn(column));
    auto storeAll = [&] {
      for (size_t i = 0; i < sums.size(); ++i) {
        if (isEdge && !(columnOf(i) + lanes - 1).isBelow(gemm.n.extent)) {
          keep(i);
          continue;
        }
        Rewriter at(pool);
        at.set(gemm.batch, batch).set(gemm.m, rowOf(i));
        at.set(gemm.n, columnOf(i) + Evaluator::lanes(lanes));
        e.store(at.replace(gemm.accumulator, e.placeholder(sums[i]))(kernel.stores));
      }
    };
    e.branch(e.value(stores), storeAll, keepAll);
  }

  /// The kernel's own stores, with the sum read from `results`.
  Exprs unpacking(const Index &offset) {
    Expr sum = pool.load(results, gemm.accumulator->type, {mc * nc}, {offset});
    return Rewriter(pool).replace(gemm.accumulator, sum)(kernel.stores);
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
  Emission &emission;
  int64_t lanes;
  RegisterTile tile;
  int64_t shortPanels = plan.shortPanels, lastVectors = plan.lastVectors;
  Index rowPanels = gemm.m.extent.ceilDiv(m0);
  BufferId results = 0, totals = 0, lhsScratch = 0, rhsScratch = 0, table = 0, zeros = 0;

  // The current panel of rows.
  Values rowPointers;
  Index lhsStep;
  Value rightIsOrdinary, isOrdinary;
};

} // namespace

void emitMmt4d(const Kernel &kernel, const Mmt4dPlan &plan, Emission &emission) {
  Mmt4dEmitter(kernel, plan, emission).emit();
}

} // namespace tw::cpu
