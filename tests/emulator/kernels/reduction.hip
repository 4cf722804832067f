// The sum and the maximum of each row, through DPP, ds_bpermute, readlane and LDS.
#include "device.h"

template <int Control, int Rows = 0xf>
DEVICE int addFrom(int value) {
  return value + __builtin_amdgcn_update_dpp(0, value, Control, Rows, 0xf, false);
}

KERNEL GROUP_SIZE(256) void reduction(const int *in, int *sums, int *maxima, int width) {
  SHARED int partial[2][4];
  int sum = 0, most = -0x7fffffff;
  for (int at = item(); at < width; at += 256) {
    int value = in[group() * width + at];
    sum += value;
    most = value > most ? value : most;
  }
  sum = addFrom<0x118>(addFrom<0x114>(addFrom<0x112>(addFrom<0x111>(sum))));
  sum = __builtin_amdgcn_readlane(addFrom<0x143, 0xc>(addFrom<0x142, 0xa>(sum)), 63);
  for (int distance = 32; distance; distance /= 2) {
    int other = __builtin_amdgcn_ds_bpermute((item() ^ distance) * 4, most);
    most = other > most ? other : most;
  }
  if (item() % 64 == 0) {
    partial[0][item() / 64] = sum;
    partial[1][item() / 64] = most;
  }
  barrier();
  if (item() == 255) {
    sums[group()] = __builtin_reduce_add(*(Vector<int, 4> *)partial[0]);
    maxima[group()] = __builtin_reduce_max(*(Vector<int, 4> *)partial[1]);
  }
}
