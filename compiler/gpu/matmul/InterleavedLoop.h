// Emits a matmul whose plan has an interleaved schedule (pipeline/Schedule.h).
#pragma once

#include "compiler/gpu/matmul/MatmulPlan.h"

namespace tw::gpu {

void emitInterleavedMatmul(const kernel::Kernel &kernel, const MatmulPlan &plan,
                           Emission &emission);

} // namespace tw::gpu
