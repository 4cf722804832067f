// NVIDIA GPUs, as PTX that the driver compiles.
#pragma once

#include "compiler/gpu/Chip.h"
#include "compiler/kernel/plan/Target.h"

namespace tw::gpu::nvidia {

extern const kernel::TargetFamily family;
llvm::ArrayRef<Chip> chips();

} // namespace tw::gpu::nvidia
