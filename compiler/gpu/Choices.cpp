#include "compiler/gpu/GpuTarget.h"
#include "compiler/gpu/attention/AttentionPlan.h"
#include "compiler/gpu/matmul/MatmulPlan.h"
#include "compiler/gpu/reduce/Rows.h"

using namespace mlir;

namespace tw::gpu {

std::vector<kernel::Choice> GpuTarget::choices() const {
  std::vector<int64_t> sides, otherMmaSides;
  for (int64_t side = 16; side <= 384; side += 16)
    sides.push_back(side);
  for (const MmaAtom &atom : chip.mmaAtoms)
    if (atom.waves() == 1 && atom.m != chip.mmaAtoms.front().m &&
        !llvm::is_contained(otherMmaSides, atom.m))
      otherMmaSides.push_back(atom.m);
  return {{"siblings", {0}},
          {"stencil", {0, 1}},
          {"relayout", {0, 1}},
          {"wgmma", {0, 1}},
          {"interleave", {0, 1}},
          {"mma_m", otherMmaSides},
          {"tile_m", sides},
          {"tile_n", sides},
          // These two only choose among interleaved matmuls, and are not worth a tuner's time.
          {"tile_k", {}},
          {"waves_m", {}},
          {"waves_n", {1, 2, 4, 8}},
          {"cluster", {1, 2, 4}},
          {"stages", {1, 2, 3, 4}},
          {"split", {std::begin(splitCounts), std::end(splitCounts)}},
          {"team", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512}, /*isMinor=*/true},
          {"outputs", {1, 2, 4, 7, 8, 14}},
          // Only for testing grids that are too wide, at sizes that can be run.
          {"grid_x", {}}};
}

SmallVector<const MmaAtom *, 2> GpuTarget::mmaCandidates(Type element) const {
  SmallVector<const MmaAtom *, 2> atoms{chip.mmaFor(element)};
  if (const MmaAtom *wanted = chip.mmaFor(element, forced.mmaM); wanted && wanted != atoms[0])
    atoms.push_back(wanted);
  return atoms;
}

std::optional<int64_t> GpuTarget::impliedByTiles(StringRef choice, bool usesWgmma) {
  if (choice == "wgmma")
    return usesWgmma;
  if (choice == "interleave")
    return 0;
  if (llvm::is_contained<StringRef>({"waves_n", "cluster", "stages", "split"}, choice))
    return 1;
  return std::nullopt;
}

std::optional<int64_t> GpuTarget::impliedValue(const kernel::Plan &plan, StringRef choice) const {
  if (plan.is<MatmulPlan>() || plan.is<AttentionPlan>())
    return impliedByTiles(choice, /*usesWgmma=*/false);
  if (plan.is<RowsPlan>() && choice == "cluster")
    return 1;
  return std::nullopt;
}

} // namespace tw::gpu
