// Tiles are numbered down the columns of a group of rows, so that what runs at once covers a
// squarish block. With groups of two rows:
//
//   0 2 4
//   1 3 5
//   6 7 8
#include "compiler/gpu/matmul/TileOrder.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {

Index inRunsForChiplets(Emission &emission, const Index &workgroup, const Index &count) {
  Evaluator &e = emission.e;
  int64_t chiplets = emission.chip.chiplets;
  if (chiplets == 1 || count.valueOr(chiplets + 1) <= chiplets)
    return workgroup;
  Index chiplet = workgroup.mod(chiplets);
  Value extra = e.b.createOrFold<arith::MinSIOp>(e.index(chiplet), e.index(count.mod(chiplets)));
  Value even = e.index(chiplet * count.floorDiv(chiplets) + workgroup.floorDiv(chiplets));
  return e.variable(count, arith::AddIOp::create(e.b, even, extra));
}

TilePosition placeTile(Emission &emission, const Index &number, const Shape &tiles) {
  Evaluator &e = emission.e;
  ImplicitLocOpBuilder &b = e.b;
  const Index &batches = tiles[0], &tilesM = tiles[1], &tilesN = tiles[2];
  Shape at =
      delinearize(inRunsForChiplets(emission, number, product(tiles)), {batches, tilesM * tilesN});
  Index batch = e.variable(batches, at[0]), inBatch = e.variable(tilesM * tilesN, at[1]);
  if (tilesN == 1)
    return {batch, inBatch, 0};

  int64_t rows = std::min(groupRows, tilesM.valueOr(groupRows));
  Index firstRow = inBatch.floorDiv(tilesN * rows) * rows, inGroup = inBatch - firstRow * tilesN;
  if (tilesM.exactDiv(rows))
    return {batch, e.variable(tilesM, firstRow + inGroup.mod(rows)),
            e.variable(tilesN, inGroup.floorDiv(rows))};
  // The last group is lower than the others.
  Value height = arith::MinSIOp::create(b, e.index(tilesM - firstRow), e.constant(rows));
  Value row = arith::RemUIOp::create(b, e.index(inGroup), height);
  Index m = e.variable(tilesM, arith::AddIOp::create(b, e.index(firstRow), row));
  return {batch, m, e.variable(tilesN, arith::DivUIOp::create(b, e.index(inGroup), height))};
}

} // namespace tw::gpu
