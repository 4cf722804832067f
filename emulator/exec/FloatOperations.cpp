// Floating-point operations, as the ISA guides define them. The hardware's approximations (rcp,
// rsq, sqrt, exp, log, sin, cos) are specified to about 1 ulp; here they are the host's results.
#include "emulator/exec/VectorOperations.h"

#include <algorithm>
#include <limits>
#include <numbers>

namespace tw::emulator {
namespace {

using enum VectorOperation::Option;

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 8, u64, u32>;
template <typename T>
using Limits = std::numeric_limits<T>;

template <typename T>
BitsOf<T> bitsOf(T value) {
  return std::bit_cast<BitsOf<T>>(value);
}

template <typename T>
int biasedExponent(T value) {
  return bitsOf(value) << 1 >> Limits<T>::digits;
}

template <typename T>
bool isSignalling(T value) {
  return std::isnan(value) && !bit(bitsOf(value), Limits<T>::digits - 2);
}

/// IEEE 754-2008 minNum or maxNum, with -0 below +0.
template <bool Larger, typename T>
T extremum(T a, T b) {
  T zeros = std::bit_cast<T>(Larger ? bitsOf(a) & bitsOf(b) : bitsOf(a) | bitsOf(b));
  T result = a == b ? zeros : (Larger ? a > b : a < b) || std::isnan(b) ? a : b;
  return isSignalling(a) || isSignalling(b) ? Limits<T>::quiet_NaN() : result;
}

template <bool Larger>
float extremum(float a, float b, float c) {
  return extremum<Larger>(extremum<Larger>(a, b), c);
}

bool anyNan(float a, float b, float c) { return std::isnan(a) || std::isnan(b) || std::isnan(c); }

float median(float a, float b, float c) {
  return anyNan(a, b, c)
             ? extremum<false>(a, b, c)
             : extremum<true>(extremum<false>(a, b), extremum<false>(extremum<true>(a, b), c));
}

/// The argument is in turns. Reducing it first makes the zeros exact.
float sineOfTurns(double turns) {
  double reduced = turns - std::nearbyint(turns);
  if (std::fabs(reduced) > 0.25)
    reduced = std::copysign(0.5, reduced) - reduced;
  return turns == 0 ? turns : std::sin(2 * std::numbers::pi * reduced);
}

float cosineOfTurns(double turns) {
  return sineOfTurns(0.25 - std::fabs(turns - std::nearbyint(turns)));
}

float scaleByPower(float value, i32 exponent) {
  return value * std::bit_cast<double>(u64(std::clamp(exponent, -400, 400) + 1023) << 52);
}

// Division is v_div_scale, Newton steps, v_div_fmas and v_div_fixup. The first scales the operands
// by 2^kDivisionScale so that nothing between is denormal, and flags a quotient that comes out
// scaled, which v_div_fmas then scales back as it rounds.
template <typename T>
constexpr T kDivisionScale = sizeof(T) == 8 ? 0x1p128 : 0x1p64;

template <typename T>
Flagged<T> divideScale(T value, T denominator, T numerator) {
  constexpr T kUp = kDivisionScale<T>;
  constexpr int kFarApart = sizeof(T) == 8 ? 768 : 96;
  if (numerator == 0 || denominator == 0)
    return {Limits<T>::quiet_NaN(), false};
  bool tinyReciprocal = std::fabs(denominator) > 1 / Limits<T>::min();
  bool tinyQuotient = std::fabs(numerator / denominator) < Limits<T>::min();
  if (biasedExponent(numerator) - biasedExponent(denominator) >= kFarApart)
    return {value == denominator ? value * kUp : value, true};
  if (biasedExponent(denominator) == 0)
    return {value * kUp, false};
  if (tinyReciprocal)
    return {!tinyQuotient || value == denominator ? value / kUp : value, tinyQuotient};
  if (tinyQuotient)
    return {value == numerator ? value * kUp : value, true};
  return {biasedExponent(numerator) <= Limits<T>::digits ? value * kUp : value, false};
}

template <typename T, typename Wide>
T divideFma(T a, T b, T quotient, u32 scaled) {
  if (!scaled)
    return std::fma(a, b, quotient);
  if (std::fabs(quotient) >= 1)
    return std::fma(a, b, quotient) * kDivisionScale<T>;
  return std::fma(Wide{a}, Wide{b}, Wide{quotient}) / kDivisionScale<T>;
}

template <typename T>
T divideFixup(T quotient, T denominator, T numerator) {
  constexpr int kUnderflow = sizeof(T) == 8 ? -1075 : -150;
  if (!std::isfinite(numerator) || !std::isfinite(denominator) || numerator == 0 ||
      denominator == 0)
    return numerator / denominator;
  T magnitude = biasedExponent(numerator) - biasedExponent(denominator) < kUnderflow ? 0
                : std::isnan(quotient) ? Limits<T>::infinity()
                                       : std::fabs(quotient);
  return std::signbit(numerator) != std::signbit(denominator) ? -magnitude : magnitude;
}

/// The `segment`th 53 bits of 2/pi that matter when reducing `value`.
double twoOverPiSegment(double value, u32 segment) {
  static constexpr u64 kFraction[] = {
      0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
      0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
      0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
      0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
      0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b0000};
  auto word = [](unsigned at) { return at < std::size(kFraction) ? kFraction[at] : 0; };
  int exponent = biasedExponent(value);
  int shift = (segment & 31) * 53 + std::max(exponent - 1077, 0);
  unsigned __int128 window =
      static_cast<unsigned __int128>(word(shift / 64)) << 64 | word(shift / 64 + 1);
  auto bits = static_cast<u64>(window << shift % 64 >> 75);
  return std::ldexp(static_cast<double>(bits), -53 - shift + (exponent >= 1968 ? 128 : 0));
}

template <unsigned Mantissa, unsigned Width>
bool inClass(u64 bits, u32 classes) {
  u64 magnitude = bits & lowBits(Width - 1), infinity = lowBits(Width - 1) & ~lowBits(Mantissa);
  unsigned size = magnitude == 0                   ? 0
                  : magnitude <= lowBits(Mantissa) ? 1
                  : magnitude < infinity           ? 2
                                                   : 3;
  unsigned position = magnitude > infinity   ? bit(bits, Mantissa - 1)
                      : bit(bits, Width - 1) ? 5 - size
                                             : 6 + size;
  return classes >> position & 1;
}

/// Adds `name`_f32 and `name`_f16, or `name`_f64.
template <typename T>
void addSized(VectorTable &t, const std::string &name, unsigned inputs, LaneKernel kernel,
              u32 traits = 0) {
  static constexpr const char *kTypes[][3] = {
      {"h:h", "h:hh", "h:hhh"}, {"f:f", "f:ff", "f:fff"}, {"d:d", "d:dd", "d:ddd"}};
  if (sizeof(T) == 8) {
    t[name + "_f64"] = {kTypes[2][inputs - 1], kernel, 0, traits | DoublePrecision};
    return;
  }
  t[name + "_f32"] = {kTypes[1][inputs - 1], kernel, traits & Transcendental ? Flushes : 0u,
                      traits};
  t[name + "_f16"] = {kTypes[0][inputs - 1], kernel, inputs == 3 ? KeepsHalf : 0u, traits};
}

template <typename T>
void addCommon(VectorTable &t) {
  auto add = [&](const char *name, unsigned inputs, auto function, u32 traits = 0) {
    addSized<T>(t, name, inputs, lanewise(function), traits);
  };
  add("add", 2, [](T a, T b) { return a + b; });
  add("mul", 2, [](T a, T b) { return a * b; });
  add("fma", 3, [](T a, T b, T c) { return std::fma(a, b, c); });
  add("min", 2, [](T a, T b) { return extremum<false>(a, b); });
  add("max", 2, [](T a, T b) { return extremum<true>(a, b); });
  add("floor", 1, [](T a) { return std::floor(a); });
  add("ceil", 1, [](T a) { return std::ceil(a); });
  add("trunc", 1, [](T a) { return std::trunc(a); });
  add("rndne", 1, [](T a) { return std::nearbyint(a); });
  add("fract", 1,
      [](T a) -> T { return std::min(a - std::floor(a), 1 - Limits<T>::epsilon() / 2); });
  add("frexp_mant", 1, [](T a) {
    int exponent;
    return std::frexp(a, &exponent);
  });
  add("rcp", 1, [](T a) { return 1 / a; }, Transcendental);
  add("sqrt", 1, [](T a) { return std::sqrt(a); }, Transcendental);
  add("rsq", 1, [](T a) -> T { return 1 / std::sqrt(double{a}); }, Transcendental);
  add("div_fixup", 3, [](T a, T b, T c) { return divideFixup(a, b, c); });

  LaneKernel compare = comparison<T>();
  u32 relations = 0;
  for (std::string name : {"f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt",
                           "nle", "neq", "nlt", "tru"}) {
    if (sizeof(T) == 8) {
      t["cmp_" + name + "_f64"] = {"m:dd", compare, 0, 0, nullptr, relations++};
    } else {
      t["cmp_" + name + "_f32"] = {"m:ff", compare, 0, 0, nullptr, relations};
      t["cmp_" + name + "_f16"] = {"m:hh", compare, 0, 0, nullptr, relations++};
    }
  }
}

template <typename T>
i32 exponentOf(T value) {
  return std::isfinite(value) && value != 0 ? std::ilogb(value) + 1 : 0;
}

void addSingle(VectorTable &t) {
  auto add = [&](const char *name, unsigned inputs, auto function, u32 traits = 0) {
    addSized<float>(t, name, inputs, lanewise(function), traits);
  };
  constexpr float kNan = Limits<float>::quiet_NaN();
  add("sub", 2, [](float a, float b) { return a - b; });
  add("subrev", 2, [](float a, float b) { return b - a; });
  add("min3", 3, [](float a, float b, float c) { return extremum<false>(a, b, c); });
  add("max3", 3, [](float a, float b, float c) { return extremum<true>(a, b, c); });
  add("med3", 3, [](float a, float b, float c) { return median(a, b, c); });
  add("minimum3", 3,
      [](float a, float b, float c) { return anyNan(a, b, c) ? +kNan : extremum<false>(a, b, c); });
  add("maximum3", 3,
      [](float a, float b, float c) { return anyNan(a, b, c) ? +kNan : extremum<true>(a, b, c); });
  add("exp", 1, [](float a) { return std::exp2(a); }, Transcendental);
  add("log", 1, [](float a) { return std::log2(a); }, Transcendental);
  add("sin", 1, [](float a) { return sineOfTurns(a); }, Transcendental);
  add("cos", 1, [](float a) { return cosineOfTurns(a); }, Transcendental);
  t["sin_f32"].options = t["cos_f32"].options = 0;
  t["rcp_iflag_f32"] = t["rcp_f32"];
  t["exp_legacy_f32"] = t["exp_f32"];
  t["log_legacy_f32"] = t["log_f32"];

  t["fma_mix_f32"] = {"f:xxx", t["fma_f32"].kernel};
  t["fma_mixlo_f16"] = t["fma_mixhi_f16"] = {"h:xxx", t["fma_f32"].kernel, KeepsHalf};
  t["fmaak_f32"] = t["fmamk_f32"] = t["fma_f32"];
  t["fmac_f32"] = {"f:fff", t["fma_f32"].kernel, Accumulates};
  t["fma_f16"].kernel =
      lanewise([](float a, float b, float c) { return roundToOdd(double{a} * b + c); });
  t["fmac_f16"] = {"h:hhh", t["fma_f16"].kernel, Accumulates};
  t["fract_f16"].kernel =
      lanewise([](float a) -> float { return std::min(a - std::floor(a), 1 - 0x1p-11f); });

  // The unfused forms round the product, and have no denormals.
  LaneKernel mad = lanewise([](float a, float b, float c) { return flushed(a * b) + c; });
  t["mad_f32"] = t["madak_f32"] = t["madmk_f32"] = {"f:fff", mad, Flushes};
  t["mac_f32"] = {"f:fff", mad, Flushes | Accumulates};
  LaneKernel halfMad =
      lanewise([](float a, float b, float c) { return fromHalf(flushHalf(toHalf(a * b))) + c; });
  t["mad_f16"] = {"h:hhh", halfMad, Flushes | KeepsHalf};
  t["madak_f16"] = t["madmk_f16"] = t["mad_legacy_f16"] = {"h:hhh", halfMad, Flushes};
  t["mac_f16"] = {"h:hhh", halfMad, Flushes | Accumulates};
  t["fma_legacy_f16"] = {"h:hhh", t["fma_f16"].kernel};
  t["div_fixup_legacy_f16"] = {"h:hhh", t["div_fixup_f16"].kernel};
  t["mul_legacy_f32"] = {"f:ff",
                         lanewise([](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; })};
  t["mad_legacy_f32"] = {"f:fff", lanewise([](float a, float b, float c) {
                           return (a == 0 || b == 0 ? 0 : flushed(a * b)) + c;
                         }),
                         Flushes};

  LaneKernel dot = lanewise([](float a0, float a1, float b0, float b1, float c) -> float {
    return double{a0} * b0 + double{a1} * b1 + c;
  });
  t["dot2_f32_f16"] = {"f:hhhhf", dot, SplitsHalves, Dot};
  t["dot2_f32_bf16"] = {"f:bbbbf", dot, SplitsHalves, Dot};
  t["dot2c_f32_f16"] = {"f:hhhhf", dot, SplitsHalves | Accumulates, Dot};
  t["dot2c_f32_bf16"] = {"f:bbbbf", dot, SplitsHalves | Accumulates, Dot};

  LaneKernel scale = lanewise([](float a, i32 b) { return scaleByPower(a, b); });
  t["ldexp_f32"] = {"f:fu", scale};
  t["ldexp_f16"] = {"h:hs", scale};
  LaneKernel exponent = lanewise([](float a) { return exponentOf(a); });
  t["frexp_exp_i32_f32"] = {"u:f", exponent};
  t["frexp_exp_i16_f16"] = {"s:h", exponent};
  t["cmp_class_f32"] = {"m:uu", lanewise([](u32 a, u32 b) { return inClass<23, 32>(a, b); })};
  t["cmp_class_f16"] = {"m:wu", lanewise([](u32 a, u32 b) { return inClass<10, 16>(a, b); })};
  t["div_scale_f32"] = {"fm:fff",
                        lanewise([](float a, float b, float c) { return divideScale(a, b, c); })};
  t["div_fmas_f32"] = {"f:fffm", lanewise([](float a, float b, float c, u32 scaled) {
                         return divideFma<float, double>(a, b, c, scaled);
                       }),
                       0, DivFmas};
}

void addDouble(VectorTable &t) {
  t["fma_f64"].traits |= Fma64;
  t["fmac_f64"] = t["fma_f64"];
  t["fmac_f64"].options = Accumulates;
  t["ldexp_f64"] = {"d:du", lanewise([](double a, i32 b) { return std::ldexp(a, b); })};
  t["frexp_exp_i32_f64"] = {"u:d", lanewise([](double a) { return exponentOf(a); })};
  t["cmp_class_f64"] = {"m:qu", lanewise([](u64 a, u32 b) { return inClass<52, 64>(a, b); })};
  t["trig_preop_f64"] = {"d:du", lanewise([](double a, u32 b) { return twoOverPiSegment(a, b); })};
  t["div_scale_f64"] = {
      "dm:ddd", lanewise([](double a, double b, double c) { return divideScale(a, b, c); })};
  t["div_fmas_f64"] = {"d:dddm", lanewise([](double a, double b, double c, u32 scaled) {
                         return divideFma<double, long double>(a, b, c, scaled);
                       }),
                       0, DivFmas};
}

} // namespace

void addFloatOperations(VectorTable &table) {
  addCommon<float>(table);
  addCommon<double>(table);
  addSingle(table);
  addDouble(table);
}

} // namespace tw::emulator
