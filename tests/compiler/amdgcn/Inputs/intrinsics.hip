// Operations that the random kernels lack. Each kernel reads 1024 words and writes four for each of
// 64 lanes, and both backends must give the same bits.
#include "device.h"

using Words = Vector<u32, 4>;
#define CASE(name) KERNEL GROUP_SIZE(64) void name(const u32 *__restrict in, Words *__restrict out)
#define AMD(name, ...) __builtin_amdgcn_##name(__VA_ARGS__)
#define BITS(value) __builtin_bit_cast(u32, value)
#define GLOBAL(pointer) ((__attribute__((address_space(1))) void *)(pointer))
#define LDS(pointer) ((__attribute__((address_space(3))) void *)(pointer))

struct Entry {
  char tag;
  short pair[2];
  double weight;
};

CASE(tables) {
  static const short primes[] = {2, 3, 5, 7, 11, 13, 17, -19};
  static const Entry entries[] = {{'a', {1, -2}, 0.5}, {'b', {3, 4}, -8}, {}, {'d', {0, 9}, 1e3}};
  u32 x = in[item()];
  const Entry &entry = entries[x % 4];
  out[item()] = {u32(primes[x % 8] + primes[in[0] % 8]), u32("tilewright"[x % 10]),
                 u32(entry.tag + entry.pair[x >> 31]), u32(int(entry.weight * 2))};
}

CASE(dot_products) {
  u32 x = in[item()], y = in[64 + item()];
  Vector<half, 2> halves = {half(x % 16), half(y % 8)};
  out[item()] = {u32(AMD(sdot4, x, y, AMD(sdot4, y, y, 5, false), false)) + 1,
                 AMD(udot4, x, AMD(udot8, x, y, 0, false), y, true), u32(AMD(sdot8, x, y, x, false)),
                 BITS(AMD(fdot2, halves, halves, 2.f, false))};
}

CASE(lanes) {
  u32 x = in[item()];
  out[item()] = {u32(AMD(ds_swizzle, x, 0x041f)) + AMD(ds_permute, (item() ^ 9) * 4, x),
                 u32(AMD(mov_dpp, x, 0x121, 15, 15, true)),
                 AMD(mbcnt_hi, in[1], AMD(mbcnt_lo, in[0], 0)), u32(AMD(perm, x, ~x, 0x07000502))};
#ifdef __gfx950__
  auto near = AMD(permlane16_swap, x, x + 1, false, false);
  auto far = AMD(permlane32_swap, x, x * 3, false, false);
  out[item()] += Words{near[0], near[1], far[0], far[1]};
#endif
}

CASE(rounding) {
  float x = int(in[item()] % 512 - 256) / 4.f;
  out[item()] = {u32(__builtin_lroundf(x)), u32(__builtin_llrint(x)), BITS(__builtin_roundf(x)),
                 BITS(AMD(fmed3f, x, -3.f, 20.f)) + BITS(AMD(cvt_pkrtz, x / 3, x))};
  out[item()] += Words{BITS(__builtin_canonicalizef(x)), BITS(__builtin_fminimum_numf(x, 1)),
  AMD(ubfe, in[item()], item() % 20, 7), AMD(sbfe, in[item()], 3, item() % 20)};
}

CASE(load_to_lds) {
  SHARED u32 staged[2][64];
  auto source = AMD(make_buffer_rsrc, (void *)in, 0, 4096, 0x27000);
  AMD(raw_ptr_buffer_load_lds, source, LDS(staged[0]), 4, item() * 8, 64, 0, 0);
#ifdef __gfx90a__
  AMD(raw_ptr_buffer_load_lds, source, LDS(staged[0]), 4, item() * 4, 0, 256, 0);
#else
  AMD(global_load_lds, GLOBAL(in + 3 * item()), LDS(staged[0]), 4, 256, 0);
#endif
  AMD(s_waitcnt, 0);
  barrier();
  out[item()] = {staged[0][63 - item()], staged[1][item() ^ 5]};
}

CASE(blocks_of_memory) {
  SHARED unsigned char bytes[64][40];
  u32 x = in[item()];
  __builtin_memset(bytes[item()], x, 40);
  __builtin_memcpy(bytes[item()] + 1, in + item(), x % 12);
  barrier();
  __builtin_memcpy(out + item(), bytes[63 - item()] + 3, 13);
}

CASE(narrow_atomics) {
  auto *halves = (unsigned short *)(out + item() / 4);
  __hip_atomic_fetch_add(halves + item() % 2, in[item()], __ATOMIC_SEQ_CST, 4);
  __hip_atomic_fetch_max((signed char *)(halves + 2) + item() % 3, in[item()], __ATOMIC_RELAXED, 3);
  u64 expected = 0;
  __hip_atomic_compare_exchange_strong((u64 *)(out + item()) + 1, &expected, u64(in[item()]) << 9,
                                       __ATOMIC_ACQ_REL, __ATOMIC_RELAXED, 5);
}

CASE(early_exits) {
  u32 total = 0;
  for (u32 i = 0; i < in[item()] % 9; ++i)
    for (u32 j = i; j < in[64] % 4 + 5; ++j) {
      u32 x = in[i * 64 + j + item()];
      if (x % 29 == 0)
        return;
      if (x % 13 == 0)
        goto done;
      if (x % 5 == 0)
        break;
      total += x;
    }
  total *= 3;
done:
  out[item()] = total;
}
