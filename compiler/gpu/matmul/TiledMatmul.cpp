#include "compiler/gpu/matmul/TiledMatmul.h"

#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

const MmaAtom *atomOf(const MatmulPlan &plan, const Chip &chip, Type element) {
  return plan.mmaM ? &chip.plannedMma(element, *plan.mmaM) : nullptr;
}

TiledMatmul::Operand operandOf(const Gemm &gemm, Expr factor, bool isLhs, const Fragment &fragment,
                               const MatmulPlan &plan, Pool &pool, const Chip &chip) {
  Expr value = narrowedTo(pool, factor, plan.operandBits);
  const Loop &side = isLhs ? gemm.m : gemm.n;
  bool liesAlongSide = !readsAlong(value, gemm, gemm.k) && readsAlong(value, gemm, side);
  FragmentRead read(chip, fragment, isLhs ? fragment.lhs : fragment.rhs, liesAlongSide);
  int64_t size = isLhs ? plan.tile.m : plan.tile.n / gemm.productCount();
  return {value, side, read, read.stages(size, plan.tileK, plan.stages)};
}

} // namespace

Fragment matmulFragment(const Chip &chip, const MmaAtom *atom, Type element) {
  return atom ? Fragment::of(*atom)
              : Fragment::ofOuterProducts(chip.waveSize, storageBits(element));
}

TiledMatmul::TiledMatmul(const Kernel &kernel, const MatmulPlan &plan, Pool &pool, const Chip &chip)
    : gemm(gemmOf(kernel)), element(narrowedTo(pool, gemm.lhs, plan.operandBits)->type),
      fragment(matmulFragment(chip, atomOf(plan, chip, element), element)),
      columns(std::max<int64_t>(plan.tile.n / gemm.productCount(), 1)),
      lhs(operandOf(gemm, gemm.lhs, true, fragment, plan, pool, chip)),
      rights(llvm::map_to_vector<1>(gemm.products(),
                                    [&](const Product &product) {
                                      return operandOf(gemm, product.rhs, false, fragment, plan,
                                                       pool, chip);
                                    })),
      tiles{gemm.batch.extent, gemm.m.extent.ceilDiv(plan.tile.m), gemm.n.extent.ceilDiv(columns)},
      threads(plan.tile.wavesM * plan.tile.wavesN * chip.waveSize) {
  auto isWhole = [](int64_t size, int64_t part) {
    return part > 0 && size > 0 && size % part == 0;
  };
  if (!isWhole(plan.tile.m, plan.tile.wavesM * fragment.m) ||
      !isWhole(plan.tile.n, gemm.productCount() * plan.tile.wavesN * fragment.n) ||
      !isWhole(plan.tileK, fragment.k))
    throw Error("", llvm::formatv("the plan's tile does not give each wave whole fragments of "
                                  "{0} x {1} x {2}",
                                  fragment.m, fragment.n, fragment.k));
}

} // namespace tw::gpu
