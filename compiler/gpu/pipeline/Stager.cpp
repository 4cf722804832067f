#include "compiler/gpu/matmul/Matmul.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Chunks that together span every bank once.
constexpr int64_t bankChunks = 8;

bool isOneChunk(Expr load) {
  return load->kind == Node::Load && load->data().empty() && !load->guard()->varies[laneLoop] &&
         load->offset().stride(laneLoop) == Index(1) &&
         load->offset().substitute(laneLoop, 0).alignment() % load->width == 0;
}

} // namespace

bool readsAlong(Expr value, const Gemm &gemm, const Loop &loop) {
  Exprs loads = loadsOf(value);
  if (loads.empty())
    return false;
  Index offset = largestLoad(loads, {gemm.m, gemm.n, gemm.k})->offset();
  for (const Loop &other : {gemm.batch, gemm.m, gemm.n, gemm.k})
    if (other != loop)
      offset = offset.substitute(other.id, 0);
  // Divisions by run-time sizes do not fold at a constant position, so look for the loop's own
  // term.
  return llvm::any_of(offset.terms(),
                      [&](const Term &term) { return Index::of(term) == loop.index(); });
}

bool isCopyable(Pool &pool, Expr value, const Loop &loop) {
  int64_t elements = chunkBytes * 8 / storageBits(value->type);
  std::optional<Index> chunks = loop.extent.exactDiv(elements);
  if (!chunks)
    return false;
  Index start = Index::loop(LoopId::probe(3), *chunks) * elements;
  return isOneChunk(Rewriter(pool).set(loop, start + Evaluator::lanes(elements))(value));
}

Stager::Stager(Emission &emission, const Gemm &gemm, Expr value, Loop side, const Index &batch,
               Index first, Layout layout, bool mayCopy, const std::optional<Crew> &crew)
    : layout(layout), chunkElements(chunkBytes * 8 / storageBits(value->type)),
      stageElements(layout.side * layout.depth),
      buffer(crew ? crew->buffer
                  : emission.shared(layout.stages * stageElements / chunkElements * chunkBytes)),
      emission(emission), e(emission.e), gemm(gemm), value(value), side(std::move(side)),
      batch(batch), first(std::move(first)), thread(crew ? crew->thread : emission.thread),
      threads(crew ? crew->threads : emission.info.workgroupSize),
      rows(layout.rowsAlongSum ? layout.side : layout.depth),
      chunks(stageElements / rows / chunkElements) {
  // Memory that runs across the rows is transposed in registers, a block of rows at a time.
  const Loop &along = layout.rowsAlongSum ? gemm.k : this->side;
  const Loop &across = layout.rowsAlongSum ? this->side : gemm.k;
  if (!readsAlong(value, gemm, along) && readsAlong(value, gemm, across))
    blockRows = std::clamp<int64_t>(llvm::bit_floor(uint64_t(rows * chunks / threads)), 1,
                                    std::min<int64_t>(chunkElements, rows));
  // With 64 banks, two blocks write together, and one must take an even row and one an odd row.
  // Rows that are read together differ by 9, so the runs may not be of 8.
  if (blockRows > 1 && chunks == bankChunks && emission.chip.sharedBanks == 64)
    swappedRuns = blockRows == 8 ? 16 : blockRows;
  divideAmongThreads();
  isCopied = mayCopy && blockRows == 1 && llvm::all_of(blocks, [&](auto &b) { return canCopy(b); });
  if (isCopied && emission.chip.hasBufferAccess)
    wave = emission.wave();
  for (Block &block : blocks) {
    // A copy's destinations are consecutive, so it swizzles the source.
    if (isCopied)
      block.offsets = {place(block.row, block.chunk)};
    for (int64_t i = 0; i < blockRows && !isCopied; ++i)
      block.offsets.push_back(place(block.row + i, swizzled(block.row + i, block.chunk)));
    if (isCopied)
      block.chunk = swizzled(block.row, block.chunk);
  }
}

void Stager::divideAmongThreads() {
  int64_t groups = rows / blockRows, count = groups * chunks;
  // Neighbours write neighbouring chunks. When they transpose, they do so only until the banks are
  // covered, and then go on along the memory that they read.
  int64_t run = blockRows > 1 || layout.inPanels ? std::min(chunks, bankChunks) : chunks;
  for (int64_t done = 0; done < count; done += threads) {
    Index number = thread + done;
    Shape at = blockRows > 1 || layout.inPanels ? delinearize(number, {chunks / run, groups, run})
                                                : Shape{0, number.floorDiv(run), number.mod(run)};
    if (swappedRuns > blockRows && groups % 4 == 0)
      at[1] = at[1].floorDiv(4) * 4 + at[1].mod(2) * 2 + at[1].floorDiv(2).mod(2);
    blocks.push_back({at[1] * blockRows, at[0] * run + at[2], e.pool.within(number, count)});
  }
}

Index Stager::swizzled(const Index &row, const Index &chunk) {
  int64_t period = std::min(chunks, bankChunks);
  Index key = row.floorDiv(bankChunks / period).mod(period), low = chunk.mod(period);
  if (key == 0)
    return chunk;
  auto [entry, isNew] = swizzles.try_emplace({key, low});
  if (isNew)
    entry->second =
        e.variable(period, arith::XOrIOp::create(e.b, e.index(key), e.index(low)), true);
  return chunk - low + entry->second;
}

Index Stager::place(const Index &row, const Index &chunk) const {
  if (swappedRuns)
    return ((row - row.mod(2) + (row + row.floorDiv(swappedRuns)).mod(2)) * chunks + chunk) *
           chunkElements;
  if (!layout.inPanels)
    return (row * chunks + chunk) * chunkElements;
  return ((chunk.floorDiv(bankChunks) * rows + row) * bankChunks + chunk.mod(bankChunks)) *
         chunkElements;
}

Index Stager::offsetOf(const Index &alongSide, const Index &alongSum) {
  const Index &row = layout.rowsAlongSum ? alongSide : alongSum;
  Index chunk = (layout.rowsAlongSum ? alongSum : alongSide).floorDiv(chunkElements);
  return place(row, swizzled(row, chunk));
}

Expr Stager::source(const Block &block, const Index &step) {
  Shape lane = delinearize(Evaluator::lanes(blockRows * chunkElements), {blockRows, chunkElements});
  Index row = block.row + lane[0], column = block.chunk * chunkElements + lane[1];
  Index k = step * layout.depth + (layout.rowsAlongSum ? column : row);
  Rewriter rewriter(e.pool);
  rewriter.set(gemm.batch, batch).setGuarded(side, first + (layout.rowsAlongSum ? row : column));
  rewriter.setGuarded(gemm.k, k).guard(setOf({side, gemm.k}), block.exists);
  // Rows past the edge are never stored, so only the end of the sum has to be zeros.
  Expr inSum = e.pool.within(k, gemm.k.extent);
  return e.pool.select(inSum, rewriter(value), e.pool.zero(value->type));
}

bool Stager::canCopy(const Block &block) {
  // Any step will do, but it must not be a constant.
  Index step = Index::loop(LoopId::probe(3), gemm.k.extent.ceilDiv(layout.depth));
  Expr load = source(block, step);
  // A block that lies wholly past an edge has no load left.
  if (value->kind != Node::Load || !(load->isZero() || isOneChunk(load)))
    return false;
  // It is unconfirmed that AMD's copies write zeros for lanes out of range, so none may be needed.
  return !emission.chip.hasBufferAccess ||
         (e.indexType.isInteger(32) && block.exists->isTrue() && value->guard()->isTrue() &&
          gemm.k.extent.exactDiv(layout.depth));
}

Values Stager::fetch(const Index &step, const Index &stage) {
  Values fetched;
  for (const Block &block : blocks) {
    Expr expr = source(block, step);
    if (!isCopied) {
      fetched.push_back(e.value(expr, blockRows * chunkElements));
      continue;
    }
    Index to = stage * stageElements + block.offsets[0];
    // A block that is known to be padding must still write its zeros, but for one past the sum.
    bool reads = expr->kind == Node::Load;
    if (!reads && e.pool.within(step * layout.depth, gemm.k.extent)->isFalse())
      continue;
    Index from = reads ? expr->offset().substitute(laneLoop, 0) : 0;
    SplitAddress at{};
    if (emission.chip.hasBufferAccess) {
      at = *e.splitAddress(value->id, expr->type, from);
      to = to + (wave * emission.chip.waveSize - thread) * chunkElements;
    } else {
      at.base = e.address(value->id, expr->type, from);
    }
    Value destination = e.address(buffer, expr->type, to),
          guard = e.value(reads ? expr->guard() : e.pool.truth(false));
    e.branch(e.value(block.exists), [&] {
      simt::CopyOp::create(e.b, destination, at.base, at.offset, at.constant, guard);
    });
  }
  return fetched;
}

void Stager::deposit(ValueRange fetched, const Index &stage) {
  for (auto [block, registers] : llvm::zip(blocks, fetched))
    for (auto [i, offset] : llvm::enumerate(block.offsets)) {
      Expr chunk = e.placeholder(e.slice(registers, i * chunkElements, chunkElements));
      Index at = stage * stageElements + offset + Evaluator::lanes(chunkElements);
      e.store(e.pool.store(buffer, chunk, {layout.stages * stageElements}, {at}, block.exists));
    }
}

} // namespace tw::gpu
