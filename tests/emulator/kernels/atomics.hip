// A histogram through LDS atomics, and global atomics of each width.
#include "device.h"

struct Totals {
  u32 bins[16];
  u64 wide;
  double real;
  float single, largest;
  int least;
  u32 tickets;
};

#define ATOMIC(op, ...) __hip_atomic_fetch_##op(__VA_ARGS__, __ATOMIC_RELAXED, 4)

KERNEL GROUP_SIZE(256) void atomics(const u32 *in, Totals *totals, u32 *order) {
  SHARED u32 bins[16];
  SHARED float largest;
  if (item() < 16)
    bins[item()] = largest = 0;
  barrier();
  u32 value = in[globalItem()];
  ATOMIC(add, &bins[value % 16], 1);
  ATOMIC(max, &largest, float(value));
  ATOMIC(add, &totals->wide, u64(value) << 24);
  ATOMIC(add, &totals->real, double(value));
  ATOMIC(add, &totals->single, float(value % 8));
  ATOMIC(min, &totals->least, int(value) - 500);
  order[ATOMIC(add, &totals->tickets, 1)] = globalItem();
  barrier();
  if (item() >= 240) {
    ATOMIC(add, &totals->bins[item() - 240], bins[item() - 240]);
    ATOMIC(max, &totals->largest, largest);
  }
}
