// A CPU or a GPU.
#pragma once

#include "format/Module.h"
#include "runtime/core/Queue.h"
#include "runtime/core/SharedWeights.h"

namespace tw::runtime {

/// The time that some work takes at the device's measured peak, and which peak that is.
struct Limit {
  double milliseconds = 0;
  bool isMemory = false;
};

/// Points in a device's queue, timed by the device's own clock.
class Timeline {
public:
  virtual ~Timeline() = default;
  virtual void mark() = 0;
  /// Waits for the marks, forgets them, and returns the milliseconds from each to the next.
  virtual std::vector<double> collect() = 0;
};

/// What another library needs to know to share a GPU's memory with us.
struct GpuIdentity {
  /// Or else HIP.
  bool isCuda = false;
  int ordinal = 0;
  void *stream = nullptr;
};

/// A device is itself a queue, with a stream and an allocator of its own, for callers who have
/// none.
class Device : public Queue {
public:
  /// Such as `cpu (8 threads)` or `NVIDIA H100 (sm_90)`.
  virtual std::string description() const = 0;
  /// Refuses a module that this device cannot run.
  virtual std::unique_ptr<Executable> load(const format::ModuleT &module) = 0;

  /// A queue for one call, on a GPU's `stream` or else on the device's own. On a GPU its memory
  /// comes from `allocate` if there is one. Without one, a captured queue must live as long as the
  /// caller's graph, whose memory it keeps.
  virtual std::shared_ptr<Queue> queueOn(std::optional<void *> stream,
                                         const Allocate &allocate) = 0;
  /// Waits for every call that has finished such a queue.
  virtual void awaitCalls() {}
  /// Whether kernels can use a caller's memory on this device where it lies.
  virtual bool canUse(const Buffer &buffer, Element element) const = 0;
  /// Zeroed host memory, which kernels reach at the same address. The host can read it at any time,
  /// even after a fault.
  virtual Buffer allocateShared(uint64_t bytes) = 0;

  /// Nothing for the CPU, and for an emulator that only this runtime has opened.
  virtual std::optional<GpuIdentity> gpuIdentity() const { return {}; }
  /// Also waits for what other libraries in the process have queued on this GPU.
  virtual void synchronizeAll() { synchronize(); }

  virtual std::unique_ptr<Timeline> timeline() = 0;
  /// Records what `work` gives its queue without running it, and returns a function that queues it
  /// all at once; nothing if the device cannot. That function keeps the memory that `work`
  /// allocated. Other threads may use the device meanwhile.
  virtual std::function<void()> record(const std::function<void(Queue &)> &work) { return {}; }

  /// Zero for a device that does not measure its peak.
  virtual Limit limitOf(const Work &work) { return {}; }

  /// An emulator's times are not a GPU's. It has counts in their place, as a table or as JSON.
  virtual bool isEmulated() const { return false; }
  virtual std::string counts(bool json) { return {}; }
  /// Has an emulator run only a sample of each later launch, which leaves results wrong, and at
  /// most so many instructions in all. With 0 it runs whole launches again.
  virtual void sample(uint64_t instructions) {}

  Buffer shareWeight(const Buffer &weight) { return weights.share(weight, *this); }

private:
  SharedWeights weights;
};

struct DeviceOptions {
  /// `auto`, `cpu`, `cuda`, `hip` or `emulator`.
  std::string name = "auto";
  /// Which GPU, where there are several.
  std::optional<int> ordinal;
  /// For the CPU and the emulator; 0 for the cores that this process may use.
  int threads = 0;
  /// Makes the emulator's warnings errors.
  bool strict = false;
  /// Makes the emulator keep counts.
  bool counts = false;
  /// Empty for defaultEmulatorPath().
  std::string emulatorPath;
  /// Receives each note, as one line.
  std::function<void(const std::string &)> report;
};

/// Sets `name` and `ordinal` from text such as `cuda://1`. Throws tw::UsageError.
void nameDevice(std::string_view text, DeviceOptions &options);

/// A device that runs modules for `target`, which is TargetT::name.
std::shared_ptr<Device> openDevice(const std::string &target, const DeviceOptions &options = {});

/// Where the emulator's library lies, seen from the running program.
std::string defaultEmulatorPath();

} // namespace tw::runtime
