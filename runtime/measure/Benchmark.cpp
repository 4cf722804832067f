#include "runtime/measure/Benchmark.h"

#include <chrono>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

namespace tw::runtime {
namespace {

/// A sample this long hides the cost of its marks, and of launching a graph.
constexpr double sampleMs = 0.25;
/// Samples are queued for about this long before we wait for them, so a GPU never runs dry.
constexpr double roundMs = 10;
constexpr size_t mostSpans = 1 << 18;

class Stopwatch {
public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// How many things of `eachMs` make up `totalMs`, from 1 to `limit`.
int64_t countFor(double totalMs, double eachMs, int64_t limit) {
  return std::clamp<int64_t>(std::ceil(totalMs / std::max(eachMs, 1e-6)), 1, limit);
}

class Profiler : public Observer {
public:
  explicit Profiler(Timeline &timeline) : timeline(timeline) {}

  void beforeLaunch(const LaunchState &) override { timeline.mark(); }
  void afterLaunch(const LaunchState &state) override {
    timeline.mark();
    Work &work = records[state.launch.kernel_index].work;
    work = {work.flops + state.work.flops, work.f32Flops + state.work.f32Flops,
            work.bytes + state.work.bytes};
    pending.push_back(
        {state.launch.kernel_index, &state.place, state.grid[0] * state.grid[1] * state.grid[2]});
    constexpr size_t mostPending = 4096;
    if (pending.size() == mostPending)
      collect();
  }

  void finishCall() {
    collect();
    lastCall = std::exchange(spans, {});
    clock = 0;
    for (auto &[index, record] : records) {
      record.calls.push_back(std::exchange(record.milliseconds, 0));
      record.launchesPerCall = std::exchange(record.launches, 0);
      record.workPerCall = std::exchange(record.work, {});
    }
  }

  std::vector<KernelTime> table() const {
    std::vector<KernelTime> rows;
    rows.reserve(records.size());
    for (const auto &[index, record] : records)
      rows.push_back({index, record.launchesPerCall, median(record.calls), record.workPerCall});
    std::ranges::sort(rows, std::greater(), &KernelTime::milliseconds);
    return rows;
  }

  std::vector<LaunchSpan> lastCall;

private:
  struct Record {
    double milliseconds = 0;
    int64_t launches = 0, launchesPerCall = 0;
    Work work, workPerCall;
    std::vector<double> calls;
  };

  void collect() {
    std::vector<double> intervals = timeline.collect();
    for (size_t index = 0; index < pending.size(); ++index) {
      LaunchSpan &span = pending[index];
      span.startMs = clock += index > 0 ? intervals[2 * index - 1] : 0;
      span.endMs = clock += intervals[2 * index];
      if (spans.size() < mostSpans)
        spans.push_back(span);
      Record &record = records[span.kernelIndex];
      record.milliseconds += intervals[2 * index];
      ++record.launches;
    }
    pending.clear();
  }

  Timeline &timeline;
  std::vector<LaunchSpan> pending, spans;
  double clock = 0;
  std::map<uint32_t, Record> records;
};

/// The milliseconds of each of `count` runs of `work`.
std::vector<double> measure(Timeline &timeline, const std::function<void()> &work, int64_t count) {
  timeline.mark();
  for (int64_t index = 0; index < count; ++index) {
    work();
    timeline.mark();
  }
  return timeline.collect();
}

} // namespace

Timing benchmark(Program &program, const format::FunctionT &function,
                 std::span<const Value> arguments, const BenchmarkOptions &options) {
  std::unique_ptr<Timeline> timeline = program.device().timeline();
  Frame frame;
  Timing timing;
  std::function<void()> sample = [&] {
    for (int64_t call = 0; call < timing.callsPerSample; ++call)
      program.invoke(function, arguments, frame);
  };

  // The first call faults its memory in and starts the threads.
  double callMs = measure(*timeline, sample, 1).front();
  frame.raiseFailure();
  bool replayable = frame.replayable;
  for (Stopwatch warmup; warmup.seconds() < options.warmupSeconds && callMs < 1000;) {
    constexpr int64_t mostCalls = 1000;
    timing.callsPerSample = countFor(sampleMs, callMs, mostCalls);
    callMs = measure(*timeline, sample, 1).front() / static_cast<double>(timing.callsPerSample);
  }
  auto sampleOn = [&](Queue &queue) {
    Frame recorded{.queue = &queue};
    for (int64_t call = 0; call < timing.callsPerSample; ++call)
      program.invoke(function, arguments, recorded);
  };
  if (std::function<void()> replay = replayable ? program.device().record(sampleOn) : nullptr) {
    sample = std::move(replay);
    timing.replayed = true;
    // The first launch uploads the graph.
    sample();
  }

  std::vector<double> times;
  auto calls = static_cast<double>(timing.callsPerSample);
  int64_t round = countFor(std::min(roundMs, options.seconds * 1000), callMs * calls, 100);
  for (Stopwatch clock;
       std::ssize(times) < std::max(options.samples, 1) || clock.seconds() < options.seconds;)
    for (double milliseconds : measure(*timeline, sample, round))
      times.push_back(milliseconds / calls);
  timing.samples = std::ssize(times);
  timing.medianMs = median(times);
  timing.minMs = std::ranges::min(times);
  timing.maxMs = std::ranges::max(times);
  timing.meanMs = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());

  Profiler profiler(*timeline);
  for (int64_t left = countFor(options.seconds * 100, timing.medianMs, 25); left > 0; --left) {
    // With the GPU busy the marks and launches wait in its queue, and the host's pace is not timed.
    if (timing.replayed)
      sample();
    program.invoke(function, arguments, frame, &profiler);
    profiler.finishCall();
  }
  timing.kernels = profiler.table();
  timing.spans = std::move(profiler.lastCall);
  return timing;
}

} // namespace tw::runtime
