// Floating-point formats narrower than f32.
#pragma once

#include "emulator/base/Bits.h"

#include <cmath>

namespace tw::emulator {

inline float asFloat(u32 bits) { return std::bit_cast<float>(bits); }
inline u32 asBits(float value) { return std::bit_cast<u32>(value); }

inline float fromHalf(u32 bits) { return std::bit_cast<_Float16>(static_cast<u16>(bits)); }
inline u32 toHalf(float value) { return std::bit_cast<u16>(static_cast<_Float16>(value)); }
inline float fromBfloat(u32 bits) { return asFloat(bits << 16); }

inline u32 toBfloat(float value) {
  u32 bits = asBits(value);
  return std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline u32 flushFloat(u32 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }
inline u32 flushHalf(u32 bits) { return bits & 0x7c00 ? bits : bits & 0x8000; }
inline float flushed(float value) { return asFloat(flushFloat(asBits(value))); }

/// Rounds to odd, so that rounding the result again to 16 bits equals rounding `value` once.
inline float roundToOdd(double value) {
  auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value))
    return nearest;
  return asFloat((asBits(nearest) - (std::fabs(nearest) > std::fabs(value))) | 1);
}

/// A sign, an exponent and a mantissa in at most 16 bits.
struct SmallFloat {
  enum Specials : u8 {
    /// Infinities and NaNs as in IEEE 754.
    Ieee,
    /// All ones is NaN; no infinity.
    NanOnly,
    /// The pattern of -0 is NaN; no infinity.
    Fnuz,
    /// Every pattern is a number.
    Finite,
  };
  u8 exponentBits;
  u8 mantissaBits;
  u8 bias;
  Specials specials;

  constexpr unsigned bits() const { return 1 + exponentBits + mantissaBits; }
  float decode(u32 code) const;
  /// Rounds to nearest even. With `saturate`, a finite value that is too large gives the largest.
  u32 encode(double value, bool saturate) const;
  /// Adds `random` / 2^32 of the last place and truncates.
  u32 encodeStochastic(double value, u32 random, bool saturate) const;
  /// The values of all patterns, for a format of at most 8 bits.
  const float *table() const;

  bool operator==(const SmallFloat &) const = default;
};

constexpr SmallFloat kHalf{5, 10, 15, SmallFloat::Ieee};
constexpr SmallFloat kBfloat{8, 7, 127, SmallFloat::Ieee};
constexpr SmallFloat kE4M3{4, 3, 7, SmallFloat::NanOnly};
constexpr SmallFloat kE5M2{5, 2, 15, SmallFloat::Ieee};
constexpr SmallFloat kE4M3Fnuz{4, 3, 8, SmallFloat::Fnuz};
constexpr SmallFloat kE5M2Fnuz{5, 2, 16, SmallFloat::Fnuz};
constexpr SmallFloat kE2M3{2, 3, 1, SmallFloat::Finite};
constexpr SmallFloat kE3M2{3, 2, 3, SmallFloat::Finite};
constexpr SmallFloat kE2M1{2, 1, 1, SmallFloat::Finite};

/// The format that mnemonics call `name` (f16, bf16, fp8, bf8, fp6, bf6, fp4), or null. fp8 and
/// bf8 are the OCP formats if `ocp`, and otherwise FNUZ.
const SmallFloat *findSmallFloat(std::string_view name, bool ocp);

} // namespace tw::emulator
