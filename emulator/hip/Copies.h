// Copies and fills, checked when they are made and run later. Memory that HIP knows must hold the
// whole range, and a side that is said to be on the device must be known.
#pragma once

#include "emulator/hip/Device.h"

namespace tw::emulator::hip {

struct Rectangle {
  size_t width;
  size_t height = 1;
};

Work copyWork(Device &device, void *to, size_t toPitch, const void *from, size_t fromPitch,
              Rectangle size, int kind);

inline Work copyWork(Device &device, void *to, const void *from, size_t bytes, int kind) {
  return copyWork(device, to, bytes, from, bytes, {bytes}, kind);
}

/// The width counts elements.
Work fillWork(Device &device, void *to, size_t pitch, u32 value, unsigned elementBytes,
              Rectangle size);

} // namespace tw::emulator::hip
