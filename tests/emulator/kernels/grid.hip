// Kernels about the shape of a launch.
#include "device.h"

/// Each work-item records its place in the grid and the sizes of the partial workgroups.
KERNEL void places(Vector<u32, 4> *out) {
  const auto *hidden = (const volatile unsigned short *)__builtin_amdgcn_implicitarg_ptr();
  u32 x = group() * hidden[6] + item();
  u32 y = __builtin_amdgcn_workgroup_id_y() * hidden[7] + __builtin_amdgcn_workitem_id_y();
  u32 z = __builtin_amdgcn_workgroup_id_z() * hidden[8] + __builtin_amdgcn_workitem_id_z();
  u32 remainders = hidden[9] * 100 + hidden[10] * 10 + hidden[11];
  out[(z * __builtin_amdgcn_grid_size_y() + y) * __builtin_amdgcn_grid_size_x() + x] = {x, y, z,
                                                                                        remainders};
}

/// No workgroup ends before all have begun.
KERNEL void meet(u32 *arrived, u32 *seen, u32 groups) {
  if (item() == 0) {
    __hip_atomic_fetch_add(arrived, 1, __ATOMIC_RELEASE, 4);
    while (__hip_atomic_load(arrived, __ATOMIC_ACQUIRE, 4) < groups) {
    }
  }
  barrier();
  seen[group()] = __hip_atomic_load(arrived, __ATOMIC_RELAXED, 4);
}

KERNEL void increment(u32 *counter) {
  SHARED u32 values[8192];
  values[item()] = 1;
  barrier();
  if (item() == 0)
    __hip_atomic_fetch_add(counter, values[__builtin_amdgcn_workgroup_size_x() - 1],
                           __ATOMIC_RELAXED, 4);
}

/// Sends a printf message in two packets, by the protocol of ROCm's device library.
KERNEL void print(const u64 *message) {
  auto *buffer = (volatile u64 *)((const u64 *)__builtin_amdgcn_implicitarg_ptr())[10];
  u64 packet = buffer[3] & buffer[5], descriptor = 1;
  auto *header = (volatile u64 *)buffer[0] + 3 * packet;
  auto *slots = (volatile u64 *)buffer[1] + 512 * packet;
  for (int part = 0; part < 2; ++part) {
    slots[0] = descriptor | part << 1 | 7 << 5;
    for (int at = 0; at < 7; ++at)
      slots[1 + at] = message[7 * part + at];
    header[0] = 0, header[1] = 1, header[2] = 2 | u64(1) << 32;
    buffer[4] = packet;
    while (header[2] >> 32)
      __builtin_amdgcn_s_sleep(1);
    descriptor = slots[0];
  }
}
