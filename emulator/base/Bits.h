// Short integer names and bit-field helpers, for code that is mostly about bits.
#pragma once

#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>

namespace tw::emulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

constexpr unsigned kLanes = 64;
constexpr u64 kAllLanes = ~u64{0};

constexpr u64 lowBits(unsigned count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

/// Bits `high` down to `low`, as the ISA guides write fields.
constexpr u32 field(u64 word, unsigned high, unsigned low) {
  return (word >> low) & lowBits(high - low + 1);
}

constexpr bool bit(u64 word, unsigned position) { return (word >> position) & 1; }

constexpr i64 signExtend(u64 value, unsigned width) {
  return static_cast<i64>(value << (64 - width)) >> (64 - width);
}

constexpr u64 join(u32 low, u32 high) { return low | u64{high} << 32; }
constexpr u64 divideUp(u64 value, u64 step) { return (value + step - 1) / step; }
constexpr u64 roundUp(u64 value, u64 step) { return divideUp(value, step) * step; }

template <typename T>
T loadAs(const void *from) {
  T value;
  std::memcpy(static_cast<void *>(&value), from, sizeof(T));
  return value;
}

template <typename T>
void storeAs(void *to, T value) {
  std::memcpy(to, static_cast<const void *>(&value), sizeof(T));
}

/// The positions of the set bits, for a range-based loop.
struct SetBits {
  u64 mask;
  SetBits begin() const { return *this; }
  SetBits end() const { return {0}; }
  unsigned operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const SetBits &) const = default;
};

inline std::string hex(u64 value) {
  char text[20];
  std::snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(value));
  return text;
}

} // namespace tw::emulator
