#include "emulator/predict/Workload.h"

#include "emulator/counts/Occupancy.h"
#include "emulator/counts/Traffic.h"

#include <algorithm>

namespace tw::emulator {
namespace {

unsigned groupsThatFit(const Dispatch &dispatch) {
  return occupancyOf(dispatch.program.kernel, *dispatch.options.chip,
                     dispatch.shape.workgroupSize(), dispatch.shape.dynamicLdsBytes)
      .workgroups;
}

/// Those with steps; if it can be helped, none that waited for another.
std::vector<const Sample *> timedSamples(const Samples &samples) {
  std::vector<const Sample *> timed;
  for (const auto &[number, sample] : samples)
    if (!sample.waves.empty())
      timed.push_back(&sample);
  if (!std::ranges::all_of(timed, &Sample::waited))
    std::erase_if(timed, [](const Sample *sample) { return sample->waited; });
  return timed;
}

/// The bytes that neighbouring workgroups bring into L2, for each byte that they load.
double missShare(const Samples &samples) {
  std::vector<u64> lines;
  u64 transactions = 0;
  for (const auto &[number, sample] : samples) {
    lines.insert(lines.end(), sample.lines.begin(), sample.lines.end());
    transactions += sample.transactionsForLines;
  }
  std::ranges::sort(lines);
  double distinct = std::unique(lines.begin(), lines.end()) - lines.begin();
  return transactions
             ? std::min(1.0, distinct * Sample::kLineBytes / kTransactionBytes / transactions)
             : 0;
}

/// The busiest compute unit's workgroups: all, those on it at once, and those that are replayed.
struct Share {
  explicit Share(const Dispatch &dispatch, size_t samples)
      : all(divideUp(dispatch.shape.groupCount(), dispatch.options.product->computeUnits)),
        resident(std::min<u64>(all, groupsThatFit(dispatch))) {
    // Two rounds show how one workgroup's end overlaps another's start. Whole rounds are left out.
    u64 least = resident > 1 ? 2 * resident : samples;
    replayed = all <= least ? all : least - (resident - all % resident) % resident;
  }

  u64 all;
  unsigned resident;
  unsigned replayed;
};

} // namespace

Samples samplesFor(const Dispatch &dispatch) {
  const Product &product = *dispatch.options.product;
  return chooseSamples(dispatch.shape.groupCount(), dispatch.shape.waves(),
                       u64{product.computeUnits} * groupsThatFit(dispatch), product.chiplets);
}

Workload workloadOf(const Dispatch &dispatch) {
  const Samples &samples = *dispatch.samples;
  std::vector<const Sample *> timed = timedSamples(samples);
  // Where few workgroups are replayed, the launch lasts as long as the longest.
  std::ranges::sort(timed, std::greater(), &Sample::steps);
  Share share(dispatch, timed.size());
  Workload load;
  double groups = dispatch.shape.groupCount(), steps = 0, kept = 0;
  std::map<u64, u64> allocations;
  for (const Sample *sample : timed) {
    double bytes = groups / timed.size() * kTransactionBytes;
    load.loaded += bytes * sample->loaded;
    load.stored += bytes * sample->stored;
    load.updated += bytes * sample->updated;
    allocations.insert(sample->allocations.begin(), sample->allocations.end());
    steps += sample->steps;
    for (const std::vector<Step> &wave : sample->waves)
      kept += wave.size();
  }
  load.missed = load.loaded * missShare(samples);
  for (auto [address, size] : allocations)
    load.footprint += size;
  load.balance = groups / dispatch.options.product->computeUnits / share.all;

  double stretch = steps / kept, scale = stretch * share.all / share.replayed;
  for (size_t point = 0; point < std::size(kReplayedLatencies); ++point) {
    auto run = [&](unsigned total) {
      return replay(*dispatch.options.chip, timed, share.resident, total,
                    kReplayedLatencies[point]);
    };
    Replay result = run(share.replayed);
    load.cycles[point] = scale * result.cycles;
    // A partial round is in the replay, and must not be repeated with the whole ones.
    if (share.all != share.replayed && share.all % share.resident)
      load.cycles[point] =
          stretch * (result.cycles + double(run(share.resident).cycles) *
                                         (share.all - share.replayed) / share.resident);
    load.matrix = scale * result.matrix;
    load.vector = scale * result.vector;
    load.lds = scale * result.lds;
    load.cache = scale * result.cache;
  }
  return load;
}

void observe(const Dispatch &dispatch, u64 memoryLatency, const Observer &observer) {
  std::vector<const Sample *> timed = timedSamples(*dispatch.samples);
  Share share(dispatch, timed.size());
  replay(*dispatch.options.chip, timed, share.resident, share.resident, memoryLatency, observer);
}

} // namespace tw::emulator
