// Branches, waits, barriers, and the scalar instructions that touch state other than SGPRs.
#include "emulator/exec/Bind.h"
#include "emulator/exec/Workgroup.h"

#include <unordered_map>

namespace tw::emulator {
namespace {

void nothing(Wave &, const Instruction &) {}

void jump(Wave &wave, const Instruction &inst) {
  wave.pc = inst.target;
  wave.now += kIssueCycles * kTakenBranchStates;
  ++wave.group.eventsOf(inst).taken;
}

template <bool IfZero>
void branch(Wave &wave, const Instruction &inst) {
  u64 value = wave.scalar(inst.src[0]);
  if (wave.tainted) {
    Taint taint = wave.undefined.bits(inst.src[0], inst);
    if (!(value & ~taint.mask))
      wave.requireDefined(taint, "decides a branch");
  }
  if ((value == 0) == IfZero)
    jump(wave, inst);
}

void setResult(Wave &wave, const Instruction &inst, u64 value) {
  wave.setScalar(inst.dst, value);
  if (wave.tainted)
    wave.undefined.setBits(inst.dst, {});
}

u64 definedSource(Wave &wave, const Instruction &inst, const char *use) {
  if (wave.tainted)
    wave.requireDefined(wave.undefined.bits(inst.src[0], inst), use);
  return wave.scalar(inst.src[0]);
}

void getPc(Wave &wave, const Instruction &inst) {
  setResult(wave, inst, wave.program().object.base() + inst.offset + inst.size);
}

void call(Wave &wave, const Instruction &inst) {
  getPc(wave, inst);
  jump(wave, inst);
}

void setPc(Wave &wave, const Instruction &inst) {
  u64 address = definedSource(wave, inst, "is the target of a jump");
  wave.pc = wave.program().at(address - wave.program().object.base());
  if (wave.pc == kNoInstruction)
    wave.fail({"the jump to " + hex(address) + " reaches no function of this code object", nullptr,
               "check the function pointer or the return address", FaultKind::Address});
  if (inst.dst)
    getPc(wave, inst);
}

void wait(Wave &wave, const Instruction &inst) {
  wave.now = std::max(wave.now, wave.waits.wait(WaitFields(inst)));
  if (wave.checks)
    wave.waits.updatePending();
}

void sleep(Wave &wave, const Instruction &) {
  Hostcall *host = wave.group.dispatch.hostcall.get();
  if (!host || !host->serve(wave))
    wave.state = Wave::Yielded;
}

void trap(Wave &wave, const Instruction &inst) {
  // Without a debugger the trap handler returns from llvm.debugtrap.
  constexpr u32 kDebugTrap = 3;
  if (field(inst.words[0], 7, 0) != kDebugTrap)
    wave.fail({"the kernel trapped", nullptr, "find the assertion or abort that leads here",
               FaultKind::Trap});
}

/// The operand of s_getreg and s_setreg.
struct HardwareField {
  enum : u32 { Mode = 1, Status = 2, HardwareId = 4, Apertures = 15, XccId = 20 };
  explicit HardwareField(const Instruction &inst)
      : id(field(inst.words[0], 5, 0)), shift(field(inst.words[0], 10, 6)),
        mask(lowBits(field(inst.words[0], 15, 11) + 1) << shift) {}
  u32 id, shift, mask;
};

void getHardwareRegister(Wave &wave, const Instruction &inst) {
  HardwareField part(inst);
  u32 value = 0;
  if (part.id == HardwareField::Mode)
    value = wave.mode.bits;
  else if (part.id == HardwareField::Status)
    value = wave.scalars[kScc] | (wave.exec() == 0) << 9 | (wave.pair(kVcc) == 0) << 10;
  else if (part.id == HardwareField::HardwareId)
    value = wave.number / kSimdsPerComputeUnit | wave.number % kSimdsPerComputeUnit << 4;
  else if (part.id == HardwareField::Apertures)
    value = kPrivateAperture >> 48 | kSharedAperture >> 48 << 16;
  else if (part.id == HardwareField::XccId)
    value = wave.group.number % 8;
  setResult(wave, inst, (value & part.mask) >> part.shift);
}

void setHardwareRegister(Wave &wave, const Instruction &inst) {
  HardwareField part(inst);
  u32 value = inst.src[0] ? definedSource(wave, inst, "sets a hardware register") : inst.words[1];
  if (part.id == HardwareField::Mode)
    wave.mode.bits = (wave.mode.bits & ~part.mask) | (value << part.shift & part.mask);
}

void setM0Field(Wave &wave, u32 mask, u32 value) {
  wave.scalars[kM0] = (wave.scalars[kM0] & ~mask) | (value & mask);
  wave.undefined.set(kM0, mask, {});
}

void setIndex(Wave &wave, const Instruction &inst) {
  setM0Field(wave, 0xff, definedSource(wave, inst, "indexes registers"));
}

void indexingOn(Wave &wave, const Instruction &inst) {
  setIndex(wave, inst);
  setM0Field(wave, 0xf000, field(inst.words[0], 11, 8) << 12);
  wave.mode.bits |= Mode::kIndexing;
}

/// s_movrels and s_movreld add M0 to the number of their source or their result.
template <bool MovesSource>
void moveRelative(Wave &wave, const Instruction &inst) {
  Operand from = inst.src[0], to = inst.dst;
  Operand &moved = MovesSource ? from : to;
  u64 first = u64{moved.first} + wave.scalars[kM0];
  if (moved.kind != Operand::Scalar ||
      first + moved.dwords > std::min(wave.program().kernel.scalarRegisters, kSgprCount))
    wave.fail({"the index in M0 leads past the SGPRs that the kernel declares", nullptr,
               "keep the index within the array"});
  moved.first = first;
  if (wave.checks) {
    Instruction actual = inst;
    actual.src[0] = from;
    actual.dst = to;
    actual.reads = actual.writes = {};
    actual.collectRegisters();
    wave.waits.check(wave, actual);
    wave.setUndefinedBits(to, wave.undefined.bits(from, inst));
  }
  wave.setScalar(to, wave.scalar(from));
}

struct Control {
  Handler run;
  Unit unit = Unit::Salu;
  u32 traits = 0;
  /// An input that the encoding does not name.
  Operand implicit = {};
};

const std::unordered_map<std::string_view, Control> &controls() {
  const Operand scc = Operand::scalar(kScc, 1), vcc = Operand::scalar(kVcc, 2),
                exec = Operand::scalar(kExec, 2), m0 = Operand::scalar(kM0, 1);
  [[clang::no_destroy]] static const std::unordered_map<std::string_view, Control> table = {
      {"s_endpgm",
       {[](Wave &wave, const Instruction &) { wave.state = Wave::Ended; }, Unit::Branch, End}},
      {"s_barrier",
       {[](Wave &wave, const Instruction &) { wave.state = Wave::AtBarrier; }, Unit::Barrier}},
      {"s_waitcnt", {wait, Unit::Wait}},
      {"s_sleep", {sleep, Unit::Nop}},
      {"s_nop", {nothing, Unit::Nop}},
      {"s_trap", {trap}},
      {"s_branch", {jump, Unit::Branch, Jump}},
      {"s_cbranch_scc0", {branch<true>, Unit::Branch, ConditionalJump, scc}},
      {"s_cbranch_scc1", {branch<false>, Unit::Branch, ConditionalJump, scc}},
      {"s_cbranch_vccz", {branch<true>, Unit::Branch, ConditionalJump, vcc}},
      {"s_cbranch_vccnz", {branch<false>, Unit::Branch, ConditionalJump, vcc}},
      {"s_cbranch_execz", {branch<true>, Unit::Branch, ConditionalJump, exec}},
      {"s_cbranch_execnz", {branch<false>, Unit::Branch, ConditionalJump, exec}},
      {"s_getpc_b64", {getPc}},
      {"s_call_b64", {call, Unit::Branch, Jump | Call}},
      {"s_setpc_b64", {setPc, Unit::Branch, IndirectJump}},
      {"s_swappc_b64", {setPc, Unit::Branch, IndirectJump | Call}},
      {"s_getreg_b32", {getHardwareRegister, Unit::Salu, GetHardwareRegister}},
      {"s_setreg_b32", {setHardwareRegister, Unit::Salu, SetHardwareRegister}},
      {"s_setreg_imm32_b32", {setHardwareRegister, Unit::Salu, SetHardwareRegister}},
      {"s_set_gpr_idx_on", {indexingOn}},
      {"s_set_gpr_idx_idx", {setIndex}},
      {"s_set_gpr_idx_mode", {[](Wave &wave, const Instruction &inst) {
         setM0Field(wave, 0xf000, inst.words[0] << 12);
       }}},
      {"s_set_gpr_idx_off",
       {[](Wave &wave, const Instruction &) { wave.mode.bits &= ~Mode::kIndexing; }}},
      {"s_movrels_b32", {moveRelative<true>, Unit::Salu, EarlyM0, m0}},
      {"s_movrels_b64", {moveRelative<true>, Unit::Salu, EarlyM0, m0}},
      {"s_movreld_b32", {moveRelative<false>, Unit::Salu, EarlyM0, m0}},
      {"s_movreld_b64", {moveRelative<false>, Unit::Salu, EarlyM0, m0}},
      // Hints, messages to the host, and branches that only a debugger makes happen.
      {"s_sendmsg", {nothing, Unit::Salu, EarlyM0}},
      {"s_ttracedata", {nothing, Unit::Salu, EarlyM0}},
      {"s_setprio", {nothing}},
      {"s_wakeup", {nothing}},
      {"s_icache_inv", {nothing}},
      {"s_incperflevel", {nothing}},
      {"s_decperflevel", {nothing}},
      {"s_cbranch_cdbgsys", {nothing, Unit::Branch}},
      {"s_cbranch_cdbguser", {nothing, Unit::Branch}},
      {"s_cbranch_cdbgsys_or_user", {nothing, Unit::Branch}},
      {"s_cbranch_cdbgsys_and_user", {nothing, Unit::Branch}},
  };
  return table;
}

} // namespace

bool bindControl(Instruction &inst) {
  auto found = controls().find(inst.mnemonic);
  if (found == controls().end())
    return false;
  const Control &control = found->second;
  inst.run = control.run;
  inst.unit = control.unit;
  inst.traits = control.traits;
  // LLVM lists the base register of s_movreld as an input.
  if (inst.mnemonic.starts_with("s_movreld") && !inst.dst) {
    inst.dst = inst.src[0];
    inst.src[0] = inst.src[1];
    inst.sourceCount = 1;
  }
  if (control.implicit)
    inst.addSource(control.implicit);
  if (inst.mnemonic == "s_nop")
    inst.waitStates = field(inst.words[0], 3, 0) + 1;
  return !inst.mnemonic.starts_with("s_movrel") || inst.dst.kind == Operand::Scalar;
}

} // namespace tw::emulator
