#include "compiler/gpu/matmul/TiledMatmul.h"

#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

std::optional<BlockScaled> blockScaledOf(const Gemm &gemm, const MatmulPlan &plan, Pool &pool,
                                         const Chip &chip) {
  if (!plan.scalesSums)
    return std::nullopt;
  auto found = BlockScaled::match(pool, chip, gemm.lhs, gemm.rhs, gemm.k, plan.operandBits);
  if (!found || (!plan.interleaves && plan.tileK * plan.operandBits > lineChunks * chunkBytes * 8))
    throw Error("", "the plan has scales_sums, and its operands have no scales for whole steps");
  return found;
}

Gemm withoutScales(Gemm gemm, const std::optional<BlockScaled> &apart) {
  if (apart)
    std::tie(gemm.lhs, gemm.rhs) = std::pair(apart->lhs, apart->rhs);
  return gemm;
}

std::optional<QuantisedMma> quantisedOf(const Gemm &gemm, const MatmulPlan &plan, Pool &pool,
                                        const Chip &chip) {
  if (plan.operandBits > 8 || !isa<FloatType>(gemm.accumulator->type))
    return std::nullopt;
  std::optional<QuantisedMma> found = QuantisedMma::match(pool, chip, gemm.lhs, gemm.rhs, gemm.k);
  if (!found || !plan.mmaM || !found->atom(chip, plan.mmaM))
    throw Error("", llvm::formatv("the plan has operand_bits={0}, and {1} has no such instruction "
                                  "for its operands",
                                  plan.operandBits, chip.name));
  return found;
}

/// With a 16 x 16 MFMA, lane 0 holds columns 0-3 of one fragment and 16-19 of the next. If the
/// stage's rows 16-19 hold columns 4-7, it has eight neighbours.
StageShape inPlannedOrder(StageShape stages, bool isLhs, const Fragment &fragment,
                          const MatmulPlan &plan) {
  stages.stages += isLhs ? plan.extraLhsStages : plan.extraRhsStages;
  if (!isLhs && plan.pairsFragments)
    stages.sideOrder = (fragment.accumulator * Layout::run(Dim::Item, Dim::Column, 2))
                           .inverse()
                           .then(pairedLayout(fragment));
  return stages;
}

TiledMatmul::Operand operandOf(const Gemm &gemm, const QuantisedMma::Operand &given, bool isLhs,
                               const Fragment &fragment, const MatmulPlan &plan, const Chip &chip) {
  ByteChunks chunks(isLhs ? fragment.lhs : fragment.rhs, given.bits());
  FragmentRead read(chip, fragment, chunks.first, /*liesAlongSide=*/false);
  int64_t size = isLhs ? plan.tile.m : plan.tile.n, rowBytes = plan.tileK * given.bits() / 8;
  return {.value = given.bytes,
          .side = isLhs ? gemm.m : gemm.n,
          .k = given.k[0],
          .read = read,
          .stages = inPlannedOrder(read.stages(size, rowBytes, plan.stages), isLhs, fragment, plan),
          .chunkDistances = chunks.distances,
          .scale = given.scale,
          .isRecoded = given.isRecoded};
}

const MmaAtom *atomOf(const MatmulPlan &plan, const Chip &chip, Type element) {
  if (plan.isTf32)
    element = FloatTF32Type::get(element.getContext());
  return plan.mmaM ? &chip.plannedMma(element, *plan.mmaM) : nullptr;
}

TiledMatmul::Operand operandOf(const Gemm &gemm, Expr factor, bool isLhs, const Fragment &fragment,
                               const MatmulPlan &plan, Pool &pool, const Chip &chip) {
  Expr value = narrowedTo(pool, factor, plan.operandBits);
  const Loop &side = isLhs ? gemm.m : gemm.n;
  bool liesAlongSide = !readsAlong(value, gemm, gemm.k) && readsAlong(value, gemm, side);
  FragmentRead read(chip, fragment, isLhs ? fragment.lhs : fragment.rhs, liesAlongSide);
  int64_t size = isLhs ? plan.tile.m : plan.tile.n / gemm.productCount();
  return {value, side, gemm.k, read,
          inPlannedOrder(read.stages(size, plan.tileK, plan.stages), isLhs, fragment, plan)};
}

} // namespace

Fragment matmulFragment(const Chip &chip, const MmaAtom *atom, Type element) {
  return atom ? Fragment::of(*atom)
              : Fragment::ofOuterProducts(chip.waveSize, storageBits(element));
}

Layout pairedLayout(const Fragment &fragment) {
  return Layout::run(Dim::Item, Dim::Column, 2) * fragment.accumulator;
}

TiledMatmul::TiledMatmul(const Kernel &kernel, const MatmulPlan &plan, Pool &pool, const Chip &chip)
    : blockScaled(blockScaledOf(gemmOf(kernel), plan, pool, chip)),
      gemm(withoutScales(gemmOf(kernel), blockScaled)),
      quantised(quantisedOf(gemm, plan, pool, chip)),
      element(quantised ? pool.intType(8) : narrowedTo(pool, gemm.lhs, plan.operandBits)->type),
      fragment(matmulFragment(
          chip, quantised ? quantised->atom(chip, plan.mmaM) : atomOf(plan, chip, element),
          element)),
      columns(std::max<int64_t>(plan.tile.n / gemm.productCount(), 1)),
      lhs(quantised ? operandOf(gemm, quantised->lhs, true, fragment, plan, chip)
                    : operandOf(gemm, gemm.lhs, true, fragment, plan, pool, chip)),
      rights(llvm::map_to_vector<1>(
          gemm.products(),
          [&](const Product &product) {
            if (quantised)
              return operandOf(gemm, quantised->rhs, false, fragment, plan, chip);
            return operandOf(gemm, product.rhs, false, fragment, plan, pool, chip);
          })),
      tiles{gemm.batch.extent, gemm.m.extent.ceilDiv(plan.tile.m), gemm.n.extent.ceilDiv(columns)},
      threads(plan.tile.wavesM * plan.tile.wavesN * chip.waveSize) {
  auto isWhole = [](int64_t size, int64_t part) {
    return part > 0 && size > 0 && size % part == 0;
  };
  if (!isWhole(plan.tile.m, plan.tile.wavesM * fragment.m) ||
      !isWhole(plan.tile.n, gemm.productCount() * plan.tile.wavesN * fragment.n *
                                (plan.pairsFragments ? 2 : 1)) ||
      !isWhole(plan.tileK, fragment.k))
    throw Error("", llvm::formatv("the plan's tile does not give each wave whole fragments of "
                                  "{0} x {1} x {2}",
                                  fragment.m, fragment.n, fragment.k));
}

} // namespace tw::gpu
