#include "emulator/counts/Loops.h"

#include <algorithm>

namespace tw::emulator {
namespace {

/// A path of executed edges from the target of `latch` to `latch`, preferring frequent ones. Empty
/// if there is none: a backward branch need not close a loop.
std::vector<const Instruction *> pathTo(const Instruction &latch, const Program &program,
                                        const Profile &profile) {
  std::vector<bool> seen(program.code.size());
  std::vector<const Instruction *> path = {&program.code[latch.target]};
  seen[latch.target] = true;
  while (!path.empty() && path.back() != &latch) {
    const Instruction &inst = *path.back();
    u64 taken = inst.is(Call) ? 0 : profile.events[inst.index].taken;
    std::pair<u64, u32> edges[] = {{taken, inst.target},
                                   {profile.executions[inst.index] - taken, inst.next}};
    if (edges[0].first < edges[1].first)
      std::swap(edges[0], edges[1]);
    auto edge = std::ranges::find_if(edges, [&](auto candidate) {
      return candidate.first && candidate.second != kNoInstruction && !seen[candidate.second];
    });
    if (edge == std::end(edges)) {
      path.pop_back();
    } else {
      seen[edge->second] = true;
      path.push_back(&program.code[edge->second]);
    }
  }
  return path;
}

} // namespace

std::optional<Loop> findHottestLoop(const Program &program, const Profile &profile) {
  std::optional<Loop> hottest;
  u64 most = 0;
  for (const Instruction &latch : program.code) {
    if (latch.target > latch.index || latch.is(Call) || !profile.events[latch.index].taken)
      continue;
    Loop loop{pathTo(latch, program, profile), profile.executions[latch.index]};
    u64 slots = 0;
    for (const Instruction *inst : loop.path) {
      slots += std::max<u64>(inst->passes, 1);
      loop.iterations = std::min(loop.iterations, profile.executions[inst->index]);
    }
    if (slots * loop.iterations > most) {
      most = slots * loop.iterations;
      hottest = std::move(loop);
    }
  }
  return hottest;
}

} // namespace tw::emulator
