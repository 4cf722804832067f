// Reads the modifiers of the vector encodings ("Vector ALU Formats" in the ISA guides).
#include "emulator/exec/Bind.h"
#include "emulator/exec/VectorPlan.h"

#include <algorithm>

namespace tw::emulator {
namespace {

using enum VectorOperation::Option;
using Input = VectorPlan::Input;

const VectorTable &operations() {
  [[clang::no_destroy]] static const VectorTable table = [] {
    VectorTable all;
    addIntegerOperations(all);
    addFloatOperations(all);
    addConversionOperations(all);
    return all;
  }();
  return table;
}

bool isNarrow(char type) { return type == 'h' || type == 'b' || type == 'w' || type == 's'; }
bool isFloat(char type) { return type == 'h' || type == 'f' || type == 'd'; }

/// The lane that `lane` reads under a DPP control, or -1.
int dppSource(u32 control, int lane) {
  int row = lane & ~15, place = lane & 15, amount = control & 15;
  if (control < 0x100)
    return (lane & ~3) + (control >> (lane & 3) * 2 & 3);
  switch (control < 0x130 || control >= 0x150 ? control & ~15 : control) {
  case 0x100:
    return place + amount < 16 ? lane + amount : -1;
  case 0x110:
    return place >= amount ? lane - amount : -1;
  case 0x120:
    return row + ((place - amount) & 15);
  case 0x130:
    return lane < 63 ? lane + 1 : -1;
  case 0x134:
    return (lane + 1) & 63;
  case 0x138:
    return lane - 1;
  case 0x13c:
    return (lane - 1) & 63;
  case 0x140:
    return lane ^ 15;
  case 0x141:
    return lane ^ 7;
  case 0x142:
    return row - 1;
  case 0x143:
    return lane >= 32 ? 31 : -1;
  case 0x150:
    return row + amount;
  default:
    return -1;
  }
}

Dpp readDpp(u32 word) {
  Dpp dpp;
  dpp.readsZero = bit(word, 19);
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    int source = dppSource(field(word, 16, 8), lane);
    dpp.source[lane] = std::max(source, 0);
    dpp.valid |= u64{source >= 0} << lane;
    dpp.enabled |= u64{bit(word, 28 + lane / 16) && bit(word, 24 + lane / 4 % 4)} << lane;
  }
  return dpp;
}

class Binder {
public:
  Binder(Instruction &inst, const VectorOperation &operation, bool packed)
      : inst(inst), operation(operation), bits(inst.bits()), packed(packed) {
    std::string_view types = operation.types;
    inputTypes = types.substr(types.find(':') + 1);
    plan.kernel = operation.kernel;
    plan.options = operation.options;
    plan.parameter = operation.parameter;
    plan.inputCount = inputTypes.size();
    plan.resultType = types[0];
    plan.hasFlags = types[0] == 'm' || types[1] == 'm';
    plan.stepCount = packed ? 2 : 1;
  }

  bool bind(const Chip &chip) {
    inst.traits = operation.traits;
    addImplicitOperands();
    if (inst.mnemonic.ends_with("p8") || inst.mnemonic.ends_with("bf8"))
      plan.parameter = chip.arch == Arch::Gfx950;
    if (inst.is(Dot) && chip.arch == Arch::Gfx90a && plan.resultType == 'f')
      plan.options |= Flushes;
    if (inst.mnemonic.starts_with("v_bitop3")) {
      plan.parameter = field(bits, 60, 59) << 6 | field(bits, 10, 8) << 3 | field(bits, 63, 61);
      bits &= ~(u64{0x1f} << 59 | 0x700);
    }
    // The carry's register takes the place of abs and op_sel.
    if (inst.encoding == Encoding::Vop3 && plan.hasFlags && plan.resultType != 'm')
      bits &= ~u64{0x7f00};
    if (inst.encoding == Encoding::Dpp) {
      plan.dpp = readDpp(inst.words[1]);
      inst.traits |= CrossLane;
    }
    for (unsigned step = 0; step < plan.stepCount; ++step)
      for (unsigned position = 0; position < plan.inputCount; ++position)
        plan.steps[step].inputs[position] = readInput(position, step);
    if (!readResult() || !fitsOperands())
      return false;
    plan.plain = isPlain();
    inst.bind(executeVector, plan);
    return true;
  }

private:
  void addImplicitOperands() {
    const Operand vcc = Operand::scalar(kVcc, 2);
    std::string_view name = inst.mnemonic;
    if (plan.hasFlags) {
      Operand &mask = plan.resultType == 'm' ? inst.dst : inst.dst2;
      mask = mask ? mask : vcc;
    }
    if (name.starts_with("v_cmpx"))
      inst.dst2 = Operand::scalar(kExec, 2);
    if (operation.options & Accumulates)
      inst.addSource(inst.dst);
    if (inputTypes.back() == 'm' && inst.sourceCount < inputTypes.size())
      inst.addSource(vcc);
    if (name.substr(5).starts_with("ak_") || name.substr(5).starts_with("mk_")) {
      inst.addSource(Operand::constant(inst.words[1]));
      if (name[5] == 'm')
        std::swap(inst.src[1], inst.src[2]);
    }
    if (name.ends_with("_i64") && inst.encoding == Encoding::Vop && inst.size == 8)
      inst.src[0].value = signExtend(inst.words[1], 32);
  }

  static void selectField(Input &input, unsigned shift, unsigned width, bool signExtends) {
    input.shift = shift;
    bool narrowed = isNarrow(input.type) && width >= 16;
    input.width = narrowed ? 16 : width;
    input.signExtends = narrowed ? input.type == 's' : signExtends;
  }

  static void setSign(Input &input, bool absolute, bool negate) {
    u32 sign = isNarrow(input.type) ? 0x8000 : 0x80000000;
    input.keep = (input.type == 'w' ? 0xffff : ~0u) & (absolute ? ~sign : ~0u);
    input.flip = negate ? sign : 0;
  }

  /// SDWA's selectors are four bytes, two words and the dword.
  static std::pair<unsigned, unsigned> sdwaField(u32 selector) {
    return selector < 4   ? std::pair(selector * 8, 8u)
           : selector < 6 ? std::pair((selector - 4) * 16, 16u)
                          : std::pair(0u, 32u);
  }

  void readPackedInput(Input &input, bool high) {
    unsigned source = input.source;
    bool selectsLow = bit(bits, 11 + source);
    bool selectsHigh = bit(bits, source == 2 ? 14 : 59 + source);
    bool negatesLow = bit(bits, 61 + source), negatesHigh = bit(bits, 8 + source);
    if (input.type == 'x') {
      input.type = selectsHigh ? 'h' : 'f';
      selectField(input, selectsHigh && selectsLow ? 16 : 0, 32, false);
      setSign(input, negatesHigh, negatesLow);
      // LLVM spells an inline float as f16 here, whatever the type.
      u32 code = field(bits, 40 + 9 * source, 32 + 9 * source);
      if (!selectsHigh && code >= 240 && code <= 248)
        inst.src[source].value =
            code == 248 ? 0x3e22f983 : asBits(fromHalf(inst.src[source].value));
      return;
    }
    bool upper = high ? selectsHigh : selectsLow;
    if (isNarrow(input.type))
      selectField(input, upper ? 16 : 0, 16, false);
    else if (packed)
      input.dword = upper;
    setSign(input, false, (high ? negatesHigh : negatesLow) && (packed || input.type != 'u'));
  }

  Input readInput(unsigned position, unsigned step) {
    Input input;
    input.type = inputTypes[position];
    bool splits = operation.options & SplitsHalves;
    input.source = splits ? position / 2 : position;
    bool high = splits ? position % 2 : step;
    unsigned source = input.source;
    u32 word = inst.words[1];
    selectField(input, high && isNarrow(input.type) ? 16 : 0, 32, false);
    if (input.type == 'm')
      return input;
    if (inst.encoding == Encoding::Vop3p) {
      readPackedInput(input, high);
    } else if (inst.encoding == Encoding::Vop3) {
      if (isNarrow(input.type) && bit(bits, 11 + source))
        input.shift = 16;
      setSign(input, bit(bits, 8 + source), bit(bits, 61 + source));
    } else if (inst.encoding == Encoding::Sdwa && source < 2) {
      u32 modifiers = word >> (16 + 8 * source);
      auto [shift, width] = sdwaField(modifiers & 7);
      if (width < 32)
        selectField(input, shift, width, bit(modifiers, 3));
      setSign(input, bit(modifiers, 5), bit(modifiers, 4));
    } else if (inst.encoding == Encoding::Dpp && source < 2) {
      setSign(input, bit(word, 21 + 2 * source), bit(word, 20 + 2 * source));
    }
    return input;
  }

  bool readResult() {
    char type = plan.resultType;
    VectorPlan::Step &step = plan.steps[0];
    u32 word = inst.words[1], scale = 0;
    if (type == 'm')
      return true;
    step.width = isNarrow(type) ? 16 : 32;
    if (inst.encoding == Encoding::Vop3 || inst.encoding == Encoding::Vop3p)
      plan.clamps = bit(bits, 15);
    if (inst.encoding == Encoding::Vop3)
      scale = field(bits, 60, 59);

    if (packed) {
      plan.steps[1].width = step.width;
      if (isNarrow(type))
        plan.steps[1].shift = 16;
      else
        plan.steps[1].dword = 1;
    } else if (inst.encoding == Encoding::Sdwa) {
      plan.clamps = bit(word, 13);
      scale = field(word, 15, 14);
      // The conversions from fp8 ignore the result's selector.
      if (u32 selector = field(word, 10, 8); selector != 6 && !inst.mnemonic.ends_with("8")) {
        std::tie(step.shift, step.width) = sdwaField(selector);
        plan.rest = static_cast<VectorPlan::Rest>(field(word, 12, 11));
        inst.traits |= PartialWrite;
      }
    } else if (operation.options & KeepsHalf) {
      plan.rest = VectorPlan::Kept;
      bool mix = inst.encoding == Encoding::Vop3p;
      if (mix ? inst.mnemonic == "v_fma_mixhi_f16" : bit(bits, 14)) {
        step.shift = 16;
        inst.traits |= mix ? 0u : PartialWrite;
      }
    }
    // LLVM takes op_sel_hi of the first source for op_sel of the result.
    if (inst.encoding == Encoding::Vop3p && bit(bits, 59) && !inst.mnemonic.starts_with("v_acc"))
      inst.traits |= DisputedPartialWrite;
    if (plan.rest == VectorPlan::Kept && inst.encoding != Encoding::Vop3)
      inst.traits |= MergesResult;
    if (isFloat(type))
      plan.outputScale = scale == 3 ? 0.5f : static_cast<float>(1 << scale);
    if (plan.clamps && (type == 'u' || type == 'q')) {
      plan.clamps = false;
      plan.kernel = operation.saturating;
    }
    return plan.kernel;
  }

  /// The handler indexes registers by the types, so LLVM's operands must agree with them.
  bool fitsOperands() const {
    for (unsigned step = 0; step < plan.stepCount; ++step) {
      for (unsigned position = 0; position < plan.inputCount; ++position) {
        const Input &input = plan.steps[step].inputs[position];
        const Operand &operand = inst.src[input.source];
        if (!operand || (operand.kind == Operand::Vector &&
                         (input.type == 'm' || input.dword + input.wide() >= operand.dwords)))
          return false;
      }
    }
    if (plan.resultType == 'm')
      return inst.dst.kind == Operand::Scalar;
    bool wide = plan.resultType == 'd' || plan.resultType == 'q' || plan.steps[1].dword;
    return inst.dst.kind == Operand::Vector && inst.dst.dwords == 1 + wide &&
           (!plan.hasFlags || inst.dst2.kind == Operand::Scalar);
  }

  bool isPlain() const {
    const VectorPlan::Step &step = plan.steps[0];
    return !packed && !plan.dpp && !plan.clamps && plan.outputScale == 1 && step.width == 32 &&
           !isNarrow(plan.resultType) && !(plan.options & Flushes) &&
           std::all_of(step.inputs, step.inputs + plan.inputCount, [](const Input &input) {
             return input.width == 32 && input.keep == ~0u && !input.flip;
           });
  }

  Instruction &inst;
  const VectorOperation &operation;
  u64 bits;
  bool packed;
  std::string_view inputTypes;
  VectorPlan plan;
};

/// v_pk_mov_b32 is two moves, each from the dword of its source that op_sel names.
bool bindPackedMove(Instruction &inst) {
  VectorPlan plan;
  plan.kernel = operations().at("mov_b32").kernel;
  plan.inputCount = 1;
  plan.stepCount = 2;
  for (u8 step = 0; step < 2; ++step) {
    plan.steps[step].inputs[0] = {step, bit(inst.bits(), 11 + step)};
    plan.steps[step].dword = step;
  }
  if (bit(inst.bits(), 59))
    inst.traits |= DisputedPartialWrite;
  inst.bind(executeVector, plan);
  return true;
}

} // namespace

bool bindVectorAlu(Instruction &inst, const Chip &chip) {
  if (inst.mnemonic == "v_pk_mov_b32")
    return bindPackedMove(inst);
  std::string_view name = inst.mnemonic;
  consume(name, "v_");
  bool packed = consume(name, "pk_");
  std::string key = consume(name, "cmpx_") ? "cmp_" + std::string(name) : std::string(name);
  auto found = operations().find(key);
  return found != operations().end() && Binder(inst, found->second, packed).bind(chip);
}

} // namespace tw::emulator
