#include "compiler/gpu/matmul/SumScales.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {

SumScales::SumScales(Emission &emission, OperandTile tile, const StageShape &shape)
    : e(emission.e), tile(std::move(tile)), shape(shape),
      buffer(emission.shared(shape.stages * shape.side * int64_t(sizeof(float)))) {
  for (int64_t done = 0; done < shape.side; done += emission.info.workgroupSize)
    rows.push_back(emission.thread + done);
}

Values SumScales::fetch(const Index &step) {
  const Gemm &gemm = tile.gemm;
  return llvm::map_to_vector(rows, [&](const Index &row) {
    Rewriter at(e.pool);
    at.set(gemm.batch, tile.batch).setGuarded(tile.side, tile.first + row);
    at.setGuarded(gemm.k, step * shape.k);
    at.guard(setOf({tile.side, gemm.k}), e.pool.within(row, shape.side));
    return e.value(at(tile.value));
  });
}

void SumScales::deposit(ValueRange fetched, const Index &stage) {
  for (auto [row, scale] : llvm::zip_equal(rows, fetched))
    e.store(e.pool.store(buffer, e.placeholder(scale), {shape.stages, shape.side}, {stage, row},
                         e.pool.within(row, shape.side)));
}

Value SumScales::read(const Index &stage, const Index &first, const Index &own) {
  // A fragment's first row exists whenever any of its rows does.
  auto at = [&](const Index &row) {
    return Rewriter(e.pool).set(tile.side, tile.first + row)(tile.value);
  };
  bool isShared = at(first + own) == at(first);
  Type f32 = tile.value->type;
  auto load = [&](const Index &row) -> Value {
    Value address = e.address(buffer, f32, stage * shape.side + row);
    return LLVM::LoadOp::create(e.b, f32, address, sizeof(float));
  };
  if (isShared || !own.uses(laneLoop))
    return load(isShared ? first : first + own);
  Values scales;
  for (int64_t item = 0; item < e.pool.indexOf(own)->width; ++item)
    scales.push_back(load(first + own.substitute(laneLoop, item)));
  return e.concatenate(scales);
}

} // namespace tw::gpu
