// More live values than registers, an array indexed at run time, and a recursive call.
#include "device.h"

DEVICE __attribute__((noinline)) u32 descend(const u32 *values, u32 depth) {
  if (depth == 0)
    return values[0];
  volatile u32 kept = values[depth];
  return descend(values, depth - 1) * 3 + kept;
}

KERNEL GROUP_SIZE(128)
    __attribute__((amdgpu_waves_per_eu(8, 8))) void spills(const u32 *in, u32 *out) {
  SHARED u32 results[128];
  u32 live[80], indexed[40];
#pragma unroll
  for (int at = 0; at < 80; ++at)
    live[at] = in[at * 128 + item()];
#pragma nounroll
  for (u32 round = 0; round < in[0] % 2 + 2; ++round)
#pragma unroll
    for (int at = 0; at < 80; ++at)
      live[at] += live[(at + 7) % 80] ^ round;
#pragma unroll
  for (int at = 0; at < 40; ++at)
    indexed[at] = live[at] - live[at + 40];
  results[item()] = descend(indexed, item() % 5) + indexed[item() % 40];
  barrier();
  out[item()] = results[127 - item()];
}
