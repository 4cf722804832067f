#include "compiler/gpu/pipeline/Stager.h"

#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Whether each lane names only half a chunk, so that a fragment takes two such reads.
bool readsHalves(const CopyAtom &atom) { return atom.source.inputSize(Dim::Item) < chunkBytes; }

} // namespace

FragmentRead::FragmentRead(const Chip &chip, const Fragment &fragment, const Layout &wanted,
                           bool liesAlongSide)
    : atom(&chip.copies.sharedRead), isKMajor(fragment.atom != nullptr),
      bankChunks(chip.sharedBanks * int64_t(sizeof(int32_t)) / chunkBytes) {
  if (fragment.atom) {
    const CopyAtom *transposing = chip.copies.transposing(fragment.atom->a.type.bits);
    isKMajor = !(liesAlongSide && transposing);
    if (!isKMajor)
      atom = transposing;
    else if (chip.copies.matrixRead)
      atom = &*chip.copies.matrixRead;
  }
  addresses = atom->addressesFor(wanted);
}

StageShape FragmentRead::stages(int64_t side, int64_t k, int64_t count) const {
  StageShape shape{side, k, count, isKMajor,
                   isKMajor ? rowsToSpread(*atom, addresses) : lineChunks};
  if (!readsHalves(*atom))
    return shape;
  Layout together = atom->phase.then(addresses);
  shape.spreadRows = bankChunks;
  for (int64_t lane = 1; lane < together.inputSize(Dim::Lane); lane *= 2) {
    Point start = together.at({.lane = lane});
    shape.phaseRowBits |= start.column;
    shape.phaseChunks =
        std::max(shape.phaseChunks, 2 * start.row / chunkElements(atom->transposedBits));
  }
  return shape;
}

Stager::Stager(Emission &emission, const OperandTile &tile, const StageShape &shape,
               const CopyAtom *copy, const std::optional<Producers> &producers)
    : staging(emission.e.pool, emission.chip, tile, shape,
              producers ? producers->threads : emission.info.workgroupSize),
      stageElements(shape.side * shape.k),
      buffer(producers
                 ? producers->buffer
                 : emission.shared(shape.stages * staging.rows * staging.chunks * chunkBytes)),
      emission(emission), e(emission.e), copy(copy),
      thread(producers ? producers->thread : emission.thread) {
  if (copy && staging.blockRows > 1)
    throw InternalError("a tile that must be transposed cannot be copied");
  if (copy && copy->hasOneDestination)
    wave = emission.wave();
  for (const Staging::Block &block : staging.blocksOf(thread)) {
    Move &move = moves.emplace_back(block);
    move.block.row = reordered(block.row);
    if (copy) {
      // A wave's copies write consecutive chunks, so it is their sources that are swizzled.
      move.destinations = {elementOffset(block.row, block.chunk)};
      move.block.chunk = swizzled(block.row, block.chunk);
      continue;
    }
    for (int64_t i = 0; i < staging.blockRows; ++i) {
      Index row = block.row + i;
      move.destinations.push_back(elementOffset(row, swizzled(row, block.chunk)));
    }
  }
}

Index Stager::swizzled(const Index &row, const Index &chunk) {
  auto xorInRegister = [&](const Index &ofRow, const Index &ofChunk, int64_t size) {
    if (ofRow == 0)
      return ofChunk;
    auto [entry, isNew] = xors.try_emplace({ofRow, ofChunk});
    if (isNew) {
      Value bits = arith::XOrIOp::create(e.b, e.index(ofRow), e.index(ofChunk));
      entry->second = e.variable(size, bits, /*perThread=*/true);
    }
    return entry->second;
  };
  return staging.layout.swizzled(row, chunk, xorInRegister);
}

Index Stager::reordered(const Index &row) {
  const Layout &order = staging.shape.sideOrder;
  int64_t period = order.inputSize(Dim::Column);
  if (period == 1)
    return row;
  if (staging.blockRows > 1 || !staging.shape.isKMajor)
    throw Error("", "the plan reorders the rows of an operand that does not lie along K");
  auto [entry, isNew] = reorderedRows.try_emplace(row.mod(period));
  if (isNew)
    entry->second = e.variable(period, order.indexAt({.column = entry->first}).column);
  return row.floorDiv(period) * period + entry->second;
}

Index Stager::elementOffset(const Index &row, const Index &place) const {
  return staging.layout.offsetOf(row, place) * staging.chunkElements;
}

Index Stager::offsetOf(const Index &alongSide, const Index &alongK) {
  bool isKMajor = staging.shape.isKMajor;
  const Index &row = isKMajor ? alongSide : alongK, &column = isKMajor ? alongK : alongSide;
  return elementOffset(row, swizzled(row, column.floorDiv(staging.chunkElements)));
}

Index Stager::offsetOf(const FragmentRead &read, const Index &lane, const Index &alongSide,
                       int64_t alongK) {
  Position own = read.addresses.indexAt({.lane = lane});
  Index chunk = offsetOf(alongSide + own.row, own.column + alongK);
  return readsHalves(*read.atom) ? chunk + own.row.mod(staging.chunkElements) : chunk;
}

Value Stager::read(const CopyAtom &atom, const Index &offset) {
  Type element = staging.tile.value->type, chunk = vectorOf(element, staging.chunkElements);
  Value address = e.address(buffer, element, offset);
  if (readsHalves(atom)) {
    // The other half lies as many rows on as a half has elements, and the swizzle ignores that bit.
    int64_t rows = staging.chunkElements / 2;
    Values halves;
    for (Value start : {address, e.address(buffer, element, offset + rows * staging.shape.side)})
      halves.push_back(simt::LoadMatricesOp::create(e.b, vectorOf(element, rows), start, true));
    return e.concatenate(halves);
  }
  if (atom.kind == CopyAtom::Kind::MatrixLoad)
    return simt::LoadMatricesOp::create(e.b, chunk, address, atom.transposedBits != 0);
  return LLVM::LoadOp::create(e.b, chunk, address, chunkBytes);
}

void Stager::startCopy(const Move &move, const Index &step, const Index &stage) {
  Expr source = staging.source(move.block, step);
  // A block that is known to be padding must still write its zeros.
  bool loads = source->kind == Node::Load;
  BufferId operand = staging.tile.value->id;
  Index from = loads ? source->offset().substitute(laneLoop, 0) : 0;
  SplitAddress at{};
  if (copy->addressing == CopyAtom::Addressing::Buffer)
    at = *e.splitAddress(operand, source->type, from);
  else
    at.base = e.address(operand, source->type, from);

  Index to = stage * stageElements + move.destinations[0];
  if (copy->hasOneDestination) {
    Index lane = thread - wave * emission.chip.waveSize;
    to = to - lane * staging.chunkElements;
  }
  Value destination = e.address(buffer, source->type, to);
  Value guard = e.value(loads ? source->guard() : e.pool.truth(false));
  e.branch(e.value(move.block.exists),
           [&] { simt::CopyOp::create(e.b, destination, at.base, at.offset, at.constant, guard); });
}

Value Stager::fetchBlock(size_t block, const Index &step, const Index &stage) {
  if (copy) {
    startCopy(moves[block], step, stage);
    return {};
  }
  // In the order of memory, since whatever moved the elements would wait for them.
  int64_t width = staging.blockRows * staging.chunkElements;
  Shape at = delinearize(Evaluator::lanes(width), {staging.chunkElements, staging.blockRows});
  Rewriter byColumns(e.pool);
  byColumns.set({laneLoop, width}, at[1] * staging.chunkElements + at[0]);
  return e.value(byColumns(staging.source(moves[block].block, step)), width);
}

Values Stager::fetch(const Index &step, const Index &stage) {
  if (copy && e.pool.within(step * staging.shape.k, staging.tile.gemm.k.extent)->isFalse())
    return {};
  Values fetched;
  for (const Move &move : moves) {
    if (copy)
      startCopy(move, step, stage);
    else
      fetched.push_back(
          e.value(staging.source(move.block, step), staging.blockRows * staging.chunkElements));
  }
  return fetched;
}

void Stager::depositBlock(size_t block, Value fetched, const Index &stage) {
  SmallVector<int64_t> byRows;
  for (int64_t row = 0; row < staging.blockRows; ++row)
    for (int64_t column = 0; column < staging.chunkElements; ++column)
      byRows.push_back(column * staging.blockRows + row);
  writeRows(moves[block], e.b.createOrFold<vector::ShuffleOp>(fetched, fetched, byRows), stage);
}

void Stager::writeRows(const Move &move, Value fetched, const Index &stage) {
  int64_t elements = staging.chunkElements;
  for (auto [row, destination] : llvm::enumerate(move.destinations)) {
    Expr chunk = e.placeholder(e.slice(fetched, row * elements, elements));
    Index at = stage * stageElements + destination + Evaluator::lanes(elements);
    e.store(e.pool.store(buffer, chunk, {staging.shape.stages * stageElements}, {at},
                         move.block.exists));
  }
}

void Stager::deposit(ValueRange fetched, const Index &stage) {
  for (auto [move, registers] : llvm::zip(moves, fetched))
    writeRows(move, registers, stage);
}

} // namespace tw::gpu
