// What `--plan` may force in the GPU planners, and the values that sweeps and tuners try.
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/kernel/cores/Attention.h"

namespace tw::gpu {

std::vector<kernel::Choice> GpuTarget::choices() const {
  std::vector<int64_t> sides;
  for (int64_t side = 16; side <= 384; side += 16)
    sides.push_back(side);
  return {{"relayout", {0}},
          {"wgmma", {0, 1}},
          {"tile_m", sides},
          {"tile_n", sides},
          {"waves_n", {1, 2, 4, 8}},
          {"cluster", {1, 2, 4}},
          {"stages", {1, 2, 3, 4}},
          {"split", {std::begin(splitCounts), std::end(splitCounts)}},
          {"team", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512}, /*isMinor=*/true},
          // Only for testing grids that are too wide, at sizes that can be run.
          {"grid_x", {}}};
}

std::optional<int64_t> valueTaken(const kernel::Plan &plan, llvm::StringRef choice) {
  if (plan.has(choice))
    return plan.number(choice);
  bool isTiled = llvm::is_contained<llvm::StringRef>(
      {"matrix", "fma", "wgmma", kernel::attentionPath}, plan.path());
  if (choice == "wgmma" && isTiled)
    return plan.has("instruction") && plan.word("instruction").starts_with("wgmma");
  if (choice == "cluster" && plan.path() == "rows")
    return 1;
  if (isTiled &&
      llvm::is_contained<llvm::StringRef>({"waves_n", "cluster", "stages", "split"}, choice))
    return 1;
  return std::nullopt;
}

} // namespace tw::gpu
