#include "emulator/counts/IssueModel.h"

#include "emulator/check/WaitCounters.h"

#include <algorithm>
#include <deque>

namespace tw::emulator {
namespace {

/// A wave issues at most one instruction in this many cycles; an MFMA pass takes as long.
constexpr double kSlot = 4;
constexpr double kTranscendentalCycles = 16;
constexpr double kVmemLatency = 500;
constexpr double kLdsLatency = 64;
constexpr double kSmemLatency = 100;

constexpr unsigned kWarmUpIterations = 4;
constexpr unsigned kMeasuredIterations = 16;

struct ModelWave {
  size_t position = 0;
  unsigned iteration = 0;
  /// When it could issue if nothing held it up, and when its last barrier opened.
  double free = 0;
  double released = 0;
  bool atBarrier = false;
  /// When its latest operations finish, oldest first.
  std::deque<double> vm, lds;
  double smem = 0;
  std::vector<double> matrixResults = std::vector<double>(kRegisterCount);
};

struct Start {
  double time;
  Stall cause = Stall::Valu;

  void after(double earliest, Stall reason) {
    if (earliest > time)
      *this = {earliest, reason};
  }
};

/// When at most `outstanding` of the operations are unfinished.
double drained(const std::deque<double> &finishes, unsigned outstanding) {
  return finishes.size() > outstanding ? finishes[finishes.size() - 1 - outstanding] : 0;
}

class Simd {
public:
  Simd(const Loop &loop, const Profile &profile, const Sharing &sharing)
      : loop(loop), profile(profile), sharing(sharing), waves(sharing.waves) {}

  ModelledIteration run() {
    auto measured = [](const ModelWave &wave) {
      return wave.iteration >= kWarmUpIterations + kMeasuredIterations;
    };
    while (!std::ranges::all_of(waves, measured)) {
      // The wave that can start first goes; among equals, the one that has waited longest.
      ModelWave *chosen = nullptr;
      Start best{0};
      for (ModelWave &wave : waves) {
        if (wave.atBarrier)
          continue;
        Start start = earliestStart(wave);
        if (!chosen || std::pair(start.time, wave.free) < std::pair(best.time, chosen->free)) {
          chosen = &wave;
          best = start;
        }
      }
      issue(*chosen, best);
    }
    double samples = kMeasuredIterations * waves.size();
    total.cycles = total.issue /= samples;
    for (double &stall : total.stalls)
      total.cycles += stall /= samples;
    return total;
  }

private:
  Start earliestStart(const ModelWave &wave) const {
    const Instruction &inst = *loop.path[wave.position];
    Start start{std::max(wave.free, wave.released)};
    if (inst.unit == Unit::Wait) {
      WaitFields fields(inst);
      start.after(drained(wave.vm, fields.vm), Stall::Vmem);
      start.after(drained(wave.lds, fields.lgkm), Stall::Lds);
      start.after(fields.lgkm ? 0 : wave.smem, Stall::Smem);
    } else if (inst.unit == Unit::Vmem) {
      start.after(drained(wave.vm, WaitFields::kMaxVm - 1), Stall::Vmem);
    } else if (inst.unit == Unit::Lds) {
      start.after(drained(wave.lds, WaitFields::kMaxLgkm - 1), Stall::Lds);
    }
    for (const Operand &source : inst.src)
      if (source.kind == Operand::Vector)
        start.after(wave.matrixResults[source.first], Stall::Mfma);
    if (inst.unit == Unit::Mfma)
      start.after(matrixFree, Stall::Mfma);
    if (inst.isVectorAlu())
      start.after(valuFree, Stall::Valu);
    return start;
  }

  /// Queues behind `pipe`, which serves the compute unit's other SIMDs for as long again.
  void request(std::deque<double> &finishes, double &pipe, double now, const Instruction &inst,
               u64 Profile::Events::*cost, double latency) const {
    double cycles =
        static_cast<double>(profile.events[inst.index].*cost) / profile.executions[inst.index];
    pipe = std::max(pipe, now) + cycles * sharing.simds;
    finishes.push_back(pipe + latency);
    if (finishes.size() > WaitFields::kMaxVm + 1)
      finishes.pop_front();
  }

  void arrive(ModelWave &wave) {
    wave.atBarrier = true;
    size_t first = (&wave - waves.data()) / sharing.wavesPerWorkgroup * sharing.wavesPerWorkgroup;
    std::span group(&waves[first],
                    std::min<size_t>(sharing.wavesPerWorkgroup, waves.size() - first));
    if (!std::ranges::all_of(group, &ModelWave::atBarrier))
      return;
    for (ModelWave &member : group) {
      member.atBarrier = false;
      member.released = wave.free;
    }
  }

  void issue(ModelWave &wave, Start start) {
    const Instruction &inst = *loop.path[wave.position];
    double now = start.time;
    double busy = inst.is(Transcendental) ? kTranscendentalCycles : kSlot * inst.waitStates;
    if (wave.iteration - kWarmUpIterations < kMeasuredIterations) {
      double resumed = std::max(wave.free, wave.released);
      total.issue += busy;
      total.stalls[static_cast<unsigned>(Stall::Barrier)] += resumed - wave.free;
      total.stalls[static_cast<unsigned>(start.cause)] += now - resumed;
    }
    wave.free = now + busy;
    if (inst.isVectorAlu())
      valuFree = wave.free;
    if (inst.unit == Unit::Mfma) {
      matrixFree = now + kSlot * inst.passes;
      std::fill_n(&wave.matrixResults[inst.dst.first], inst.dst.dwords, matrixFree);
    } else if (inst.unit == Unit::Vmem) {
      request(wave.vm, cacheFree, now, inst, &Profile::Events::transactions, kVmemLatency);
    } else if (inst.unit == Unit::Lds) {
      request(wave.lds, ldsFree, now, inst, &Profile::Events::ldsCycles, kLdsLatency);
    } else if (inst.unit == Unit::Smem) {
      wave.smem = now + kSmemLatency;
    } else if (inst.unit == Unit::Barrier) {
      arrive(wave);
    }
    if (++wave.position == loop.path.size()) {
      wave.position = 0;
      ++wave.iteration;
    }
  }

  const Loop &loop;
  const Profile &profile;
  Sharing sharing;
  std::vector<ModelWave> waves;
  double valuFree = 0, matrixFree = 0, ldsFree = 0, cacheFree = 0;
  ModelledIteration total;
};

} // namespace

ModelledIteration modelLoop(const Loop &loop, const Profile &profile, const Sharing &sharing) {
  return Simd(loop, profile, sharing).run();
}

} // namespace tw::emulator
