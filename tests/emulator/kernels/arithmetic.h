// Lets one expression compile for the host and for the GPU, so that the host can be its reference.
#pragma once

#include "device.h"

#ifndef __HIP__
#undef DEVICE
#define DEVICE
#endif

using u8 = unsigned char;
using u16 = unsigned short;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long;
using bf16 = __bf16;

/// NaNs differ in their payloads, so all become one.
template <typename T>
DEVICE u64 bitsOf(T value) {
  u64 bits = 0;
  if constexpr (requires { value[0]; }) {
    for (int at = 0; at < __builtin_vectorelements(T); ++at)
      bits = bits * 0x100000001b3 + bitsOf(+value[at]);
  } else {
    __builtin_memcpy(&bits, &value, sizeof value);
    if (value != value)
      bits = 0x7ff8;
  }
  return bits;
}

template <typename T>
DEVICE T valueAt(const u64 *place) {
  T value;
  __builtin_memcpy(&value, place, sizeof value);
  return value;
}

#define EVALUATE(T, ...)                                                                           \
  T a = valueAt<T>(in + 3 * at), b = valueAt<T>(in + 3 * at + 1), c = valueAt<T>(in + 3 * at + 2); \
  out[at] = bitsOf(__VA_ARGS__)

#ifdef __HIP__
// In the second form all lanes agree, so the compiler uses scalar instructions where it can.
#define CASE(name, T, ...)                                                                         \
  KERNEL void name(const u64 *__restrict in, u64 *__restrict out) {                                \
    int at = item();                                                                               \
    EVALUATE(T, __VA_ARGS__);                                                                      \
  }
#define SCALAR_CASE(name, T, ...)                                                                  \
  KERNEL void name(const u64 *__restrict in, u64 *__restrict out) {                                \
    _Pragma("nounroll") for (int at = 0; at < 1024; ++at) { EVALUATE(T, __VA_ARGS__); }            \
  }
#else
#define CASE(name, T, ...)                                                                         \
  extern "C" void name(const u64 *in, u64 *out) {                                                  \
    for (int at = 0; at < 1024; ++at) {                                                            \
      EVALUATE(T, __VA_ARGS__);                                                                    \
    }                                                                                              \
  }
#define SCALAR_CASE CASE

// Older versions of libgcc lack this.
extern "C" bf16 __truncsfbf2(float value) {
  u32 bits = __builtin_bit_cast(u32, value);
  return __builtin_bit_cast(
      bf16, u16(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16));
}
#endif

#define E(name, ...) __builtin_elementwise_##name(__VA_ARGS__)
