#include "emulator/predict/Iterations.h"

namespace tw::emulator {
namespace {

constexpr u64 kFirstIterations = 8;

struct OpenLoop {
  u32 header;
  u64 iterations = 0;
  /// Where the last iteration that was kept ends.
  size_t keptEnd = 0;
};

bool jumpsBack(const Step &step) {
  const Instruction &inst = *step.inst;
  return step.jumps && !inst.is(IndirectJump | Call) && inst.target <= inst.index;
}

std::vector<Step> sampleWave(const std::vector<Step> &steps, u64 stride) {
  std::vector<Step> kept;
  // The innermost is last.
  std::vector<OpenLoop> loops;
  for (const Step &step : steps) {
    kept.push_back(step);
    if (!jumpsBack(step))
      continue;
    u32 header = step.inst->target;
    while (!loops.empty() && loops.back().header > header)
      loops.pop_back();
    if (loops.empty() || loops.back().header != header)
      loops.push_back({header});
    OpenLoop &loop = loops.back();
    ++loop.iterations;
    if (loop.iterations <= kFirstIterations || loop.iterations % stride == 0)
      loop.keptEnd = kept.size();
    else
      kept.resize(loop.keptEnd);
  }
  return kept;
}

} // namespace

Sample sampleIterations(const Sample &sample, u64 stride) {
  Sample shorter;
  for (const std::vector<Step> &wave : sample.waves) {
    shorter.waves.push_back(sampleWave(wave, stride));
    shorter.steps += shorter.waves.back().size();
  }
  return shorter;
}

} // namespace tw::emulator
