// The rules are those that AMD's Gluon tutorials measured on gfx950;
// docs/internals/emulator-time.md has them. Waves are taken in order of time. One whose instruction
// cannot start tries again when it could, so that it reserves nothing while it waits.
#include "emulator/predict/ComputeUnit.h"

#include "emulator/check/WaitCounters.h"
#include "emulator/counts/Traffic.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace tw::emulator {
namespace {

constexpr Cycle kNever = ~Cycle{0};
constexpr Cycle kScalarCacheLatency = 200;
constexpr Cycle kBarrierCycles = 16;
/// For each pair of SIMDs.
constexpr unsigned kLdsQueue = 8, kLdsReadBytesPerCycle = 128, kLdsWriteBytesPerCycle = 64;
/// How many transactions may wait for L1 before a wave stalls.
constexpr u64 kCacheQueue = 128;
/// Published for MI300X.
constexpr Cycle kL1Latency = 120;

/// When the last `Size` operations finish, which they do in order.
template <unsigned Size>
struct Finishes {
  Cycle cycles[Size] = {};
  u64 count = 0;

  /// When at most `outstanding` are unfinished.
  Cycle drained(unsigned outstanding) const { return cycles[(count - 1 - outstanding) % Size]; }
  void add(Cycle finish) {
    finish = std::max(finish, drained(0));
    cycles[count++ % Size] = finish;
  }
};

struct ReplayedWave {
  std::span<const Step> steps;
  /// When it could have issued, had nothing held it up.
  Cycle free = 0;
  const char *stall = nullptr;
  bool atBarrier = false;
  Finishes<64> vm;
  Finishes<16> lds;
  Cycle scalar = 0;
};

struct Start {
  Cycle cycle;
  const char *cause = nullptr;

  void after(Cycle earliest, const char *reason) {
    if (earliest > cycle)
      *this = {earliest, reason};
  }
};

class ComputeUnit {
public:
  ComputeUnit(const Chip &chip, std::span<const Sample *const> samples, unsigned resident,
              unsigned total, Cycle latency, const Observer &observer)
      : chip(chip), samples(samples), total(total), groupWaves(samples[0]->waves.size()),
        latency(latency), observer(observer), waves(size_t{resident} * groupWaves),
        ready(waves.size(), kNever) {
    for (unsigned first = 0; first < waves.size(); first += groupWaves)
      startWorkgroup(first, 0);
  }

  Replay run() {
    for (auto next = ready.begin(); *(next = std::ranges::min_element(ready)) != kNever;)
      advance(next - ready.begin());
    result.matrix /= kSimdsPerComputeUnit;
    result.vector /= kSimdsPerComputeUnit;
    return result;
  }

private:
  struct Simd {
    Cycle matrix = 0, vector = 0;
  };
  struct Flight {
    Cycle finish;
    u64 misses;
  };

  void startWorkgroup(unsigned first, Cycle now) {
    if (started == total)
      return;
    const Sample &sample = *samples[started++ % samples.size()];
    for (unsigned wave = 0; wave < groupWaves; ++wave) {
      waves[first + wave] = {sample.waves[wave], now};
      ready[first + wave] = now;
    }
  }

  /// Opens the barrier once no wave of the workgroup runs, or starts the next workgroup.
  void park(unsigned number) {
    ready[number] = kNever;
    unsigned first = number / groupWaves * groupWaves;
    Cycle latest = 0;
    for (unsigned wave = first; wave < first + groupWaves; ++wave) {
      if (ready[wave] != kNever)
        return;
      latest = std::max(latest, waves[wave].free);
    }
    bool ended = true;
    for (unsigned wave = first; wave < first + groupWaves; ++wave) {
      if (!std::exchange(waves[wave].atBarrier, false))
        continue;
      ended = false;
      ready[wave] = latest + kBarrierCycles;
      waves[wave].stall = "stall: barrier";
    }
    if (!ended)
      return;
    for (unsigned wave = first; wave < first + groupWaves; ++wave)
      latest = std::max(latest, waves[wave].vm.drained(0));
    result.cycles = std::max(result.cycles, latest);
    startWorkgroup(first, latest);
  }

  Start earliestStart(unsigned number, const Instruction &inst) const {
    const ReplayedWave &wave = waves[number];
    const Simd &simd = simds[number % kSimdsPerComputeUnit];
    Start start{ready[number]};
    if (inst.unit == Unit::Wait) {
      WaitFields fields(inst);
      start.after(wave.vm.drained(fields.vm), "stall: memory");
      start.after(wave.lds.drained(fields.lgkm), "stall: LDS");
      start.after(fields.lgkm ? 0 : wave.scalar, "stall: scalar memory");
    } else if (inst.unit == Unit::Vmem) {
      start.after(wave.vm.drained(WaitFields::kMaxVm - 1), "stall: memory");
      start.after(cacheFree - std::min(cacheFree, kCacheQueue), "stall: memory queue");
    } else if (inst.unit == Unit::Lds) {
      start.after(wave.lds.drained(WaitFields::kMaxLgkm - 1), "stall: LDS");
      start.after(buses[number / 2 % 2].drained(kLdsQueue - 1), "stall: LDS queue");
    } else if (inst.isVectorAlu()) {
      start.after(simd.vector, "stall: VALU");
      if (inst.unit == Unit::Mfma || inst.is(PackedFloat))
        start.after(simd.matrix, "stall: MFMA");
    }
    return start;
  }

  /// These return the cycles for which the wave itself is busy.
  Cycle compute(Simd &simd, const Instruction &inst, Cycle now) {
    if (inst.unit == Unit::Mfma) {
      simd.matrix = now + kIssueCycles * inst.passes;
      simd.vector = now + kIssueCycles * (inst.passes >= 8 ? 2 : 1);
      result.matrix += kIssueCycles * inst.passes;
      return kIssueCycles;
    }
    Cycle cycles = !inst.is(Transcendental) ? kIssueCycles : chip.arch == Arch::Gfx950 ? 8 : 16;
    simd.vector = now + cycles;
    result.vector += cycles;
    return cycles;
  }

  Cycle accessLds(unsigned number, const Step &step, Cycle now) {
    Finishes<kLdsQueue> &bus = buses[number / 2 % 2];
    unsigned bytes = std::max<unsigned>(step.inst->laneBytes, 4) * kLanes;
    unsigned width = step.inst->is(Store) ? kLdsWriteBytesPerCycle : kLdsReadBytesPerCycle;
    ldsFree = std::max(ldsFree, now) + step.cost;
    bus.add(std::max(ldsFree, std::max(bus.drained(0), now) + bytes / width));
    waves[number].lds.add(bus.drained(0) + kLdsLatency - kIssueCycles);
    result.lds += step.cost;
    return kIssueCycles;
  }

  Cycle accessMemory(ReplayedWave &wave, const Step &step, Cycle now) {
    // The cache takes a transaction or 16 dwords of lanes in a cycle.
    Cycle cycles = std::max<Cycle>(step.cost, kLanes / 16 * divideUp(step.inst->laneBytes, 4));
    cacheFree = std::max(cacheFree, now);
    u64 misses = step.cost - step.hits;
    if (step.inst->is(Load) && misses)
      startMisses(misses, cycles + latency);
    cacheFree += cycles;
    result.cache += cycles;
    Cycle finish = cacheFree;
    if (misses)
      finish += latency;
    else if (step.hits)
      // L1 answers in order, and a hit may be on a block that is still on its way.
      finish = std::max(finish + kL1Latency, flights.empty() ? 0 : flights.back().finish);
    wave.vm.add(finish);
    return kIssueCycles;
  }

  /// Each miss holds a block of L1 until it finishes, and L1 stalls while it has none to give.
  void startMisses(u64 misses, Cycle duration) {
    for (; !flights.empty() && inFlight + misses > L1Cache::kBlocks; flights.pop_front()) {
      cacheFree = std::max(cacheFree, flights.front().finish);
      inFlight -= flights.front().misses;
    }
    inFlight += misses;
    flights.push_back({cacheFree + duration, misses});
  }

  void advance(unsigned number) {
    ReplayedWave &wave = waves[number];
    if (wave.steps.empty())
      return park(number);
    const Step &step = wave.steps.front();
    const Instruction &inst = *step.inst;
    auto [now, cause] = earliestStart(number, inst);
    if (cause) {
      ready[number] = now;
      wave.stall = cause;
      return;
    }
    Cycle busy = kIssueCycles * inst.waitStates;
    if (inst.isVectorAlu())
      busy = compute(simds[number % kSimdsPerComputeUnit], inst, now);
    else if (inst.unit == Unit::Lds)
      busy = accessLds(number, step, now);
    else if (inst.unit == Unit::Vmem)
      busy = accessMemory(wave, step, now);
    busy += step.jumps ? kIssueCycles * kTakenBranchStates : 0;
    if (inst.unit == Unit::Smem)
      wave.scalar = now + kScalarCacheLatency;
    if (observer && number % kSimdsPerComputeUnit == 0) {
      if (now > wave.free)
        observer(number / kSimdsPerComputeUnit, wave.stall, wave.free, now);
      observer(number / kSimdsPerComputeUnit, kUnitNames[static_cast<unsigned>(inst.unit)], now,
               now + busy);
    }
    ready[number] = wave.free = now + busy;
    wave.steps = wave.steps.subspan(1);
    wave.atBarrier = inst.unit == Unit::Barrier;
    if (wave.atBarrier)
      park(number);
  }

  const Chip &chip;
  std::span<const Sample *const> samples;
  const unsigned total, groupWaves;
  const Cycle latency;
  const Observer &observer;

  std::vector<ReplayedWave> waves;
  /// When each wave next tries to issue.
  std::vector<Cycle> ready;
  unsigned started = 0;
  Simd simds[kSimdsPerComputeUnit];
  Finishes<kLdsQueue> buses[2];
  Cycle ldsFree = 0, cacheFree = 0;
  /// The latest loads that missed L1.
  std::deque<Flight> flights;
  u64 inFlight = 0;
  Replay result;
};

} // namespace

Replay replay(const Chip &chip, std::span<const Sample *const> samples, unsigned resident,
              unsigned total, u64 memoryLatency, const Observer &observer) {
  return ComputeUnit(chip, samples, resident, total, memoryLatency, observer).run();
}

} // namespace tw::emulator
