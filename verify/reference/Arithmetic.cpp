#include "verify/reference/Arithmetic.h"

#include <bit>
#include <cmath>

using llvm::APFloat;

namespace tw::verify {
namespace {

using Rounding = Trial::Rounding;

/// Perturbations, in units of roundoff (half an ulp at most). They exceed real errors so that a
/// comparison which a real error could flip does flip in a good share of the trials.
constexpr double roundingNoise = 3;
constexpr double mathNoise = 12;
constexpr double driftPerTerm = 0.5;

struct Format {
  int precision, exponentBits;
  double roundoff, smallestNormal, largest;

  double smallest() const { return smallestNormal * (2 * roundoff); }
};

/// Null for the types of 8 bits and fewer, which are always rounded as written.
const Format *formatOf(FloatKind kind) {
  static constexpr Format f16{11, 5, 0x1p-11, 0x1p-14, 65504};
  static constexpr Format bf16{8, 8, 0x1p-8, 0x1p-126, 0x1.FEp127};
  static constexpr Format f32{24, 8, 0x1p-24, 0x1p-126, 0x1.FFFFFEp127};
  static constexpr Format f64{53, 11, 0x1p-53, 0x1p-1022, 0x1.FFFFFFFFFFFFFp1023};
  return kind == APFloat::S_IEEEsingle   ? &f32
         : kind == APFloat::S_IEEEhalf   ? &f16
         : kind == APFloat::S_BFloat     ? &bf16
         : kind == APFloat::S_IEEEdouble ? &f64
                                         : nullptr;
}

APFloat convert(APFloat value, FloatKind kind) {
  bool inexact = false;
  value.convert(APFloat::EnumToSemantics(kind), APFloat::rmNearestTiesToEven, &inexact);
  return value;
}

uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15;
  return (bits ^ (bits >> 29)) * 0xBF58476D1CE4E5B9;
}

/// Uniform in [-1, 1), and a function of its arguments, so that an element's value does not depend
/// on which other elements are computed.
double noise(double value, uint64_t salt) {
  return static_cast<double>(static_cast<int64_t>(mix(std::bit_cast<uint64_t>(value) ^ salt))) *
         0x1p-63;
}

double perturb(double value, const Format &format, double amount, double atLeast, double random) {
  double magnitude = std::abs(value);
  magnitude += random * std::max(amount * format.roundoff * magnitude, atLeast);
  // A kernel that keeps the value in a wider type does not overflow.
  if (magnitude > format.largest && random > 0)
    magnitude = INFINITY;
  return std::copysign(std::max(magnitude, 0.0), value);
}

/// The sum of any run of terms is the difference of two running totals. So if it overflows, one of
/// those is past half the largest number.
double overflowed(const Trial &trial, const Format &format, double value) {
  Trial::Overflow spared = value > 0 ? Trial::Overflow::Downwards : Trial::Overflow::Upwards;
  return std::abs(value) > format.largest / 2 && trial.overflow != spared
             ? std::copysign(INFINITY, value)
             : value;
}

/// A kernel may leave the operand as it is, round it, or cut it off.
double perhapsTf32(const Trial &trial, double value, uint64_t site) {
  static constexpr Format tf32{11, 8, 0x1p-11, 0x1p-126, 0x1.FFCp127};
  constexpr int dropped = 53 - tf32.precision;
  auto cut = std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> dropped << dropped);
  if (trial.rounding < Rounding::Perturbed || !std::isfinite(value) || cut == value)
    return value;
  if (trial.rounding == Rounding::Truncating)
    return cut;
  return perturb(value, tf32, roundingNoise, tf32.smallest(),
                 noise(value, trial.seed + (site << 40)));
}

FloatKind atLeastF32(FloatKind kind) {
  return kind == APFloat::S_IEEEhalf || kind == APFloat::S_BFloat ? APFloat::S_IEEEsingle : kind;
}

} // namespace

FloatKind kindOf(format::Element element) {
  using enum format::Element;
  constexpr std::pair<format::Element, FloatKind> kinds[] = {
      {F32, APFloat::S_IEEEsingle},
      {F16, APFloat::S_IEEEhalf},
      {BF16, APFloat::S_BFloat},
      {F8E4M3FN, APFloat::S_Float8E4M3FN},
      {F8E5M2, APFloat::S_Float8E5M2},
      {F8E4M3FNUZ, APFloat::S_Float8E4M3FNUZ},
      {F8E5M2FNUZ, APFloat::S_Float8E5M2FNUZ},
      {F8E8M0FNU, APFloat::S_Float8E8M0FNU},
      {F4E2M1FN, APFloat::S_Float4E2M1FN}};
  for (auto [known, kind] : kinds)
    if (element == known)
      return kind;
  return APFloat::S_IEEEdouble;
}

Trial trialNumber(int number) {
  constexpr int firstProbe = 10;
  constexpr std::pair<int64_t, uint8_t> probes[] = {
      {-1, 0xFF}, {1, 0x41},   {0x7F7F7F7F7F7F7F7F, 0xC1}, {-0x7F7F7F7F7F7F7F80, 0x7E},
      {2, 0x82},  {-77, 0x3C}, {0x5DEECE66D1234565, 0x01}, {0x3C6EF372FE94F82A, 0x80}};
  constexpr int64_t lanes[] = {1, 8, 2, 32, 1, 16, 3, 4, 128, 64, 256};
  Trial trial;
  if (number == 1) {
    trial.rounding = Rounding::Wide;
  } else if (number >= firstProbe && number < firstProbe + std::ssize(probes)) {
    trial.probesUndefined = true;
    std::tie(trial.arbitrary, trial.fill) = probes[number - firstProbe];
  } else if (number > 1) {
    trial.rounding = number % 4 == 3   ? Rounding::Truncating
                     : number % 4 == 1 ? Rounding::Repeating
                                       : Rounding::Perturbed;
    trial.overflow = static_cast<Trial::Overflow>(number % 5 % 4);
    trial.seed = mix(number);
    trial.lanes = lanes[(number - 2) % std::ssize(lanes)];
    trial.backwards = number % 3 == 0;
    // Before the probes, this would pass an undefined element off as a rounding difference.
    trial.arbitrary = number < firstProbe ? 0 : static_cast<int64_t>(mix(trial.seed));
  }
  return trial;
}

double roundToNearest(double value, FloatKind kind) {
  if (kind == APFloat::S_IEEEdouble || (std::isnan(value) && formatOf(kind)))
    return value;
  if (kind == APFloat::S_IEEEsingle)
    return static_cast<float>(value);
  const Format *format = formatOf(kind);
  if (!format)
    return fromBits(toBits(value, kind), kind);
  double magnitude = std::abs(value);
  if (magnitude < 2 * format->largest) {
    // Adding a number whose last bit has the weight of the result's makes the hardware round.
    uint64_t exponent = std::bit_cast<uint64_t>(std::max(magnitude, format->smallestNormal)) >> 52;
    auto big = std::bit_cast<double>((exponent + 53 - format->precision) << 52);
    magnitude = (magnitude + big) - big;
  }
  return std::copysign(magnitude > format->largest ? INFINITY : magnitude, value);
}

// A NaN keeps its payload both ways, since programs carry integers through floats by bitcasts.

uint64_t toBits(double value, FloatKind kind) {
  auto bits = std::bit_cast<uint64_t>(value);
  if (kind == APFloat::S_Float8E8M0FNU)
    return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 23 & 0xFF;
  const llvm::fltSemantics &semantics = APFloat::EnumToSemantics(kind);
  if (!std::isfinite(value) && !APFloat::semanticsHasNaN(semantics))
    return APFloat::getLargest(semantics, std::signbit(value)).bitcastToAPInt().getZExtValue();
  const Format *format = formatOf(kind);
  if (!format || !std::isnan(value))
    return convert(APFloat(value), kind).bitcastToAPInt().getZExtValue();
  int fraction = format->precision - 1;
  uint64_t head = (bits >> 63 << format->exponentBits) | ((1U << format->exponentBits) - 1);
  uint64_t payload = bits << 12 >> (64 - fraction);
  return head << fraction | (payload ? payload : uint64_t{1} << (fraction - 1));
}

double fromBits(uint64_t bits, FloatKind kind) {
  const llvm::fltSemantics &semantics = APFloat::EnumToSemantics(kind);
  APFloat value(semantics, llvm::APInt(64, bits).zextOrTrunc(APFloat::getSizeInBits(semantics)));
  const Format *format = formatOf(kind);
  if (!value.isNaN())
    return convert(value, APFloat::S_IEEEdouble).convertToDouble();
  if (!format)
    return value.isNegative() ? -NAN : NAN;
  uint64_t head = value.isNegative() ? 0xFFF : 0x7FF;
  return std::bit_cast<double>(head << 52 | bits << (65 - format->precision) >> 12);
}

double roundResult(const Trial &trial, double value, FloatKind kind, uint64_t site) {
  if (kind == APFloat::S_FloatTF32)
    return perhapsTf32(trial, value, site);
  const Format *format = formatOf(kind);
  if (!format || trial.rounding == Rounding::AsWritten)
    return roundToNearest(value, kind);
  // An exact result has no error. Whether an f64 was exact is lost, so a short one counts as such.
  FloatKind exactIn = kind == APFloat::S_IEEEdouble ? APFloat::S_IEEEsingle : kind;
  if (trial.rounding == Rounding::Wide || !std::isfinite(value) ||
      roundToNearest(value, exactIn) == value)
    return value;
  return perturb(value, *format, roundingNoise, format->smallest() * (roundingNoise / 2),
                 noise(value, trial.seed + (site << 40)));
}

double roundApproximation(const Trial &trial, double value, FloatKind kind, uint64_t site) {
  if (trial.rounding >= Rounding::Perturbed && std::isfinite(value) && value != 0) {
    const Format &format = *formatOf(kind == APFloat::S_IEEEdouble ? kind : APFloat::S_IEEEsingle);
    // A subnormal result may have been flushed to zero.
    double atLeast = std::abs(value) < format.smallestNormal ? 2 * format.smallestNormal : 0;
    value = perturb(value, format, mathNoise, atLeast, noise(value, ~trial.seed + (site << 40)));
  }
  return roundResult(trial, value, kind, site);
}

double accumulate(const Trial &trial, double sum, double term, FloatKind kind, bool narrowInputs) {
  double total = sum + term;
  kind = atLeastF32(kind);
  const Format *format = formatOf(kind);
  if (!format || trial.rounding == Rounding::AsWritten)
    return roundToNearest(total, kind);
  if (trial.overflow != Trial::Overflow::Never)
    total = overflowed(trial, *format, sum + overflowed(trial, *format, term));
  if (trial.rounding == Rounding::Wide || term == 0 || !std::isfinite(total))
    return total;
  // Even an exact step errs here: in another order the operands meet other partners.
  double scale = std::max({std::abs(sum), std::abs(term), std::abs(total), format->smallestNormal});
  double error = roundingNoise * scale * noise(total, trial.seed);
  // Equal terms round the same way for as long as the sum keeps its exponent, and such errors add
  // up instead of cancelling.
  if (trial.rounding == Rounding::Repeating &&
      roundToNearest(roundToNearest(sum, kind) + term, kind) - roundToNearest(sum, kind) != term)
    error += 2 * scale * noise(term, trial.seed + (std::bit_cast<uint64_t>(total) >> 52));
  if (narrowInputs && trial.rounding == Rounding::Truncating)
    error -= driftPerTerm * total;
  return total + error * format->roundoff;
}

} // namespace tw::verify
