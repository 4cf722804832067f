#include "emulator/predict/Samples.h"

#include <algorithm>
#include <utility>

namespace tw::emulator {
namespace {

constexpr u64 kMostNeighbours = 64;
/// 128 KiB, which is two steps along K of the largest tiles.
constexpr u64 kTransactionsForLines = 2048;

} // namespace

void Sample::addStep(unsigned wave, Step step) {
  if (step.inst->unit == Unit::Vmem) {
    step.hits = std::exchange(pendingHits, 0);
    hits += step.hits;
    if (step.inst->is(Load))
      loaded += step.cost;
    else if (step.inst->is(Store))
      stored += step.cost;
    else
      updated += step.cost;
  }
  if (!waves.empty() && ++steps <= kMostSteps)
    waves[wave].push_back(step);
}

bool Sample::wantsLines() const {
  return recordsLines && transactionsForLines < kTransactionsForLines;
}

void Sample::addLoad(const Instruction &inst, const Region &region, std::span<const u64> blocks) {
  allocations.try_emplace(region.begin, region.size);
  if (!waves.empty() && inst.unit == Unit::Vmem && !inst.is(Coherent))
    for (u64 block : blocks)
      pendingHits += cache.load(block);
  if (!wantsLines())
    return;
  transactionsForLines += blocks.size();
  for (u64 block : blocks)
    if (u64 line = block * kTransactionBytes / kLineBytes; lines.empty() || lines.back() != line)
      lines.push_back(line);
}

Samples chooseSamples(u64 workgroups, unsigned waves, unsigned resident, const Product &product) {
  Samples samples;
  for (u64 number : {u64{0}, workgroups / 2, workgroups - 1}) {
    samples[number].waves.resize(waves);
    samples[number].cache = L1Cache(resident);
  }
  u64 end = std::min(
      {workgroups, u64{resident} * product.computeUnits, kMostNeighbours * product.chiplets});
  for (u64 number = 0; number < end; number += product.chiplets)
    samples[number].recordsLines = true;
  return samples;
}

} // namespace tw::emulator
