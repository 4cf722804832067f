#include "emulator/exec/Timing.h"

#include <algorithm>

namespace tw::emulator {
namespace {

constexpr unsigned kCacheBytesPerCycle = 64;
constexpr unsigned kLdsBytesPerCycle = 256;

} // namespace

void Timing::reset(std::optional<u64> seed, u64 workgroup) {
  std::ranges::fill(matrixFree, 0);
  ldsFree = cacheFree = 0;
  if (seed)
    random.emplace(scramble(scramble(*seed) + workgroup));
}

Cycle Timing::request(const Instruction &inst, Cycle now) {
  Cycle latency = inst.unit == Unit::Vmem  ? kMemoryLatency
                  : inst.unit == Unit::Lds ? kLdsLatency
                                           : kScalarLatency;
  // From a quarter of the usual latency, as for a hit in L1, to four times.
  if (random)
    latency = latency * (1 + (*random)() % 16) / 4;
  if (inst.unit == Unit::Smem)
    return now + latency;
  bool toLds = inst.unit == Unit::Lds;
  Cycle &free = toLds ? ldsFree : cacheFree;
  unsigned bytes = std::max<unsigned>(inst.laneBytes, 4) * kLanes;
  free = std::max(free, now) + bytes / (toLds ? kLdsBytesPerCycle : kCacheBytesPerCycle);
  return free + latency;
}

Cycle Timing::randomStall() {
  // Half of the time none; otherwise each power of two up to 4096 cycles is as likely a bound.
  unsigned scale = (*random)() % 26;
  return scale > 12 ? 0 : (*random)() % (1u << scale);
}

} // namespace tw::emulator
