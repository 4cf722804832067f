#include "compiler/amdgcn/schedule/Timing.h"

namespace tw::amdgcn {
namespace {

constexpr int kTranscendentalSlots = 4;
/// How much work a wave can queue for LDS or for the cache before it stalls.
constexpr int kQueueSlots = 16;

/// The dwords that each lane moves.
int dwordsOf(const Instr &instr) {
  if (instr.has(ToLds))
    return instr.has(Since950) ? 4 : 1;
  if (!instr.results.empty())
    return instr.results[0].size;
  int data = 0;
  for (const Operand &operand : llvm::drop_begin(instr.operands))
    data += operand.size;
  return instr.isVmem() ? instr.operands.back().size : data;
}

} // namespace

int transferSlots(const Instr &instr, Chip chip) {
  // A dword for each lane of four waves is 1 KiB. L1 moves 64 bytes in a cycle, and LDS 128, or 256
  // when gfx950 reads.
  if (instr.isVmem())
    return 4 * dwordsOf(instr);
  if (instr.format() != Format::Lds)
    return 0;
  return (chip == Chip::Gfx950 && !instr.has(Writes) ? 1 : 2) * dwordsOf(instr);
}

int forwardingSlots(const Program &program, const Instr &first, const Instr &second) {
  if (first.format() == Format::Mfma)
    return second.format() == Format::Mfma || second.op == Opcode::pack ? 0 : 4;
  if (first.format() != Format::Valu)
    return 0;
  if (program.bankOf(first.results.back()) == Bank::Sgpr)
    return second.isVmem() ? 5 : 2;
  return second.format() == Format::Mfma ? 2 : first.has(Transcendental | Forwards);
}

int Clock::earliestStart(const Instr &instr) const {
  int ready = 0;
  if (instr.format() == Format::Mfma)
    ready = matrixFree;
  else if (instr.format() == Format::Lds)
    ready = ldsFree - kQueueSlots;
  else if (instr.isVmem())
    ready = std::max(cacheFree - kQueueSlots, instr.has(ToLds) ? m0Free : 0);
  else if (instr.op == Opcode::fence)
    ready = std::max(instr.imm & LdsAccesses ? ldsDone : 0,
                     instr.imm & LoadsToLds ? loadsToLdsDone : 0);
  return std::max(time, ready);
}

int Clock::issue(const Instr &instr, int slot) {
  bool isFree = instr.op == Opcode::pack || instr.op == Opcode::order;
  time = slot + (instr.has(Transcendental) ? kTranscendentalSlots : !isFree);
  if (instr.format() == Format::Mfma)
    return matrixFree = slot + instr.passes(chip);
  if (instr.format() == Format::Smem)
    return slot + kSmemLatency;
  if (instr.format() == Format::Lds) {
    ldsFree = std::max(ldsFree, slot) + transferSlots(instr, chip);
    return ldsDone = ldsFree + kLdsLatency;
  }
  if (!instr.isVmem())
    return time;
  cacheFree = std::max(cacheFree, slot) + transferSlots(instr, chip);
  if (instr.has(ToLds)) {
    // The next one sets M0, and then needs a wait state.
    m0Free = slot + 2;
    loadsToLdsDone = cacheFree + kVmemLatency;
  }
  return cacheFree + kVmemLatency;
}

} // namespace tw::amdgcn
