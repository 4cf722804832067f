// A GPU, its own stream, and what is kept for its callers' streams.
#include "runtime/gpu/GpuQueue.h"
#include "support/Error.h"
#include "support/Text.h"

#include <cstring>
#include <thread>

namespace tw::runtime {
namespace {

/// As many as PyTorch hands out in turn.
constexpr size_t mostStreams = 33;
/// In both APIs this handle stands for another stream in each thread.
void *const perThreadStream = reinterpret_cast<void *>(2);

class GpuTimeline : public Timeline {
public:
  GpuTimeline(Driver driver, Handle stream)
      : driver(std::move(driver)), stream(std::move(stream)) {}

  void mark() override {
    if (used == events.size())
      events.push_back(createEvent(driver, /*isTimed=*/true));
    driver->check(CurrentGpu(*driver)->recordEvent(events[used++].get(), stream.get()),
                  "cannot record an event");
  }

  std::vector<double> collect() override {
    CurrentGpu gpu(*driver);
    driver->check(gpu->synchronizeStream(stream.get()), "a kernel failed");
    std::vector<double> intervals;
    for (size_t index = 1; index < used; ++index) {
      float milliseconds = 0;
      driver->check(gpu->elapsedTime(&milliseconds, events[index - 1].get(), events[index].get()),
                    "cannot read an event");
      intervals.push_back(milliseconds);
    }
    used = 0;
    return intervals;
  }

private:
  Driver driver;
  Handle stream;
  std::vector<Handle> events;
  size_t used = 0;
};

class GpuDevice : public Device {
public:
  GpuDevice(Driver gpu, bool isShared)
      : driver(std::move(gpu)), isShared(isShared), stream(createStream(driver)),
        state(std::make_shared<StreamState>(driver, stream)), queue(driver, stream.get(), state) {}

  std::string description() const override { return driver->description(); }
  bool isEmulated() const override { return driver->isEmulated(); }
  std::string counts(bool json) override { return driver->counts(json); }
  void sample(uint64_t instructions) override { driver->sample(instructions); }

  std::unique_ptr<Executable> load(const format::ModuleT &module) override {
    if (!driver->runs(module.target->name))
      throw Error("",
                  "code for " + excerpt(module.target->name) + " cannot run on " + description());
    return std::make_unique<GpuKernels>(module, driver, stream);
  }

  void beginCall() override { queue.beginCall(); }
  Buffer allocate(uint64_t bytes) override { return queue.allocate(bytes); }
  Buffer upload(const Tensor &tensor) override { return queue.upload(tensor); }
  Tensor download(const Buffer &buffer, const Type &type) override {
    return queue.download(buffer, type);
  }
  void copy(const Buffer &to, const Buffer &from) override { queue.copy(to, from); }
  void launch(Executable &kernels, uint32_t kernelIndex, const Grid &grid,
              std::span<const uint64_t> arguments) override {
    queue.launch(kernels, kernelIndex, grid, arguments);
  }
  void synchronize() override { queue.synchronize(); }

  std::shared_ptr<Queue> queueOn(std::optional<void *> given, const Allocate &allocate) override {
    if (!given || *given == stream.get())
      return std::make_shared<GpuQueue>(driver, stream.get(), state, allocate);
    // A graph holds bare addresses, so it gets memory that nothing else is given.
    if (driver->isCaptured(*given))
      return std::make_shared<GpuQueue>(
          driver, *given, allocate ? nullptr : std::make_shared<StreamState>(driver, nullptr),
          allocate, /*isCaptured=*/true);
    std::shared_ptr<const StreamState> kept = stateOf(*given);
    // A new stream may have the handle of one that was destroyed with work still queued.
    if (!allocate)
      kept->fence->holdUp(*given);
    return std::make_shared<GpuQueue>(driver, *given, std::move(kept), allocate);
  }

  void awaitCalls() override {
    std::unique_lock lock(mutex);
    std::list<CallersStream> streams = callersStreams;
    lock.unlock();
    for (const CallersStream &each : streams)
      each.state->fence->waitQuietly();
    state->fence->waitQuietly();
  }

  bool canUse(const Buffer &buffer, Element) const override {
    return buffer.bytes != 0 && buffer.address % format::bufferAlignment == 0;
  }

  Buffer allocateShared(uint64_t bytes) override {
    constexpr unsigned portable = 1, mapped = 2;
    void *memory = nullptr;
    CurrentGpu gpu(*driver);
    driver->check(gpu->allocateOnHost(&memory, bytes, portable | mapped),
                  "cannot pin " + bytesText(bytes) + " of host memory");
    std::memset(memory, 0, bytes);
    return {own(driver, memory, gpu->freeOnHost), reinterpret_cast<uintptr_t>(memory), bytes, true};
  }

  void synchronizeAll() override {
    driver->check(CurrentGpu(*driver)->synchronizeDevice(), "a kernel failed");
  }

  std::optional<GpuIdentity> gpuIdentity() const override {
    if (!isShared)
      return {};
    return GpuIdentity{driver->isCuda(), driver->ordinal(), stream.get()};
  }

  std::unique_ptr<Timeline> timeline() override {
    return std::make_unique<GpuTimeline>(driver, stream);
  }

  std::function<void()> record(const std::function<void(Queue &)> &work) override {
    Handle apart = createStream(driver);
    auto recorded = std::make_shared<GpuQueue>(driver, apart.get(),
                                               std::make_shared<StreamState>(driver, stream),
                                               Allocate(), /*isCaptured=*/true);
    GpuGraph graph = GpuGraph::record(driver, apart.get(), [&] { work(*recorded); });
    return [driver = driver, stream = stream, recorded, graph] {
      graph.launch(*driver, stream.get());
    };
  }

private:
  struct CallersStream {
    std::pair<void *, std::thread::id> key;
    std::shared_ptr<const StreamState> state;
  };

  std::shared_ptr<const StreamState> stateOf(void *handle) {
    std::pair key(handle,
                  handle == perThreadStream ? std::this_thread::get_id() : std::thread::id());
    std::lock_guard lock(mutex);
    auto found = std::ranges::find(callersStreams, key, &CallersStream::key);
    if (found == callersStreams.end()) {
      forgetIdleStream();
      callersStreams.push_front({key, std::make_shared<StreamState>(driver, nullptr)});
    } else {
      callersStreams.splice(callersStreams.begin(), callersStreams, found);
    }
    return callersStreams.front().state;
  }

  /// Nobody tells us when a stream is destroyed.
  void forgetIdleStream() {
    if (callersStreams.size() < mostStreams || callersStreams.back().state.use_count() != 1)
      return;
    callersStreams.back().state->fence->waitQuietly();
    callersStreams.pop_back();
  }

  Driver driver;
  const bool isShared;
  Handle stream;
  std::shared_ptr<const StreamState> state;
  GpuQueue queue;

  std::mutex mutex;
  /// The most recently used comes first.
  std::list<CallersStream> callersStreams;
};

} // namespace

std::shared_ptr<Device> makeGpuDevice(Driver driver, bool isShared) {
  return std::make_shared<GpuDevice>(std::move(driver), isShared);
}

} // namespace tw::runtime
