// Vector instructions that move data between lanes, or between a lane and an SGPR.
#include "emulator/exec/Bind.h"
#include "emulator/exec/Wave.h"

namespace tw::emulator {
namespace {

unsigned selectedLane(Wave &wave, const Instruction &inst) {
  if (!inst.src[1])
    return wave.exec() ? std::countr_zero(wave.exec()) : 0;
  if (wave.tainted)
    wave.requireDefined(wave.undefined.bits(inst.src[1], inst) & 63, "selects a lane");
  return wave.scalar(inst.src[1]) % kLanes;
}

void readLane(Wave &wave, const Instruction &inst) {
  unsigned lane = selectedLane(wave, inst);
  if (wave.tainted)
    wave.setUndefinedBits(inst.dst,
                          (wave.undefined.lanes(inst.src[0], inst) & u64{1} << lane).spread());
  wave.setScalar(inst.dst, wave.row(inst.src[0])[lane]);
}

void writeLane(Wave &wave, const Instruction &inst) {
  unsigned lane = selectedLane(wave, inst);
  if (wave.tainted) {
    // A spilled lane mask may have undefined bits that nothing will use.
    Taint taint = wave.undefined.bits(inst.src[0], inst);
    wave.undefined.set(inst.dst.first, u64{1} << lane,
                       taint.mask == 0xffffffff ? taint.spread() : Taint{});
  }
  wave.row(inst.dst)[lane] = wave.scalar(inst.src[0]);
}

/// Lane l + Distance of the first register trades with lane l of the second, for l in Lower.
template <unsigned Distance, u64 Lower>
void swap(Wave &wave, const Instruction &inst) {
  u64 upper = wave.exec() & Lower << Distance, lower = wave.exec() & Lower;
  Row first = wave.row(inst.dst), second = wave.row(inst.dst2);
  for (unsigned lane : SetBits{upper})
    wave.row(inst.dst)[lane] = second[lane - Distance];
  for (unsigned lane : SetBits{lower})
    wave.row(inst.dst2)[lane] = first[lane + Distance];
  if (!wave.tainted)
    return;
  Taint a = wave.undefined.lanes(inst.dst, inst), b = wave.undefined.lanes(inst.dst2, inst);
  wave.undefined.set(inst.dst.first, upper, {b.mask << Distance, b.origin});
  wave.undefined.set(inst.dst2.first, lower, {a.mask >> Distance, a.origin});
}

bool bindSwap(Instruction &inst, Handler handler, u32 traits) {
  inst.run = handler;
  inst.traits = traits;
  inst.addSource(inst.dst);
  inst.addSource(inst.dst2);
  return inst.dst.kind == Operand::Vector && inst.dst2.kind == Operand::Vector;
}

} // namespace

bool bindLaneOperation(Instruction &inst) {
  const std::string &name = inst.mnemonic;
  if (name == "v_nop" || name == "v_clrexcp") {
    inst.run = [](Wave &, const Instruction &) {};
    return true;
  }
  if (name == "v_readlane_b32" || name == "v_readfirstlane_b32") {
    inst.run = readLane;
    inst.traits = ReadLane | CrossLane;
    return inst.dst.kind == Operand::Scalar && inst.src[0].kind == Operand::Vector &&
           inst.src[1].kind != Operand::Vector;
  }
  if (name == "v_writelane_b32") {
    inst.run = writeLane;
    inst.traits = WriteLane | CrossLane | MergesResult;
    return inst.src[0].kind != Operand::Vector && inst.src[1].kind != Operand::Vector;
  }
  if (name == "v_swap_b32")
    return bindSwap(inst, swap<0, kAllLanes>, 0);
  if (name == "v_permlane16_swap_b32")
    return bindSwap(inst, swap<16, 0x0000ffff0000ffff>, LaneSwap | CrossLane);
  if (name == "v_permlane32_swap_b32")
    return bindSwap(inst, swap<32, 0x00000000ffffffff>, LaneSwap | CrossLane);
  return false;
}

} // namespace tw::emulator
