// What the interpreter needs of a CPU or a GPU. Work is queued in order and may finish later.
#pragma once

#include "format/Module.h"
#include "runtime/core/Allocator.h"
#include "runtime/core/Tensor.h"

#include <array>
#include <functional>

namespace tw::runtime {

/// Workgroups along x, y and z; on the CPU, tasks.
using Grid = std::array<int64_t, 3>;

/// What a launch must at least do.
struct Work {
  /// Operations in matmuls and convolutions, and as many f32 ones as would take the same
  /// instructions.
  double flops = 0, f32Flops = 0;
  double bytes = 0;
};

/// The time that some work takes at the device's measured peak, and which peak that is.
struct Limit {
  double milliseconds = 0;
  bool isMemory = false;
};

/// A module's kernels, loaded on a device that must outlive them.
class Executable {
public:
  virtual ~Executable() = default;
  /// Every size of the grid is positive.
  virtual void launch(uint32_t kernelIndex, const Grid &grid,
                      std::span<const uint64_t> arguments) = 0;
  /// Zero where the module does not say.
  virtual Work workOf(uint32_t kernelIndex, std::span<const uint64_t> arguments) { return {}; }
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
struct GpuQueue {
  /// Or else HIP.
  bool isCuda = false;
  int ordinal = 0;
  void *stream = nullptr;
};

/// Every member throws tw::Error for a device fault or memory that cannot be had.
class Device {
public:
  virtual ~Device() = default;

  /// Such as `cpu (8 threads)` or `NVIDIA H100 (sm_90)`.
  virtual std::string description() const = 0;
  /// Refuses a module that this device cannot run.
  virtual std::unique_ptr<Executable> load(const format::ModuleT &module) = 0;

  /// Tells the allocator where one call's needs end and the next one's begin.
  virtual void beginCall() {}
  virtual Buffer allocate(uint64_t bytes) = 0;
  /// Shares the tensor's memory where the device can use it in place.
  virtual Buffer upload(const Tensor &tensor) = 0;
  /// The same for a tensor that is read for one call, where a copy costs more than a poor
  /// alignment.
  virtual Buffer borrow(const Tensor &tensor) { return upload(tensor); }
  /// The start of `buffer` as a tensor, once all queued work is done. It may share the memory.
  virtual Tensor download(const Buffer &buffer, const Type &type) = 0;
  /// Between buffers of one size.
  virtual void copy(const Buffer &to, const Buffer &from) = 0;
  /// A new buffer with the same bytes.
  Buffer clone(const Buffer &buffer);
  virtual void synchronize() = 0;

  /// Nothing unless this is a real GPU.
  virtual std::optional<GpuQueue> gpuQueue() const { return {}; }
  /// Also waits for what other libraries in the process have queued on this GPU.
  virtual void synchronizeAll() { synchronize(); }

  virtual std::unique_ptr<Timeline> timeline() = 0;
  /// Records the launches and clones of `work` without running them, and returns a function that
  /// queues them all at once; nothing if the device cannot. That function keeps the memory that
  /// `work` allocated. Other threads may use the device meanwhile.
  virtual std::function<void()> record(const std::function<void()> &work) { return {}; }

  /// Zero for a device that does not measure its peak.
  virtual Limit limitOf(const Work &work) { return {}; }

  /// An emulator's times are not a GPU's. It has counts in their place, as a table or as JSON.
  virtual bool isEmulated() const { return false; }
  virtual std::string counts(bool json) { return {}; }
  /// Has an emulator run only a sample of each later launch, which leaves results wrong, and at
  /// most so many instructions in all. With 0 it runs whole launches again.
  virtual void sample(uint64_t instructions) {}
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
