// What `--plan` may force in the GPU planners, and the values that sweeps and tuners try.
#include "compiler/gpu/Matrix.h"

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
          {"team", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512}, /*isMinor=*/true}};
}

} // namespace tw::gpu
