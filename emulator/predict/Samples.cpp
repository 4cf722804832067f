#include "emulator/predict/Samples.h"

#include <algorithm>

namespace tw::emulator {
namespace {

constexpr u64 kMostSteps = 1 << 20;
constexpr u64 kMostNeighbours = 64;
/// 128 KiB, which is two steps along K of the largest tiles.
constexpr u64 kTransactionsForLines = 2048;

} // namespace

void Sample::addStep(unsigned wave, const Step &step) {
  if (step.inst->unit == Unit::Vmem)
    (step.inst->is(Load) ? loaded : step.inst->is(Store) ? stored : updated) += step.cost;
  if (!waves.empty() && ++steps <= kMostSteps)
    waves[wave].push_back(step);
}

bool Sample::wantsLines() const {
  return recordsLines && transactionsForLines < kTransactionsForLines;
}

void Sample::addLoad(const Region &region, const u64 *addresses, u64 lanes, unsigned offset,
                     unsigned bytes, unsigned transactions) {
  allocations.try_emplace(region.begin, region.size);
  if (!wantsLines())
    return;
  transactionsForLines += transactions;
  for (unsigned lane : SetBits{lanes})
    for (u64 address : {addresses[lane] + offset, addresses[lane] + offset + bytes - 1})
      if (lines.empty() || lines.back() != address / kLineBytes)
        lines.push_back(address / kLineBytes);
}

Samples chooseSamples(u64 workgroups, unsigned waves, u64 resident, unsigned chiplets) {
  Samples samples;
  for (u64 number : {u64{0}, workgroups / 2, workgroups - 1})
    samples[number].waves.resize(waves);
  u64 end = std::min({workgroups, resident, kMostNeighbours * chiplets});
  for (u64 number = 0; number < end; number += chiplets)
    samples[number].recordsLines = true;
  return samples;
}

} // namespace tw::emulator
