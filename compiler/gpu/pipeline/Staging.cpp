#include "compiler/gpu/pipeline/Staging.h"

#include "compiler/codegen/Evaluator.h"

using namespace mlir;
using namespace tw::kernel;
using tw::codegen::Evaluator;

namespace tw::gpu {
namespace {

/// Stand-ins for a kernel's variables, in questions about all their values.
constexpr LoopId anyStep = LoopId::probe(3), anyThread = LoopId::probe(2);

constexpr int64_t bankBytes = 4;

bool isOneChunk(Expr load) {
  return load->kind == Node::Load && load->data().empty() && !load->guard()->varies[laneLoop] &&
         load->offset().stride(laneLoop) == Index(1) &&
         load->offset().substitute(laneLoop, 0).alignment() % load->width == 0;
}

/// 0 2 1 3, 4 6 5 7 and so on.
Index withLowBitsExchanged(const Index &number) {
  Layout exchange = Layout::ofBits(Dim::Row, {{.row = 2}, {.row = 1}});
  return number - number.mod(4) + exchange.indexAt({.row = number}).row;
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

bool isMadeOfChunks(Pool &pool, Expr value, const Loop &loop) {
  int64_t elements = chunkElements(storageBits(value->type));
  std::optional<Index> chunks = loop.extent.exactDiv(elements);
  if (!chunks)
    return false;
  Index start = Index::loop(anyStep, *chunks) * elements;
  return isOneChunk(Rewriter(pool).set(loop, start + Evaluator::lanes(elements))(value));
}

Staging::Staging(Pool &pool, const Chip &chip, OperandTile operand, const StageShape &shape,
                 int64_t threads)
    : tile(std::move(operand)), shape(shape), threads(threads),
      chunkElements(gpu::chunkElements(storageBits(tile.value->type))),
      rows(shape.isKMajor ? shape.side : shape.k),
      chunks((shape.isKMajor ? shape.k : shape.side) / chunkElements), blockRows(rowsInBlock()),
      swappedRuns(swappedRunsOn(chip)), layout(rows, chunks,
                                               {shape.spreadRows, shape.inPanels, swappedRuns,
                                                shape.phaseRowBits, shape.phaseChunks}),
      pool(pool) {}

int64_t Staging::rowsInBlock() const {
  const Loop &along = shape.isKMajor ? tile.gemm.k : tile.side;
  const Loop &across = shape.isKMajor ? tile.side : tile.gemm.k;
  if (readsAlong(tile.value, tile.gemm, along) || !readsAlong(tile.value, tile.gemm, across))
    return 1;
  int64_t chunksPerThread = llvm::bit_floor(uint64_t(rows * chunks / threads));
  return std::clamp<int64_t>(chunksPerThread, 1, std::min(chunkElements, rows));
}

/// Where the banks are two rows wide, two blocks are written together, and one must take an even
/// row and one an odd row. Rows that are read together differ by 9, so the runs may not be of 8.
int64_t Staging::swappedRunsOn(const Chip &chip) const {
  bool twoRowsWide =
      chunks == lineChunks && chip.sharedBanks * bankBytes == 2 * chunks * chunkBytes;
  if (blockRows == 1 || !twoRowsWide)
    return 0;
  return blockRows == 8 ? 16 : blockRows;
}

std::vector<Staging::Block> Staging::blocksOf(const Index &thread) const {
  int64_t rowGroups = rows / blockRows, count = rowGroups * chunks;
  // Neighbours write neighbouring chunks. When they transpose, they do so only until the banks are
  // covered, and then go on along the memory that they read.
  int64_t panelChunks = blockRows > 1 || shape.inPanels ? std::min(chunks, lineChunks) : chunks;
  std::vector<Block> blocks;
  for (int64_t done = 0; done < count; done += threads) {
    Index number = thread + done;
    Shape at{0, number.floorDiv(chunks), number.mod(chunks)};
    if (blockRows > 1 || shape.inPanels)
      at = delinearize(number, {chunks / panelChunks, rowGroups, panelChunks});
    const Index &panel = at[0], &inPanel = at[2];
    // Blocks that are written together must lie in different runs.
    bool skips = swappedRuns > blockRows && rowGroups % 4 == 0;
    Index rowGroup = skips ? withLowBitsExchanged(at[1]) : at[1];
    blocks.push_back(
        {rowGroup * blockRows, panel * panelChunks + inPanel, pool.within(number, count)});
  }
  return blocks;
}

Expr Staging::source(const Block &block, const Index &step) const {
  const Gemm &gemm = tile.gemm;
  Shape lane = delinearize(Evaluator::lanes(blockRows * chunkElements), {blockRows, chunkElements});
  Index row = block.row + lane[0], column = block.chunk * chunkElements + lane[1];
  Index k = step * shape.k + (shape.isKMajor ? column : row);
  Rewriter rewriter(pool);
  rewriter.set(gemm.batch, tile.batch);
  rewriter.setGuarded(tile.side, tile.first + (shape.isKMajor ? row : column));
  rewriter.setGuarded(gemm.k, k).guard(setOf({tile.side, gemm.k}), block.exists);
  // Rows past the edge are never stored, so only the end of K has to be zeros.
  Expr withinK = pool.within(k, gemm.k.extent);
  return pool.select(withinK, rewriter(tile.value), pool.zero(tile.value->type));
}

bool Staging::suits(const CopyAtom &copy, bool narrowIndices) const {
  const Index &extent = tile.gemm.k.extent;
  if (blockRows > 1 || tile.value->kind != Node::Load ||
      (copy.addressing == CopyAtom::Addressing::Buffer && !narrowIndices))
    return false;
  if (!copy.fillsZeros && !(tile.value->guard()->isTrue() && extent.exactDiv(shape.k)))
    return false;
  Index step = Index::loop(anyStep, extent.ceilDiv(shape.k));
  return llvm::all_of(blocksOf(Index::loop(anyThread, threads)), [&](const Block &block) {
    Expr load = source(block, step);
    // A block that lies wholly past an edge has no load left.
    return (load->isZero() || isOneChunk(load)) && (copy.fillsZeros || block.exists->isTrue());
  });
}

} // namespace tw::gpu
