// Conversions that take one value of a lane to one result. Conversions.cpp has the packed ones.
#include "emulator/exec/VectorOperations.h"

#include <algorithm>
#include <limits>

namespace tw::emulator {
namespace {

using enum VectorOperation::Option;

/// Truncates and saturates; NaN gives 0.
template <typename Integer, typename Result = Integer>
Result toInteger(double value) {
  using Limits = std::numeric_limits<Integer>;
  return static_cast<Integer>(
      std::isnan(value) ? 0 : std::clamp<double>(value, Limits::min(), Limits::max()));
}

u32 toUnorm(float value) { return toInteger<u16>(std::nearbyint(value * 65535.0)); }

u32 toSnorm(float value) {
  return toInteger<i16>(std::nearbyint(std::max(value, -1.0f) * 32767.0)) & 0xffff;
}

u32 toHalfTowardZero(float value) {
  u32 nearest = toHalf(value);
  return nearest - (std::fabs(fromHalf(nearest)) > std::fabs(value));
}

/// The parameter says whether fp8 and bf8 are the OCP formats.
template <bool Bf8, unsigned Count>
void fromFp8(const LaneInputs &in, LaneOutputs &out) {
  const float *values = findSmallFloat(Bf8 ? "bf8" : "fp8", in.parameter)->table();
  for (unsigned item = 0; item < Count; ++item)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      out.rows[item][lane] = asBits(values[(*in.rows[0][0])[lane] >> 8 * item & 0xff]);
}

} // namespace

void addConversionOperations(VectorTable &t) {
  LaneKernel same = lanewise([](float a) { return a; });
  t["cvt_f16_f32"] = {"h:f", same};
  t["cvt_f32_f16"] = {"f:h", same};
  t["cvt_f32_bf16"] = {"f:b", same};
  t["cvt_f32_f64"] = {"f:d", lanewise([](double a) -> float { return a; })};
  t["cvt_f64_f32"] = {"d:f", lanewise([](float a) -> double { return a; })};

  LaneKernel fromSigned = lanewise([](i32 a) -> float { return a; });
  t["cvt_f32_i32"] = {"f:u", fromSigned};
  t["cvt_f16_i16"] = {"h:s", fromSigned};
  t["cvt_f16_u16"] = {"h:w", fromSigned};
  t["cvt_f32_u32"] = {"f:u", lanewise([](u32 a) -> float { return a; })};
  t["cvt_f64_i32"] = {"d:u", lanewise([](i32 a) -> double { return a; })};
  t["cvt_f64_u32"] = {"d:u", lanewise([](u32 a) -> double { return a; })};
  LaneKernel fromByte =
      lanewise([](i32 a, Parameter shift) -> float { return a >> shift.value & 0xff; });
  for (u32 byte = 0; byte < 4; ++byte)
    t["cvt_f32_ubyte" + std::to_string(byte)] = {"f:u", fromByte, 0, 0, nullptr, 8 * byte};
  t["cvt_off_f32_i4"] = {"f:u", lanewise([](u32 a) { return i32(signExtend(a, 4)) / 16.0f; })};

  t["cvt_i32_f32"] = {"u:f", lanewise([](float a) { return toInteger<i32>(a); })};
  t["cvt_u32_f32"] = {"u:f", lanewise([](float a) { return toInteger<u32>(a); })};
  t["cvt_i32_f64"] = {"u:d", lanewise([](double a) { return toInteger<i32>(a); })};
  t["cvt_u32_f64"] = {"u:d", lanewise([](double a) { return toInteger<u32>(a); })};
  t["cvt_i16_f16"] = {"s:h", lanewise([](float a) { return toInteger<i16, i32>(a); })};
  t["cvt_u16_f16"] = {"w:h", lanewise([](float a) { return toInteger<u16, u32>(a); })};
  t["cvt_flr_i32_f32"] = {"u:f", lanewise([](float a) { return toInteger<i32>(std::floor(a)); })};
  t["cvt_rpi_i32_f32"] = {"u:f",
                          lanewise([](float a) { return toInteger<i32>(std::floor(a + 0.5)); })};
  for (const char *name : {"cvt_i32_f32", "cvt_u32_f32", "cvt_i32_f64", "cvt_u32_f64"})
    t[name].saturating = t[name].kernel;

  t["cvt_norm_u16_f16"] = {"w:h", lanewise([](float a) { return toUnorm(a); })};
  t["cvt_norm_i16_f16"] = {"w:h", lanewise([](float a) { return toSnorm(a); })};
  LaneKernel unorms = lanewise([](float a, float b) { return toUnorm(a) | toUnorm(b) << 16; });
  LaneKernel snorms = lanewise([](float a, float b) { return toSnorm(a) | toSnorm(b) << 16; });
  t["cvt_pknorm_u16_f32"] = {"u:ff", unorms, Merges};
  t["cvt_pknorm_u16_f16"] = {"u:hh", unorms, Merges};
  t["cvt_pknorm_i16_f32"] = {"u:ff", snorms, Merges};
  t["cvt_pknorm_i16_f16"] = {"u:hh", snorms, Merges};
  t["cvt_pk_u8_f32"] = t["cvt_pkaccum_u8_f32"] = {
      "u:fuu", lanewise([](float a, u32 byte, u32 old) {
        unsigned shift = (byte & 3) * 8;
        return (old & ~(0xffu << shift)) | toInteger<u8, u32>(std::nearbyint(a)) << shift;
      }),
      Merges};
  t["cvt_pkaccum_u8_f32"].options |= Accumulates;

  t["cvt_pkrtz_f16_f32"] = {"u:ff", lanewise([](float a, float b) {
                              return toHalfTowardZero(a) | toHalfTowardZero(b) << 16;
                            }),
                            Merges};
  t["cvt_pk_f16_f32"] = {
      "u:ff", lanewise([](float a, float b) { return toHalf(a) | toHalf(b) << 16; }), Merges};
  t["cvt_pk_bf16_f32"] = {
      "u:ff", lanewise([](float a, float b) { return toBfloat(a) | toBfloat(b) << 16; }), Merges};
  t["cvt_f32_fp8"] = {"f:u", fromFp8<false, 1>};
  t["cvt_f32_bf8"] = {"f:u", fromFp8<true, 1>};
  t["cvt_pk_f32_fp8"] = {"q:u", fromFp8<false, 2>};
  t["cvt_pk_f32_bf8"] = {"q:u", fromFp8<true, 2>};
}

} // namespace tw::emulator
