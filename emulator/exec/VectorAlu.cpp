// Executes a VectorPlan. All 64 lanes are computed, and EXEC chooses which are stored.
#include "emulator/exec/VectorPlan.h"
#include "emulator/exec/Workgroup.h"

#include <algorithm>
#include <cfenv>

namespace tw::emulator {
namespace {

using enum VectorOperation::Option;
using Input = VectorPlan::Input;

const Row kZeros = {};

/// The low bits of MODE that round to nearest and keep all denormals.
constexpr u32 kUsualMode = 0xf0;

template <typename Function>
void transform(const Row &from, Row &to, Function function) {
  Row result;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    result[lane] = function(from[lane]);
  to = result;
}

void expandMask(u64 mask, Row &row) {
  for (unsigned half = 0; half < kLanes; half += 32)
    for (u32 lane = 0, bits = mask >> half; lane < 32; ++lane)
      row[half + lane] = bits >> lane & 1;
}

u64 collectMask(const Row &row) {
  u32 halves[2] = {};
  for (unsigned half = 0; half < 2; ++half)
    for (u32 lane = 0; lane < 32; ++lane)
      halves[half] |= row[half * 32 + lane] << lane;
  return join(halves[0], halves[1]);
}

void flushDoubles(Row *rows) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    if (!(rows[1][lane] & 0x7ff00000)) {
      rows[0][lane] = 0;
      rows[1][lane] &= 0x80000000;
    }
  }
}

class Execution {
public:
  Execution(Wave &wave, const Instruction &inst)
      : wave(wave), inst(inst), plan(inst.planAs<VectorPlan>()), active(wave.exec()) {
    in.parameter = plan.parameter;
    in.rows[2][0] = &kZeros;
  }

  void run() {
    if (plan.dpp)
      findDppLanes();
    if (wave.tainted)
      propagateUndefined();
    if (plan.plain && (wave.mode.bits & 0xff) == kUsualMode) {
      for (unsigned position = 0; position < plan.inputCount; ++position)
        fetch(plan.steps[0].inputs[position], position);
      plan.kernel(in, out[0]);
    } else {
      for (unsigned step = 0; step < plan.stepCount; ++step)
        runStep(plan.steps[step], out[step]);
      assemble();
    }
    if (plan.resultType != 'm')
      for (unsigned dword = 0; dword < inst.dst.dwords; ++dword)
        wave.row(inst.dst, dword).merge(out[0].rows[dword], active);
    if (plan.hasFlags) {
      u64 mask = collectMask(out[0].flags) & active;
      if (plan.resultType == 'm')
        wave.setScalar(inst.dst, mask);
      if (inst.dst2)
        wave.setScalar(inst.dst2, mask);
    }
  }

private:
  u64 permuted(u64 lanes) const {
    u64 result = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      result |= (lanes >> plan.dpp->source[lane] & 1) << lane;
    return result;
  }

  /// A source lane that EXEC has off counts as missing.
  void findDppLanes() {
    sourced = plan.dpp->valid & (active == kAllLanes ? active : permuted(active));
    active &= plan.dpp->enabled & (plan.dpp->readsZero ? kAllLanes : sourced);
  }

  void fetch(const Input &input, unsigned position) {
    const Operand &operand = inst.src[input.source];
    if (input.type == 'm') {
      expandMask(wave.scalar(operand), spare[position][0]);
      in.rows[position][0] = spare[position];
      return;
    }
    in.rows[position][0] = &wave.read(operand, input.dword, spare[position][0]);
    if (input.wide())
      in.rows[position][1] = &wave.read(operand, 1, spare[position][1]);
  }

  bool flushes(bool kept) const { return !kept || (plan.options & Flushes); }

  void prepare(const Input &input, unsigned position) {
    fetch(input, position);
    const Row **rows = in.rows[position];
    auto change = [&](unsigned dword, auto function) {
      transform(*rows[dword], spare[position][dword], function);
      rows[dword] = &spare[position][dword];
    };
    for (unsigned dword = 0; plan.dpp && input.source == 0 && dword <= input.wide(); ++dword) {
      Row moved;
      for (unsigned lane = 0; lane < kLanes; ++lane)
        moved[lane] = (*rows[dword])[plan.dpp->source[lane]];
      moved.merge(kZeros, ~sourced);
      rows[dword] = &(spare[position][dword] = moved);
    }
    if (input.width < 32 || input.keep != ~0u || input.flip) {
      unsigned left = 32 - input.width - input.shift, right = 32 - input.width;
      u32 keep = input.keep & (input.signExtends ? ~0u : lowBits(input.width)), flip = input.flip;
      change(input.wide(), [=](u32 x) { return (i32(x << left) >> right & keep) ^ flip; });
    }
    bool flush = flushes(wave.mode.keepsInputDenormals(input.type == 'f'));
    if (input.type == 'h') {
      if (flush)
        change(0, flushHalf);
      change(0, [](u32 x) { return asBits(fromHalf(x)); });
    } else if (input.type == 'b') {
      change(0, [](u32 x) { return x << 16; });
    } else if (input.type == 'f' && flush) {
      change(0, [](u32 x) { return flushFloat(x); });
    } else if (input.type == 'd' && flush) {
      for (unsigned dword = 0; dword < 2; ++dword)
        change(dword, [](u32 x) { return x; });
      flushDoubles(spare[position]);
    }
  }

  template <typename T>
  T scaleAndClamp(T value) const {
    // The hardware ignores an output modifier in IEEE mode, or if it keeps denormals.
    if (!wave.mode.ieee() && !wave.mode.keepsOutputDenormals(plan.resultType == 'f'))
      value *= plan.outputScale;
    if (!plan.clamps || (std::isnan(value) && !wave.mode.clampsNanToZero()))
      return value;
    return value > 0 ? std::min<T>(value, 1) : 0;
  }

  void finishDouble(Row *rows) const {
    for (unsigned lane = 0; (plan.clamps || plan.outputScale != 1) && lane < kLanes; ++lane) {
      auto value = std::bit_cast<double>(join(rows[0][lane], rows[1][lane]));
      auto bits = std::bit_cast<u64>(scaleAndClamp(value));
      rows[0][lane] = bits;
      rows[1][lane] = bits >> 32;
    }
    if (!wave.mode.keepsOutputDenormals(false))
      flushDoubles(rows);
  }

  void finishFloat(Row &row) const {
    bool single = plan.resultType == 'f';
    if (plan.clamps || plan.outputScale != 1)
      transform(row, row, [&](u32 x) { return asBits(scaleAndClamp(asFloat(x))); });
    if (!single && wave.mode.saturatesNarrowFloats())
      transform(row, row, [](u32 x) {
        return std::isfinite(asFloat(x)) ? asBits(std::clamp(asFloat(x), -65504.0f, 65504.0f)) : x;
      });
    if (!single)
      transform(row, row, [](u32 x) { return toHalf(asFloat(x)); });
    if (flushes(wave.mode.keepsOutputDenormals(single)))
      transform(row, row, [=](u32 x) { return single ? flushFloat(x) : flushHalf(x); });
  }

  void runStep(const VectorPlan::Step &step, LaneOutputs &result) {
    for (unsigned position = 0; position < plan.inputCount; ++position)
      prepare(step.inputs[position], position);
    char type = plan.resultType;
    bool rounds = type == 'f' || type == 'h' || type == 'd';
    unsigned rounding = rounds ? wave.mode.rounding(type == 'f') : 0;
    constexpr int kRoundings[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    if (rounding)
      std::fesetround(kRoundings[rounding]);
    plan.kernel(in, result);
    Row &row = result.rows[0];
    if (type == 'd') {
      finishDouble(result.rows);
    } else if (rounds) {
      finishFloat(row);
    } else if (type == 'w' || type == 's') {
      i32 least = type == 's' ? -32768 : 0;
      if (plan.clamps)
        transform(row, row, [=](u32 x) { return std::clamp<i32>(x, least, least + 65535); });
      transform(row, row, [](u32 x) { return x & 0xffff; });
    }
    if (rounding)
      std::fesetround(FE_TONEAREST);
  }

  /// Puts the steps' results where they belong, in out[0].
  void assemble() {
    Row &row = out[0].rows[0];
    const VectorPlan::Step &step = plan.steps[0];
    if (plan.stepCount == 2 && plan.steps[1].dword) {
      out[0].rows[1] = out[1].rows[0];
    } else if (plan.stepCount == 2) {
      for (unsigned lane = 0; lane < kLanes; ++lane)
        row[lane] |= out[1].rows[0][lane] << 16;
    } else if (step.width < 32 &&
               (step.shift || step.width < 16 || plan.rest != VectorPlan::Zeroed ||
                inst.encoding == Encoding::Sdwa)) {
      unsigned shift = step.shift, unused = 32 - step.width;
      u32 part = lowBits(step.width) << shift;
      u32 written = plan.rest == VectorPlan::SignExtended ? ~0u : part;
      u32 kept = plan.rest == VectorPlan::Kept ? ~part : 0;
      Row old = wave.row(inst.dst);
      for (unsigned lane = 0; lane < kLanes; ++lane)
        row[lane] =
            (u32(i32(row[lane] << unused) >> unused) << shift & written) | (old[lane] & kept);
    }
  }

  Taint undefinedInput(const Input &input, unsigned dword) const {
    const Operand &operand = inst.src[input.source];
    if (input.type == 'm')
      return wave.undefined.bits(operand, inst);
    Taint taint = wave.undefined.lanes(operand, input.dword + dword, inst);
    if (taint && plan.dpp && input.source == 0)
      taint.mask = permuted(taint.mask) & sourced;
    return taint;
  }

  Taint undefinedResult(const VectorPlan::Step &step, bool lowOnly) const {
    if (plan.options & Selects) {
      u64 picks = wave.scalar(inst.src[2]);
      return (undefinedInput(step.inputs[0], 0) & ~picks) |
             (undefinedInput(step.inputs[1], 0) & picks) | undefinedInput(step.inputs[2], 0);
    }
    bool anyVector =
        std::ranges::any_of(inst.src, [](auto &s) { return s.kind == Operand::Vector; });
    Taint any;
    u64 all = kAllLanes;
    for (unsigned position = 0; position < plan.inputCount; ++position) {
      const Input &input = step.inputs[position];
      for (unsigned dword = 0; dword <= (input.wide() && !lowOnly); ++dword) {
        Taint taint = undefinedInput(input, dword);
        any |= taint;
        // Beside vector data, a scalar is taken for a mask or a selector.
        if (inst.src[input.source].kind == (anyVector ? Operand::Vector : Operand::Scalar))
          all &= taint.mask;
      }
    }
    return plan.options & Merges ? any & all : any;
  }

  [[gnu::noinline]] void propagateUndefined() {
    Taint whole = undefinedResult(plan.steps[0], false);
    Taint dwords[2] = {plan.options & Carries ? undefinedResult(plan.steps[0], true) : whole,
                       whole};
    if (plan.stepCount == 2)
      dwords[1] = undefinedResult(plan.steps[1], false);
    // Like LDS, a dword is defined if any part of it is.
    if (plan.stepCount == 2 && !plan.steps[1].dword)
      dwords[0].mask &= dwords[1].mask;
    if (plan.rest == VectorPlan::Kept)
      dwords[0].mask &= wave.undefined.get(inst.dst.first, inst).mask;
    if (plan.resultType == 'm')
      wave.setUndefinedBits(inst.dst, whole & active);
    else
      for (unsigned dword = 0; dword < inst.dst.dwords; ++dword)
        wave.undefined.set(inst.dst.first + dword, active, dwords[dword]);
    if (inst.dst2)
      wave.setUndefinedBits(inst.dst2, whole & active);
  }

  Wave &wave;
  const Instruction &inst;
  const VectorPlan &plan;
  u64 active;
  /// The lanes that DPP gives a source.
  u64 sourced = kAllLanes;
  LaneInputs in;
  Row spare[kMaxLaneInputs][2];
  LaneOutputs out[2];
};

/// An erratum of gfx90a.
void checkShiftAmount(Wave &wave, const Instruction &inst) {
  static constexpr const char *kRule =
      "on gfx90a a 64-bit shift cannot take its amount from the last allocated VGPR";
  const Kernel &kernel = wave.program().kernel;
  if (wave.group.chip.arch == Arch::Gfx90a && inst.src[0].kind == Operand::Vector &&
      inst.src[0].first + 1 - kFirstVector == kernel.vectorRegisters)
    wave.report(Check::Restriction, kRule,
                {kRule, nullptr, "use another register for the amount, or allocate one more"});
}

} // namespace

void executeVector(Wave &wave, const Instruction &inst) {
  if (inst.is(Shift64) && wave.checks)
    checkShiftAmount(wave, inst);
  Execution(wave, inst).run();
}

} // namespace tw::emulator
