// Workgroups that share global memory. The first kernels race, and the others do not.
#include "device.h"

constexpr int kDevice = 4;

KERNEL void write_write(u32 *x) { x[item()] = group(); }
KERNEL void read_write(u32 *x) { x[globalItem()] = x[globalItem() + 1] + 1; }
KERNEL void write_read(u32 *x) { x[globalItem() + 1] = x[globalItem()] + 1; }
KERNEL void scalar_read(u32 *__restrict x, const u32 *__restrict same) {
  x[globalItem()] = same[0] + 1;
}

KERNEL void one_byte(unsigned char *x) {
  if (item() == 0)
    x[group() == 7 ? 2 : group()] = 100 + group();
}

KERNEL void clear_and_add(u32 *x) {
  if (globalItem() == 0)
    x[0] = 0;
  barrier();
  __hip_atomic_fetch_add(x, 1, __ATOMIC_RELAXED, kDevice);
}

/// The last workgroup to take a ticket sums the parts.
template <bool PartFirst>
DEVICE void sumParts(u32 *x) {
  if (item())
    return;
  if (PartFirst)
    x[16 + group()] = group();
  u32 ticket = __hip_atomic_fetch_add(x, 1, __ATOMIC_ACQ_REL, kDevice);
  if (!PartFirst)
    x[16 + group()] = group();
  if (ticket == 7) {
    x[0] = 0;
    for (int part = 0; part < 8; ++part)
      x[0] += x[16 + part];
  }
}

KERNEL void part_after_ticket(u32 *x) { sumParts<false>(x); }
KERNEL void part_before_ticket(u32 *x) { sumParts<true>(x); }

KERNEL void same_value(u32 *x) { x[item()] = 28; }
KERNEL void interleaved_bytes(unsigned char *x) { x[8 * item() + group()] += 7; }

/// The compiler makes this a plain load and a loop around a compare-and-swap.
KERNEL void swap_loop(float *x) {
  __hip_atomic_fetch_max(x, float(group()), __ATOMIC_RELAXED, kDevice);
}

/// Each workgroup waits for the one before it.
KERNEL void chain(u32 *x) {
  while (__hip_atomic_load(x + 1, __ATOMIC_ACQUIRE, kDevice) != group())
    __builtin_amdgcn_s_sleep(1);
  if (item() == 0) {
    x[0] += group();
    __hip_atomic_store(x + 1, group() + 1, __ATOMIC_RELEASE, kDevice);
  }
}

KERNEL void take_tickets(u32 *x) {
  if (item() == 0)
    x[1 + __hip_atomic_fetch_add(x, 1, __ATOMIC_RELAXED, kDevice)] = group();
}
