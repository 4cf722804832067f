#include "compiler/gpu/nvidia/hopper/HopperEpilogue.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu::nvidia {

Index firstRowOfGroup(const Index &warp, const WgmmaPlan &plan, const Wgmma &wgmma) {
  return warp.floorDiv(wgmma.warps) * (plan.tileM / consumerGroups);
}

HopperEpilogue::HopperEpilogue(HopperWriter &writer, const Kernel &kernel, const WgmmaPlan &plan,
                               const Wgmma &wgmma, int64_t keptBytes)
    : writer(writer), kernel(kernel), plan(plan), wgmma(wgmma), fragment(wgmma.fragment),
      gemm(gemmOf(kernel)), columns(plan.tileN / gemm.productCount()) {
  Emission &emission = writer.emission;
  Expr store = kernel.stores[0];
  int64_t bytes = storageBits(store->type) / 8;
  pieceColumns = std::gcd(columns, lineBytes / bytes);
  if (kernel.stores.size() > 1 || pieceColumns < fragment.n)
    return;
  access = tmaAccessOf(writer.pool, store, {gemm.m, fragment.m, plan.tileM * plan.cluster},
                       {gemm.n, pieceColumns, columns});
  if (!access)
    return;
  map = addTensorMap(emission, *access);

  int64_t warps = consumerGroups * wgmma.warps;
  int64_t piecesOfWarp = plan.tileM / (warps * fragment.m) * columns / pieceColumns;
  int64_t slotBytes = warps * fragment.m * pieceColumns * bytes;
  int64_t room = emission.chip.sharedBytes - emission.info.sharedBytes - keptBytes;
  // Every tile must start with the first slot.
  slots = piecesOfWarp;
  while (piecesOfWarp % slots != 0 || slots * slotBytes > room)
    --slots;
  buffer = emission.shared(slots * slotBytes);
}

void HopperEpilogue::write(const TilePosition &tile, const Consumer &consumer,
                           ValueRange accumulators) {
  Evaluator &e = writer.e;
  int64_t items = fragment.items(), fragmentsInRow = columns / fragment.n;
  Index firstOfWarp = tile.m + firstRowOfGroup(consumer.warp, plan, wgmma) +
                      fragment.accumulator.indexAt({.wave = consumer.warp}).row;
  auto firstRow = [&](int64_t number) {
    return firstOfWarp + number / fragmentsInRow * wgmma.atom.m;
  };
  auto firstColumn = [&](int64_t number) { return tile.n + number % fragmentsInRow * fragment.n; };

  Position own =
      fragment.accumulator.indexAt({.item = Evaluator::lanes(items), .lane = consumer.lane});
  Values results;
  int64_t products = gemm.productCount();
  for (int64_t number = 0; number < std::ssize(accumulators) / items / products; ++number) {
    Rewriter at(writer.pool);
    at.set(gemm.batch, tile.batch).setGuarded(gemm.m, firstRow(number) + own.row);
    at.setGuarded(gemm.n, firstColumn(number) + own.column);
    int64_t row = number / fragmentsInRow, column = number % fragmentsInRow;
    for (auto [which, product] : llvm::enumerate(gemm.products())) {
      int64_t held = (row * products + int64_t(which)) * fragmentsInRow + column;
      at.replace(product.accumulator,
                 e.placeholder(e.concatenate(accumulators.slice(held * items, items))));
    }
    Exprs stores = at(kernel.stores);
    if (access)
      results.push_back(e.value(stores[0]->stored(), items));
    else
      e.store(stores);
  }

  int64_t fragmentsInPiece = pieceColumns / fragment.n;
  for (int64_t first = 0; first < std::ssize(results); first += fragmentsInPiece) {
    Rewriter position(writer.pool);
    position.set(gemm.batch, tile.batch).set(gemm.m, firstRow(first));
    position.set(gemm.n, firstColumn(first));
    sendPiece(ArrayRef(results).slice(first, fragmentsInPiece), consumer,
              first / fragmentsInPiece % slots, position);
  }
}

void HopperEpilogue::sendPiece(ValueRange fragments, const Consumer &consumer, int64_t slot,
                               const Rewriter &position) {
  Evaluator &e = writer.e;
  ImplicitLocOpBuilder &b = writer.b;
  Pool &pool = writer.pool;
  Type byte = b.getI8Type();
  auto asWord = [&](const Index &index) {
    return pool.resize(pool.indexOf(index), b.getI32Type());
  };
  int64_t rowBytes = access->map.swizzleBytes, bytes = access->map.elementBytes;
  int64_t neighbours = fragment.accumulator.runLength(Dim::Item, Dim::Column);
  StageLayout layout(fragment.m, rowBytes / chunkBytes, {});
  Index start = (consumer.warp * slots + slot) * fragment.m * rowBytes;

  writer.run("cp.async.bulk.wait_group.read " + Twine(slots - 1) + "; bar.warp.sync -1;");
  for (auto [number, values] : llvm::enumerate(fragments))
    for (int64_t item = 0; item < fragment.items(); item += neighbours) {
      Position own = fragment.accumulator.indexAt({.item = item, .lane = consumer.lane});
      Index inRow = (own.column + int64_t(number) * fragment.n) * bytes;
      // A swizzle is linear, so the place of a row's first chunk is what moves all the others.
      Index firstPlace = layout.swizzled(own.row, 0) * chunkBytes;
      Value swizzled = e.value(pool.combine(Combiner::Xor, asWord(inRow), asWord(firstPlace)));
      Value row = e.address(buffer, byte, start + own.row * rowBytes);
      Value stored = e.slice(values, item, neighbours);
      LLVM::StoreOp::create(b, stored, LLVM::GEPOp::create(b, row.getType(), byte, row, swizzled),
                            neighbours * bytes);
    }
  writer.run("fence.proxy.async.shared::cta; bar.warp.sync -1;");
  Value leads = writer.isBelow(consumer.lane, 1);
  writer.storeTile(*access, map, position, leads, writer.addressOf(buffer, start));
}

void HopperEpilogue::finish() {
  if (access)
    writer.run("cp.async.bulk.wait_group 0;");
}

} // namespace tw::gpu::nvidia
