// A softmax of each row, and the math functions that LLVM expands without a library.
#include "device.h"

KERNEL GROUP_SIZE(128) void math(const float *in, float *out, double *wide) {
  SHARED float terms[128];
  float x = in[globalItem()], sum = 0;
  terms[item()] = __builtin_expf(x);
  barrier();
  for (int at = 0; at < 128; ++at)
    sum += terms[at];
  float *results = out + globalItem() * 5;
  results[0] = terms[item()] / sum;
  results[1] = __builtin_logf(x);
  results[2] = __builtin_sqrtf(x);
  results[3] = __builtin_sinf(x);
  results[4] = __builtin_cosf(x);
  wide[globalItem()] = __builtin_sqrt(double(x)) / (x + 3.0);
}
