// Loops and switches on which lanes disagree, and an exchange through LDS after they rejoin.
#include "device.h"

KERNEL GROUP_SIZE(128) void divergence(const u32 *in, u32 *out) {
  SHARED u32 results[128];
  u64 value = in[globalItem()];
  u32 steps = 0;
  for (; value != 1; ++steps) {
    if (steps == 100)
      break;
    value = value % 2 ? 3 * value + 1 : value / 2;
  }
  switch (steps % 4) {
  case 0:
    steps += in[steps];
    break;
  case 1:
    steps *= 7;
    break;
  case 2:
    for (u32 at = 0; at < steps % 7; ++at)
      value += in[at];
    steps = value;
    break;
  }
  results[item()] = steps;
  barrier();
  u32 other = results[127 - item()];
  out[globalItem()] = other + __builtin_amdgcn_readfirstlane(other * other);
}
