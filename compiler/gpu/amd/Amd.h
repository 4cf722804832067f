// AMD's CDNA GPUs, as HSA code objects.
#pragma once

#include "compiler/gpu/Chip.h"
#include "compiler/kernel/plan/Target.h"

namespace tw::gpu::amd {

extern const kernel::TargetFamily family;
llvm::ArrayRef<Chip> chips();

} // namespace tw::gpu::amd
