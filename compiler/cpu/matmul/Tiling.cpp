#include "compiler/cpu/matmul/Tiling.h"

using namespace tw::kernel;

namespace tw::cpu {

double blocks(const Loop &loop, int64_t size) { return std::ceil(estimate(loop) / double(size)); }

Tiling tilingOf(Tile tile, int64_t m0, const Gemm &gemm, int64_t vectorBytes) {
  int64_t lanes = vectorBytes * 8 / storageBits(gemm.accumulator->type);
  // Two multiply-adds and two loads issue in a cycle, and an accumulator waits at least four for
  // its last term, and a vector of the right operand takes two to come from the second cache.
  auto step = [](int64_t rows, int64_t vectors) {
    auto loads = double(rows + vectors);
    return std::max({double(rows * vectors) / 2, loads / 2, 4.5, double(2 * vectors)}) + loads / 16;
  };
  // An unknown size is as likely to end early in a tile as late.
  auto count = [](const Loop &loop, int64_t size) {
    return loop.extent.isConstant() ? blocks(loop, size) : estimate(loop) / double(size) + 0.5;
  };
  // A second shape of tile is more code, so it must save more than this share.
  constexpr double worthwhile = 0.01;
  Tiling tiling{tile, m0};
  double panels = count(gemm.m, m0), columns = count(gemm.n, tile.vectors * lanes);
  if (std::optional<int64_t> m = gemm.m.extent.constant()) {
    int64_t even = llvm::divideCeil(*m, int64_t(panels)), spare = int64_t(panels) * even - *m;
    tiling.m0 = even;
    tiling.shortPanels = double(spare) > worthwhile * double(*m) ? spare : 0;
  }
  if (std::optional<int64_t> n = gemm.n.extent.constant()) {
    int64_t vectors = llvm::divideCeil(*n, lanes), last = vectors % tile.vectors;
    tiling.lastVectors = double(tile.vectors - last) > worthwhile * double(vectors) ? last : 0;
  }
  auto row = [&](int64_t rows) {
    return (columns - 1) * step(rows, tile.vectors) +
           step(rows, tiling.lastVectors ? tiling.lastVectors : tile.vectors);
  };
  auto shorter = double(tiling.shortPanels);
  tiling.cycles = (panels - shorter) * row(tiling.m0) + shorter * row(tiling.m0 - 1);
  // Sizes that are not known are most often multiples of a power of two.
  tiling.cycles *=
      gemm.n.extent.isConstant() || llvm::has_single_bit(uint64_t(tile.vectors)) ? 1 : 1.05;
  // Fewer shapes make less code. An odd number of vectors splits cache lines.
  tiling.cycles *= 1 + worthwhile * (bool(shorter) + bool(tiling.lastVectors));
  int64_t rowBytes = tile.vectors * vectorBytes;
  tiling.cycles *= rowBytes > cacheLineBytes && rowBytes % cacheLineBytes != 0 ? 1.1 : 1;
  return tiling;
}

} // namespace tw::cpu
