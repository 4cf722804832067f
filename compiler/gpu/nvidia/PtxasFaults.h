// Rewrites of PTX text that step around faults of NVIDIA's PTX compiler.
#pragma once

#include <string>

namespace tw::gpu::nvidia {

/// Turns each `mul.hi` of 32 bits into a `mul.wide` whose low half goes unused.
void widenHighProducts(std::string &text);
/// Turns each addition of a pair of i16 into two additions.
void splitPackedAdditions(std::string &text);

} // namespace tw::gpu::nvidia
