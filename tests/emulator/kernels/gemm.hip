// C = A * B^T with f16 inputs. Four waves share a tile of 128 x 128, in steps of 32 along k.
#include "device.h"

constexpr int kTile = 128, kStep = 32, kPitch = kStep + 8;
using Piece = Vector<half, 8>;
using Fragment = Vector<half, 4>;

/// The pipelined form loads the next step's operands before it multiplies this step's.
template <bool Pipelined>
DEVICE void gemm(const half *a, const half *b, float *c, int n, int k) {
  SHARED alignas(16) half tiles[2][kTile][kPitch];
  int lane = item() % 64, wave = item() / 64;
  int row = __builtin_amdgcn_workgroup_id_y() * kTile, column = group() * kTile;
  const half *sources[] = {a + row * k, b + column * k};
  Piece pieces[4];
  auto load = [&](int at) {
    for (int p = 0; p < 4; ++p)
      pieces[p] =
          *(const Piece *)&sources[p / 2][(item() / 4 + p % 2 * 64) * k + at + item() % 4 * 8];
  };
  Vector<float, 4> sums[4][4] = {};
  if (Pipelined)
    load(0);
#pragma nounroll
  for (int at = 0; at < k; at += kStep) {
    if (!Pipelined)
      load(at);
    for (int p = 0; p < 4; ++p)
      *(Piece *)&tiles[p / 2][item() / 4 + p % 2 * 64][item() % 4 * 8] = pieces[p];
    barrier();
    if (Pipelined) {
      load(at + kStep < k ? at + kStep : at);
      __builtin_amdgcn_sched_barrier(0);
    }
#pragma unroll
    for (int step = lane / 16 * 4, part = 0; part < 2; ++part, step += 16)
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j)
          sums[i][j] = __builtin_amdgcn_mfma_f32_16x16x16f16(
              *(Fragment *)&tiles[0][wave / 2 * 64 + i * 16 + lane % 16][step],
              *(Fragment *)&tiles[1][wave % 2 * 64 + j * 16 + lane % 16][step], sums[i][j], 0, 0,
              0);
    barrier();
  }
#pragma unroll
  for (int e = 0; e < 64; ++e) {
    int i = e / 16, j = e / 4 % 4;
    c[(row + wave / 2 * 64 + i * 16 + lane / 16 * 4 + e % 4) * n + column + wave % 2 * 64 + j * 16 +
      lane % 16] = sums[i][j][e % 4];
  }
}

KERNEL GROUP_SIZE(256) void plain(const half *a, const half *b, float *c, int n, int k) {
  gemm<false>(a, b, c, n, k);
}

KERNEL GROUP_SIZE(256) void pipelined(const half *a, const half *b, float *c, int n, int k) {
  gemm<true>(a, b, c, n, k);
}
