#include "emulator/base/Floats.h"

#include <algorithm>
#include <array>
#include <limits>

namespace tw::emulator {
namespace {

u32 signOf(const SmallFloat &format) { return 1u << (format.bits() - 1); }

u32 largestOf(const SmallFloat &format) {
  u32 ones = signOf(format) - 1;
  if (format.specials == SmallFloat::Ieee)
    return ones - (1u << format.mantissaBits);
  return format.specials == SmallFloat::NanOnly ? ones - 1 : ones;
}

/// `round` takes the magnitude in units of the last place to an integer.
template <typename Round>
u32 encodeWith(const SmallFloat &format, double value, bool saturate, Round round) {
  u32 sign = std::signbit(value) ? signOf(format) : 0;
  u32 largest = largestOf(format);
  u32 nan = format.specials == SmallFloat::Fnuz ? signOf(format) : sign | (signOf(format) - 1);
  u32 overflow = format.specials == SmallFloat::Ieee ? sign | (largest + 1) : nan;
  if (std::isnan(value))
    return nan;
  if (std::isinf(value))
    return overflow;
  int least = 1 - format.bias;
  int exponent = value == 0 ? least : std::max(std::ilogb(value), least);
  auto units =
      static_cast<u32>(round(std::ldexp(std::fabs(value), format.mantissaBits - exponent)));
  u32 magnitude = (static_cast<u32>(exponent - least) << format.mantissaBits) + units;
  if (magnitude > largest)
    return saturate ? sign | largest : overflow;
  return magnitude == 0 && format.specials == SmallFloat::Fnuz ? 0 : sign | magnitude;
}

} // namespace

float SmallFloat::decode(u32 code) const {
  u32 magnitude = code & (signOf(*this) - 1);
  bool negative = code & signOf(*this);
  float value;
  if (specials == Ieee && magnitude == largestOf(*this) + 1) {
    value = std::numeric_limits<float>::infinity();
  } else if (magnitude > largestOf(*this) || (specials == Fnuz && negative && magnitude == 0)) {
    return std::numeric_limits<float>::quiet_NaN();
  } else {
    int exponent = static_cast<int>(magnitude >> mantissaBits);
    u32 mantissa = (magnitude & lowBits(mantissaBits)) | (exponent ? 1u << mantissaBits : 0);
    value = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissaBits);
  }
  return negative ? -value : value;
}

u32 SmallFloat::encode(double value, bool saturate) const {
  return encodeWith(*this, value, saturate, [](double units) { return std::nearbyint(units); });
}

u32 SmallFloat::encodeStochastic(double value, u32 random, bool saturate) const {
  return encodeWith(*this, value, saturate,
                    [&](double units) { return std::floor(units + std::ldexp(random, -32)); });
}

const float *SmallFloat::table() const {
  static constexpr SmallFloat kFormats[] = {kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz,
                                            kE2M3, kE3M2, kE2M1};
  static const auto tables = [] {
    std::array<std::array<float, 256>, std::size(kFormats)> all;
    for (size_t format = 0; format < all.size(); ++format)
      for (u32 code = 0; code < 256; ++code)
        all[format][code] = kFormats[format].decode(code);
    return all;
  }();
  return tables.at(std::ranges::find(kFormats, *this) - kFormats).data();
}

const SmallFloat *findSmallFloat(std::string_view name, bool ocp) {
  const std::pair<std::string_view, const SmallFloat *> formats[] = {
      {"f16", &kHalf},
      {"bf16", &kBfloat},
      {"fp8", ocp ? &kE4M3 : &kE4M3Fnuz},
      {"bf8", ocp ? &kE5M2 : &kE5M2Fnuz},
      {"fp6", &kE2M3},
      {"bf6", &kE3M2},
      {"fp4", &kE2M1}};
  for (auto [known, format] : formats)
    if (name == known)
      return format;
  return nullptr;
}

} // namespace tw::emulator
