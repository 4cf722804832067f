#include "runtime/core/SmallFloats.h"

#include "support/Error.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tw::runtime {
namespace {

using format::Element;

/// What the patterns that are not finite numbers stand for.
enum class Specials : uint8_t {
  /// The largest exponent is for the infinities and NaNs.
  Ieee,
  /// The largest magnitude is NaN.
  LastIsNan,
  /// The pattern of -0 is NaN.
  NegativeZeroIsNan,
  None,
};

struct Format {
  Element element;
  int fraction, bias;
  /// The bits of the largest finite number.
  uint64_t largest;
  Specials specials;

  uint64_t sign() const { return uint64_t{1} << (format::bitWidth(element) - 1); }
  /// It has no sign, no fraction, no denormals and no zero.
  bool isBareExponent() const { return fraction == 0; }

  /// The bits of a finite `magnitude`, if the exponent had no upper limit.
  uint64_t rounded(double magnitude) const {
    int leastExponent = 1 - bias, exponent = std::max(std::ilogb(magnitude), leastExponent);
    double units = std::nearbyint(std::ldexp(magnitude, fraction - exponent));
    // The leading bit, and a carry out of the rounding, both add to the exponent field.
    return (static_cast<uint64_t>(exponent - leastExponent) << fraction) +
           static_cast<uint64_t>(units);
  }
};

constexpr Format formats[] = {
    {Element::F8E4M3FN, 3, 7, 0x7E, Specials::LastIsNan},
    {Element::F8E5M2, 2, 15, 0x7B, Specials::Ieee},
    {Element::F8E4M3FNUZ, 3, 8, 0x7F, Specials::NegativeZeroIsNan},
    {Element::F8E5M2FNUZ, 2, 16, 0x7F, Specials::NegativeZeroIsNan},
    {Element::F8E8M0FNU, 0, 127, 0xFE, Specials::LastIsNan},
    {Element::F4E2M1FN, 1, 1, 0x7, Specials::None},
};

const Format &formatOf(Element element) {
  const Format *found = std::ranges::find(formats, element, &Format::element);
  if (found == std::end(formats))
    throw InternalError(std::string(format::elementName(element)) + " is no small float");
  return *found;
}

} // namespace

uint64_t smallFloatToBits(Element element, double value) {
  const Format &small = formatOf(element);
  if (small.isBareExponent())
    return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 23 & 0xFF;
  uint64_t sign = std::signbit(value) ? small.sign() : 0, pastLargest = small.largest + 1;
  uint64_t magnitude =
      std::isfinite(value) ? std::min(small.rounded(std::abs(value)), pastLargest) : pastLargest;
  switch (small.specials) {
  case Specials::Ieee:
    return sign | magnitude | (std::isnan(value) ? 1U << (small.fraction - 1) : 0);
  case Specials::LastIsNan:
    return sign | magnitude;
  case Specials::NegativeZeroIsNan:
    return magnitude == 0 ? 0 : sign | magnitude;
  case Specials::None:
    break;
  }
  return sign | std::min(magnitude, small.largest);
}

double smallFloatFromBits(Element element, uint64_t bits) {
  const Format &small = formatOf(element);
  if (small.isBareExponent())
    return bits > small.largest ? NAN : std::ldexp(1.0, static_cast<int>(bits) - small.bias);
  if (small.specials == Specials::NegativeZeroIsNan && bits == small.sign())
    return NAN;
  uint64_t magnitude = bits & (small.sign() - 1), one = uint64_t{1} << small.fraction;
  auto exponent = static_cast<int>(magnitude / one);
  double value = std::ldexp(static_cast<double>(magnitude % one + (exponent > 0 ? one : 0)),
                            std::max(exponent, 1) - small.bias - small.fraction);
  if (magnitude > small.largest)
    value = small.specials == Specials::Ieee && magnitude % one == 0 ? INFINITY : NAN;
  return (bits & small.sign()) != 0 ? -value : value;
}

bool smallFloatHolds(Element element, double value) {
  const Format &small = formatOf(element);
  if (std::isnan(value))
    return small.specials != Specials::None;
  if (std::isinf(value))
    return small.specials == Specials::Ieee;
  if (small.isBareExponent())
    return value >= 0x1p-127 && std::isfinite(static_cast<float>(value));
  return small.rounded(std::abs(value)) <= small.largest;
}

double largestSmallFloat(Element element) {
  return smallFloatFromBits(element, formatOf(element).largest);
}

double smallFloatEpsilon(Element element) { return std::ldexp(1.0, -formatOf(element).fraction); }

} // namespace tw::runtime
