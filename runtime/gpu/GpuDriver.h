// What CUDA's driver API and HIP share, which is nearly everything that we use.
#pragma once

#include "runtime/core/Device.h"

namespace tw::runtime {

/// Both APIs give these functions the same arguments, and return 0 for success. A module, function,
/// stream, event or graph is a `void *`, and a device address a `uint64_t`.
struct GpuFunctions {
  int (*allocate)(uint64_t *address, size_t bytes);
  int (*free)(uint64_t address);
  int (*allocateOnHost)(void **memory, size_t bytes, unsigned flags);
  int (*freeOnHost)(void *memory);
  int (*copyToDevice)(uint64_t to, const void *from, size_t bytes, void *stream);
  int (*copyToHost)(void *to, uint64_t from, size_t bytes, void *stream);
  int (*copyOnDevice)(uint64_t to, uint64_t from, size_t bytes, void *stream);
  int (*createStream)(void **stream, unsigned flags);
  int (*destroyStream)(void *stream);
  int (*synchronizeStream)(void *stream);
  int (*synchronizeDevice)();
  int (*unloadModule)(void *module);
  int (*getFunction)(void **function, void *module, const char *name);
  int (*launch)(void *function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned sizeX,
                unsigned sizeY, unsigned sizeZ, unsigned sharedBytes, void *stream,
                void **arguments, void **extra);
  int (*createEvent)(void **event, unsigned flags);
  int (*destroyEvent)(void *event);
  int (*recordEvent)(void *event, void *stream);
  int (*elapsedTime)(float *milliseconds, void *start, void *end);
  int (*synchronizeEvent)(void *event);
  int (*waitForEvent)(void *stream, void *event, unsigned flags);
  int (*isCapturing)(void *stream, int *status);
  int (*exchangeCaptureMode)(int *mode);
  int (*beginCapture)(void *stream, int mode);
  int (*endCapture)(void *stream, void **graph);
  int (*instantiateGraph)(void **executable, void *graph, unsigned long long flags);
  int (*launchGraph)(void *executable, void *stream);
  int (*destroyGraph)(void *graph);
  int (*destroyGraphExecutable)(void *executable);
};

/// In this mode a capture forbids only what touches its own streams.
inline constexpr int relaxedCapture = 2;

using WorkgroupSize = std::array<unsigned, 3>;

struct alignas(64) EncodedTensorMap {
  std::array<uint64_t, 16> opaque;
};

struct GpuLaunch {
  void *function;
  std::array<unsigned, 3> grid;
  WorkgroupSize size;
  unsigned sharedBytes;
  void *stream;
  void **arguments;
  /// The kernel itself waits for the one before it, so it may start before that has ended.
  bool mayStartEarly;
};

/// One GPU behind its vendor's driver: the functions, and what the vendors do differently.
class GpuDriver {
public:
  virtual ~GpuDriver() = default;

  virtual int deviceCount() const = 0;
  /// Chooses the GPU that the other members speak of.
  virtual void select(int ordinal) = 0;
  virtual int ordinal() const = 0;
  virtual bool isCuda() const = 0;
  virtual std::string description() const = 0;
  /// Whether this GPU runs code for `target`.
  virtual bool runs(const std::string &target) const = 0;
  /// For `CurrentGpu`. Makes this GPU the calling thread's current one, and returns what `leave`
  /// needs to undo that; nothing if it changed nothing. Failures show in the next call.
  virtual std::optional<int> enter() const = 0;
  virtual void leave(int previous) const = 0;
  virtual std::string errorText(int status) const = 0;
  virtual void *loadModule(const std::vector<uint8_t> &binary) const = 0;
  virtual void prepareFunction(void *function, const format::KernelT &kernel) const {}
  /// The workgroups of a persistent kernel that this GPU runs at once, in whole clusters.
  virtual int64_t residentWorkgroups(void *function, const format::KernelT &kernel) const {
    return INT64_MAX;
  }
  /// `layout` is the map's sizes and strides, as a launch lists them.
  virtual EncodedTensorMap encode(const format::TensorMapT &map, uint64_t address,
                                  std::span<const uint64_t> layout) const;
  /// Returns the driver's status.
  virtual int launch(const GpuLaunch &launch) const;
  /// The graph's node for the launch that a captured stream was given last. Null where `patch` is
  /// not to be used.
  virtual void *lastCapturedNode(void *stream) const { return nullptr; }
  /// Changes that node in an executable graph, for its later launches alone. False if it fails.
  virtual bool patch(void *graph, void *node, const GpuLaunch &launch) const { return false; }
  virtual Grid largestGrid(const WorkgroupSize &size) const = 0;
  virtual bool isEmulated() const { return false; }
  virtual std::string counts(bool json) const { return {}; }
  virtual void sample(uint64_t instructions) const {}

  bool isCaptured(void *stream) const;
  /// Throws tw::Error, as `FAILURE: the driver's reason`, unless `status` is 0.
  void check(int status, std::string_view failure) const;

  GpuFunctions functions{};
};

using Driver = std::shared_ptr<const GpuDriver>;

/// Makes a GPU the calling thread's current one for as long as it lives, and then gives the thread
/// back the one that it had. Meanwhile the thread's capture mode is relaxed, or else allocating and
/// waiting on our own streams would spoil a graph that any thread is capturing. The driver's
/// functions are called through it: `CurrentGpu(d)->free(a)`.
class CurrentGpu {
public:
  explicit CurrentGpu(const GpuDriver &driver);
  CurrentGpu(const CurrentGpu &) = delete;
  ~CurrentGpu();

  const GpuFunctions *operator->() const { return &driver.functions; }

private:
  const GpuDriver &driver;
  std::optional<int> previous;
  int captureMode = relaxedCapture;
};

/// One of the driver's objects, which is destroyed with its last reference.
using Handle = std::shared_ptr<void>;
Handle own(const Driver &driver, void *handle, int (*destroy)(void *));
Handle createStream(const Driver &driver);
Handle createEvent(const Driver &driver, bool isTimed);

/// Selects the GPU of that ordinal, or else the first that runs `target`. Throws tw::Error, saying
/// what there is, if it does not.
void selectGpu(GpuDriver &driver, const std::string &target, std::optional<int> ordinal);
std::vector<std::string> describeGpus(GpuDriver &driver);

/// A driver `isShared` if the process's other libraries use it too.
std::shared_ptr<Device> makeGpuDevice(Driver driver, bool isShared);

} // namespace tw::runtime
