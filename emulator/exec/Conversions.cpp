// Conversions to and from packed narrow floats, with optional scale and stochastic rounding. The
// mnemonic spells them all: v_cvt_[scalef32_][sr_][pk_|pk32_|2xpk16_]TO_FROM.
#include "emulator/base/Floats.h"
#include "emulator/exec/Bind.h"
#include "emulator/exec/Wave.h"

namespace tw::emulator {
namespace {

struct Plan {
  /// Null for f32.
  const SmallFloat *from = nullptr;
  const SmallFloat *to = nullptr;
  unsigned count = 1;
  /// The items alternate between the first two sources if this is 2.
  unsigned dataSources = 1;
  /// Where the items start, if they fill less than a dword.
  unsigned fromShift = 0;
  unsigned toShift = 0;
  bool scaled = false;
  bool stochastic = false;
  u32 absolute = 0;
  u32 negate = 0;

  unsigned fromBits() const { return from ? from->bits() : 32; }
  unsigned toBits() const { return to ? to->bits() : 32; }
  bool partial() const { return count * toBits() < 32; }
};

u32 dwordOf(Wave &wave, const Operand &operand, unsigned dword, unsigned lane) {
  if (operand.kind != Operand::Vector)
    return dword < 2 ? wave.scalar(operand) >> 32 * dword : 0;
  return dword < operand.dwords ? wave.row(operand, dword)[lane] : 0;
}

double readItem(Wave &wave, const Instruction &inst, const Plan &plan, unsigned item,
                unsigned lane) {
  unsigned source = item % plan.dataSources;
  unsigned at = plan.fromShift + item / plan.dataSources * plan.fromBits();
  u32 code = join(dwordOf(wave, inst.src[source], at / 32, lane),
                  dwordOf(wave, inst.src[source], at / 32 + 1, lane)) >>
             at % 32;
  double value = plan.from ? plan.from->decode(code) : asFloat(code);
  value = bit(plan.absolute, source) ? std::fabs(value) : value;
  return bit(plan.negate, source) ? -value : value;
}

void convertLane(Wave &wave, const Instruction &inst, const Plan &plan, unsigned lane) {
  double scale = 1;
  if (plan.scaled) {
    // Only the exponent counts, as in E8M0.
    int exponent = field(dwordOf(wave, inst.src[inst.sourceCount - 1], 0, lane), 30, 23);
    scale = exponent == 255 ? NAN : std::ldexp(1.0, exponent - 127);
  }
  u32 random = plan.stochastic ? dwordOf(wave, inst.src[1], 0, lane) : 0;
  bool saturate = wave.mode.saturatesNarrowFloats();
  u32 result[33] = {};
  for (unsigned item = 0; item < plan.count; ++item) {
    double value = readItem(wave, inst, plan, item, lane);
    value = plan.toBits() > plan.fromBits() ? value * scale : value / scale;
    u64 code = !plan.to          ? asBits(static_cast<float>(value))
               : plan.stochastic ? plan.to->encodeStochastic(value, random, saturate)
                                 : plan.to->encode(value, saturate);
    // The step of v_prng_b32 gives the next item its random bits.
    random = random << 1 ^ (random >> 31 ? 197 : 0);
    unsigned at = plan.toShift + item * plan.toBits();
    result[at / 32] |= code << at % 32;
    result[at / 32 + 1] |= code << at % 32 >> 32;
  }
  if (plan.partial())
    result[0] |= wave.row(inst.dst)[lane] & ~(lowBits(plan.count * plan.toBits()) << plan.toShift);
  for (unsigned dword = 0; dword < inst.dst.dwords; ++dword)
    wave.row(inst.dst, dword)[lane] = result[dword];
}

void convert(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  if (wave.tainted) {
    Taint taint = wave.undefined.lanes(inst.src[0], inst);
    if (plan.dataSources == 2)
      taint.mask &= wave.undefined.lanes(inst.src[1], inst).mask;
    if (plan.scaled)
      taint |= wave.undefined.lanes(inst.src[inst.sourceCount - 1], inst);
    if (plan.partial())
      taint.mask &= wave.undefined.lanes(inst.dst, inst).mask;
    for (unsigned dword = 0; dword < inst.dst.dwords; ++dword)
      wave.undefined.set(inst.dst.first + dword, wave.exec(), taint);
  }
  for (unsigned lane : SetBits{wave.exec()})
    convertLane(wave, inst, plan, lane);
}

} // namespace

bool bindConversion(Instruction &inst, const Chip &chip) {
  std::string_view name = inst.mnemonic;
  if (!consume(name, "v_cvt_"))
    return false;
  Plan plan;
  plan.scaled = consume(name, "scalef32_");
  plan.stochastic = consume(name, "sr_");
  if (!plan.scaled && !plan.stochastic && name != "pk_fp8_f32" && name != "pk_bf8_f32")
    return false;
  plan.count = consume(name, "pk_")                                 ? 2
               : consume(name, "pk32_") || consume(name, "2xpk16_") ? 32
                                                                    : 1;
  bool ocp = chip.arch == Arch::Gfx950;
  plan.to = findSmallFloat(name.substr(0, name.find('_')), ocp);
  plan.from = findSmallFloat(name.substr(name.find('_') + 1), ocp);
  plan.dataSources = inst.sourceCount - plan.scaled - plan.stochastic;

  u32 selectors = field(inst.bits(), 14, 11);
  unsigned fromBits = plan.count * plan.fromBits(), toBits = plan.count * plan.toBits();
  plan.fromShift = fromBits == 8 ? (selectors & 3) * 8 : fromBits == 16 ? (selectors & 1) * 16 : 0;
  plan.toShift = toBits == 8 ? (selectors >> 2) * 8 : toBits == 16 ? (selectors >> 3) * 16 : 0;
  plan.absolute = field(inst.bits(), 10, 8);
  plan.negate = field(inst.bits(), 63, 61);
  if (plan.toShift)
    inst.traits |= PartialWrite;
  if (plan.partial())
    inst.traits |= MergesResult;
  inst.bind(convert, plan);
  return (plan.dataSources == 1 || plan.dataSources == 2) && inst.dst.kind == Operand::Vector &&
         inst.dst.dwords == divideUp(toBits, 32);
}

} // namespace tw::emulator
