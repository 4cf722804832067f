// C = max(A * B, 0) for 32 x 32 matrices of f32, with one chain of MFMAs in each of four waves.
#include "device.h"

KERNEL GROUP_SIZE(256) void small_gemm(const float *a, const float *b, float *c) {
  SHARED Vector<float, 4> staged[256];
  staged[item()] = ((const Vector<float, 4> *)b)[item()];
  barrier();
  int lane = item() % 64, row = item() / 128 * 16, column = item() / 64 % 2 * 16 + lane % 16;
  Vector<float, 4> sum = {};
#pragma unroll
  for (int step = 0, k = lane / 16; step < 8; ++step, k += 4)
    sum = __builtin_amdgcn_mfma_f32_16x16x4f32(a[(row + lane % 16) * 32 + k],
                                               ((float *)staged)[k * 32 + column], sum, 0, 0, 0);
  for (int e = 0; e < 4; ++e)
    c[(row + lane / 16 * 4 + e) * 32 + column] = sum[e] > 0 ? sum[e] : 0;
}
