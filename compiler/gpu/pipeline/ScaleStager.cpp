#include "compiler/gpu/pipeline/ScaleStager.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {

ScaleStager::ScaleStager(Emission &emission, OperandTile tile, const StageShape &shape,
                         const MmaScales &scales)
    : e(emission.e), tile(std::move(tile)), shape(shape), scales(scales),
      blocks(shape.k / scales.block), buffer(emission.shared(shape.stages * shape.side * blocks)) {
  for (int64_t done = 0; done < shape.side; done += emission.info.workgroupSize)
    rows.push_back(emission.thread + done);
}

Values ScaleStager::fetch(const Index &step) {
  const Gemm &gemm = tile.gemm;
  Index k = step * shape.k + Evaluator::lanes(blocks) * scales.block;
  return llvm::map_to_vector(rows, [&](const Index &row) {
    Rewriter at(e.pool);
    at.set(gemm.batch, tile.batch).setGuarded(tile.side, tile.first + row).setGuarded(gemm.k, k);
    at.guard(setOf({tile.side, gemm.k}), e.pool.within(row, shape.side));
    // Past the end of K the elements are zeros, but a scale that is NaN would still spoil the sum.
    Expr withinK = e.pool.within(k, gemm.k.extent);
    return e.value(e.pool.select(withinK, at(tile.value), e.pool.zero(tile.value->type)), blocks);
  });
}

void ScaleStager::deposit(ValueRange fetched, const Index &stage) {
  for (auto [row, bytes] : llvm::zip_equal(rows, fetched))
    e.store(e.pool.store(buffer, e.placeholder(bytes), {shape.stages, shape.side, blocks},
                         {stage, row, Evaluator::lanes(blocks)}, e.pool.within(row, shape.side)));
}

Value ScaleStager::read(const Index &stage, const Index &lane, const Index &alongSide,
                        int64_t alongK) {
  Position own = scales.layout.indexAt({.lane = lane});
  Index offset = linearize({stage, alongSide + own.row, own.column + alongK / scales.block},
                           {shape.stages, shape.side, blocks});
  Type byte = tile.value->type;
  return LLVM::LoadOp::create(e.b, byte, e.address(buffer, byte, offset), 1);
}

} // namespace tw::gpu
