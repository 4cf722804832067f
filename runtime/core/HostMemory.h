// Host memory for tensors and for the CPU's buffers.
#pragma once

#include <cstdint>
#include <memory>

namespace tw::runtime {

inline constexpr uint64_t hugePageBytes = 2 << 20;

/// Uninitialised, aligned and padded as buffers must be, and on huge pages if it is large. Throws
/// tw::Error if the machine or the control group could not back it, even where overcommit would
/// have granted the addresses.
void *obtainHostMemory(uint64_t bytes);
void releaseHostMemory(void *memory, uint64_t bytes);

/// The same memory, released with its last reference.
std::shared_ptr<void> sharedHostMemory(uint64_t bytes);

} // namespace tw::runtime
