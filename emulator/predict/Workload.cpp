#include "emulator/predict/Workload.h"

#include "emulator/counts/Occupancy.h"
#include "emulator/counts/Traffic.h"
#include "emulator/predict/Iterations.h"

#include <algorithm>
#include <cmath>

namespace tw::emulator {
namespace {

/// About how many steps of a workgroup are replayed.
constexpr u64 kReplayedSteps = 1 << 15;

/// On the compute unit that gets the most.
u64 groupsOfBusiest(const Dispatch &dispatch) {
  return divideUp(dispatch.shape.groupCount(), dispatch.options.product->computeUnits);
}

unsigned residentGroups(const Dispatch &dispatch) {
  Occupancy fit = occupancyOf(dispatch.program.kernel, *dispatch.options.chip,
                              dispatch.shape.workgroupSize(), dispatch.shape.dynamicLdsBytes);
  return std::min<u64>(groupsOfBusiest(dispatch), fit.workgroups);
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
      : all(groupsOfBusiest(dispatch)), resident(residentGroups(dispatch)) {
    // Two rounds show how one workgroup's end overlaps another's start. Whole rounds are left out.
    u64 least = resident > 1 ? 2 * resident : samples;
    replayed = all <= least ? all : least - (resident - all % resident) % resident;
  }

  u64 all;
  unsigned resident;
  unsigned replayed;
};

/// The busiest compute unit, if its workgroups were like some samples.
struct Estimate {
  /// Only the fields about a compute unit are set.
  Workload load;
  /// Of the samples.
  double steps = 0;
};

Estimate replayShare(const Chip &chip, const Share &share, std::span<const Sample *const> samples) {
  Estimate estimate;
  for (const Sample *sample : samples)
    for (const std::vector<Step> &wave : sample->waves)
      estimate.steps += wave.size();
  Workload &load = estimate.load;
  double scale = double(share.all) / share.replayed;
  for (size_t point = 0; point < std::size(kReplayedLatencies); ++point) {
    auto run = [&](unsigned total) {
      return replay(chip, samples, share.resident, total, kReplayedLatencies[point]);
    };
    Replay result = run(share.replayed);
    load.cycles[point] = scale * result.cycles;
    // A partial round is in the replay, and must not be repeated with the whole ones.
    if (share.all != share.replayed && share.all % share.resident) {
      double otherRounds = double(share.all - share.replayed) / share.resident;
      load.cycles[point] = result.cycles + otherRounds * run(share.resident).cycles;
    }
    load.matrix = scale * result.matrix;
    load.vector = scale * result.vector;
    load.lds = scale * result.lds;
    load.cache = scale * result.cache;
  }
  return estimate;
}

Estimate replayIterations(const Chip &chip, const Share &share,
                          std::span<const Sample *const> samples, u64 stride) {
  std::deque<Sample> shorter;
  std::vector<const Sample *> pointers;
  for (const Sample *sample : samples)
    pointers.push_back(&shorter.emplace_back(sampleIterations(*sample, stride)));
  return replayShare(chip, share, pointers);
}

/// Along the line through two estimates, to `steps`.
Workload extrapolate(const Estimate &shorter, const Estimate &longer, double steps) {
  double position = (steps - shorter.steps) / (longer.steps - shorter.steps);
  Workload load;
  for (size_t point = 0; point < std::size(kReplayedLatencies); ++point)
    load.cycles[point] = std::lerp(shorter.load.cycles[point], longer.load.cycles[point], position);
  for (auto unit : {&Workload::matrix, &Workload::vector, &Workload::lds, &Workload::cache})
    load.*unit = std::lerp(shorter.load.*unit, longer.load.*unit, position);
  return load;
}

/// Long samples are replayed twice, with two shares of their iterations. The difference is what
/// iterations cost, apart from the prologue and the epilogue. The longest sample must be first.
Workload computeUnitLoad(const Chip &chip, const Share &share,
                         std::span<const Sample *const> samples) {
  double steps = 0, recorded = 0;
  for (const Sample *sample : samples) {
    steps += sample->steps;
    recorded += std::min(sample->steps, Sample::kMostSteps);
  }
  // An odd stride sees both halves of a double buffer.
  u64 stride = std::min(samples.front()->steps, Sample::kMostSteps) / kReplayedSteps | 1;
  if (stride > 1) {
    Estimate longer = replayIterations(chip, share, samples, stride);
    Estimate shorter = replayIterations(chip, share, samples, 2 * stride + 1);
    // Loops of few iterations make the two so alike that their difference is mostly noise.
    constexpr double kFarthest = 8;
    if (kFarthest * stride * (longer.steps - shorter.steps) > recorded)
      return extrapolate(shorter, longer, steps);
  }
  return extrapolate({}, replayShare(chip, share, samples), steps);
}

} // namespace

Samples samplesFor(const Dispatch &dispatch) {
  return chooseSamples(dispatch.shape.groupCount(), dispatch.shape.waves(),
                       residentGroups(dispatch), *dispatch.options.product);
}

Workload workloadOf(const Dispatch &dispatch) {
  const Samples &samples = *dispatch.samples;
  std::vector<const Sample *> timed = timedSamples(samples);
  // Where few workgroups are replayed, the launch lasts as long as the longest.
  std::ranges::sort(timed, std::greater(), &Sample::steps);
  Share share(dispatch, timed.size());
  Workload load =
      computeUnitLoad(*dispatch.options.chip, share,
                      std::span(timed).first(std::min<size_t>(timed.size(), share.replayed)));

  double groups = dispatch.shape.groupCount(), requested = 0;
  std::map<u64, u64> allocations;
  for (const Sample *sample : timed) {
    double bytes = groups / timed.size() * kTransactionBytes;
    requested += bytes * sample->loaded;
    load.loaded += bytes * (sample->loaded - sample->hits);
    load.stored += bytes * sample->stored;
    load.updated += bytes * sample->updated;
    allocations.insert(sample->allocations.begin(), sample->allocations.end());
  }
  load.missed = std::min(load.loaded, requested * missShare(samples));
  for (auto [address, size] : allocations)
    load.footprint += size;
  load.balance = groups / dispatch.options.product->computeUnits / share.all;
  return load;
}

void observe(const Dispatch &dispatch, u64 memoryLatency, const Observer &observer) {
  std::vector<const Sample *> timed = timedSamples(*dispatch.samples);
  Share share(dispatch, timed.size());
  replay(*dispatch.options.chip, timed, share.resident, share.resident, memoryLatency, observer);
}

} // namespace tw::emulator
