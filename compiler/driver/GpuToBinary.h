// tw-gpu-to-binary: Tilewright's AMD backends as one pass of somebody else's pipeline.
#pragma once

#include <string>

namespace tw::driver {

constexpr const char *gpuToBinaryPassName = "tw-gpu-to-binary";

/// Also registers its first step, tw-lower-to-rocdl. `defaultChip`, unless it is empty, serves
/// where a pass has no `chip` option.
void registerGpuToBinaryPass(const std::string &defaultChip);

} // namespace tw::driver
