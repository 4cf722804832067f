// A whole program, built as hipcc builds one: a bundle that registers itself, and <<<...>>>
// launches.
#include "device.h"

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern "C" {
int printf(const char *, ...);
int atexit(void (*)());
int __hipPushCallConfiguration(dim3, dim3, u64 = 0, void * = nullptr);
int hipConfigureCall(dim3, dim3, u64 = 0, void * = nullptr);
int hipLaunchKernel(const void *, dim3, dim3, void **, u64, void *);
int hipMallocManaged(void *, u64, unsigned);
int hipMemcpyToSymbol(const void *, const void *, u64, u64, int);
int hipMemcpyFromSymbol(void *, const void *, u64, u64, int);
int hipDeviceSynchronize();
}

__attribute__((constant)) int scale;
DEVICE int total;
__attribute__((managed)) int offset = 100;

DEVICE int twice(int x) { return 2 * x; }
DEVICE int negated(int x) { return -x; }
DEVICE int (*functions[2])(int) = {twice, negated};

struct Range {
  char unused;
  long first;
};

template <typename T>
__attribute__((global)) void fill(T *out, short step, Range range) {
  extern SHARED int staged[];
  staged[item()] = functions[item() % 2](range.first + step * globalItem()) * scale + offset;
  barrier();
  out[globalItem()] = staged[95 - item()];
  __hip_atomic_fetch_add(&total, 1, __ATOMIC_RELAXED, 4);
}

__attribute__((global)) void addLate(int amount) {
  __hip_atomic_fetch_add(&total, amount + item(), __ATOMIC_RELAXED, 4);
}

/// Runs after the destructors of whatever the first launch made.
void launchAtExit() {
  int count = 0;
  addLate<<<1, 2>>>(10);
  int status = hipMemcpyFromSymbol(&count, &total, 4, 0, 2);
  printf("%d %d\n", status, count);
}

int main() {
  atexit(launchAtExit);
  double *out;
  int three = 3, count = 0;
  hipMallocManaged(&out, 192 * sizeof *out, 1);
  hipMemcpyToSymbol(&scale, &three, 4, 0, 1);
  offset += 11;
  fill<<<2, 96, 96 * sizeof(int)>>>(out, 5, Range{0, 7});
  int status = hipDeviceSynchronize();
  hipMemcpyFromSymbol(&count, &total, 4, 0, 2);
  printf("%d %d %g %g\n", status, count, out[95], out[96]);
}
