// What `--plan` and tuning files may force in the GPU planners.
#pragma once

#include "compiler/kernel/plan/Fields.h"

namespace tw::gpu {

/// The values that the user has chosen. GpuTarget::choices lists those that tuners try.
struct Forced {
  std::optional<int64_t> siblings, stencil, relayout, wgmma, interleave;
  std::optional<int64_t> mmaM, tileM, tileN, tileK, wavesM, wavesN, cluster, stages, split, team,
      outputs;
  /// Pretends that a grid's x axis holds only this many workgroups.
  std::optional<int64_t> gridX;

  static void fields(auto &self, auto &&field) {
    field("siblings", self.siblings);
    field("stencil", self.stencil);
    field("relayout", self.relayout);
    field("wgmma", self.wgmma);
    field("interleave", self.interleave);
    field("mma_m", self.mmaM);
    field("tile_m", self.tileM);
    field("tile_n", self.tileN);
    field("tile_k", self.tileK);
    field("waves_m", self.wavesM);
    field("waves_n", self.wavesN);
    field("cluster", self.cluster);
    field("stages", self.stages);
    field("split", self.split);
    field("team", self.team);
    field("outputs", self.outputs);
    field("grid_x", self.gridX);
  }
};

/// The parts that a matmul's K may be split into.
inline constexpr int64_t splitCounts[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256};

/// Picks among a planner's candidates: only those that follow the most forced choices are left, and
/// of those the first of the fastest wins.
template <typename Candidate>
class Shortlist {
public:
  /// What the user has forced, if anything, and what the candidate has.
  struct Choice {
    std::optional<int64_t> forced;
    int64_t value;
  };

  void offer(const Candidate &candidate, double cycles, std::initializer_list<Choice> choices) {
    int64_t missed = llvm::count_if(choices, [](const Choice &choice) {
      return choice.forced && *choice.forced != choice.value;
    });
    if (!winner || std::pair(missed, cycles) < std::pair(fewestMissed, leastCycles)) {
      winner = candidate;
      fewestMissed = missed;
      leastCycles = cycles;
    }
  }
  /// Nothing if none was offered.
  const std::optional<Candidate> &best() const { return winner; }

private:
  std::optional<Candidate> winner;
  int64_t fewestMissed = 0;
  double leastCycles = 0;
};

} // namespace tw::gpu
