// NVIDIA GPUs through the CUDA driver API. The symbols and numbers are those that cuda.h of
// CUDA 12.0 stands for, which later drivers keep.
#include "runtime/core/SharedLibrary.h"
#include "runtime/gpu/Drivers.h"
#include "runtime/gpu/GpuDriver.h"
#include "support/Error.h"
#include "support/Text.h"

#include <bit>
#include <charconv>
#include <utility>

namespace tw::runtime {
namespace {

constexpr int computeCapabilityMajor = 75, computeCapabilityMinor = 76;
constexpr int multiprocessorCount = 16, mostSharedBytesOfBlock = 97;
constexpr int jitErrorLog = 5, jitErrorLogBytes = 6;
constexpr int maxDynamicSharedBytes = 8;

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};
constexpr LaunchAttribute programmaticSerialization{6, {1}};
constexpr int clusterDimension = 4;

struct LaunchConfig {
  std::array<unsigned, 3> grid, size;
  unsigned sharedBytes;
  void *stream;
  const LaunchAttribute *attributes;
  unsigned attributeCount;
};

/// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNode {
  void *function;
  std::array<unsigned, 3> grid, size;
  unsigned sharedBytes;
  void **arguments, **extra;
  void *kernel, *context;
};

class CudaDriver : public GpuDriver {
public:
  CudaDriver() : library(SharedLibrary::openDriver("libcuda.so.1")) {
    bindFunctions();
    check(call("cuInit", 0U), "cannot start CUDA");
  }
  CudaDriver(const CudaDriver &) = delete;
  ~CudaDriver() override {
    if (context)
      releaseContext(device);
  }

  int deviceCount() const override {
    int count = 0;
    check(call("cuDeviceGetCount", &count), "cannot count the GPUs");
    return count;
  }

  void select(int ordinal) override {
    check(call("cuDeviceGet", &device, ordinal), "cannot open the GPU");
    char text[256] = {};
    check(call("cuDeviceGetName", +text, static_cast<int>(sizeof text - 1), device),
          "cannot query the GPU");
    selected = ordinal;
    name = text;
    capability = attribute(computeCapabilityMajor) * 10 + attribute(computeCapabilityMinor);
  }

  /// The primary context is the one that other libraries in the process use too.
  void attach() {
    check(call("cuDevicePrimaryCtxRetain", &context, device), "cannot open " + description());
  }

  int ordinal() const override { return selected; }
  bool isCuda() const override { return true; }
  std::string description() const override {
    return name + " (sm_" + std::to_string(capability) + ")";
  }

  /// From sm_90 on our PTX is of the `a` kind, which runs on that one architecture.
  bool runs(const std::string &target) const override {
    int needed = 0;
    if (target.starts_with("sm_"))
      std::from_chars(target.data() + 3, target.data() + target.size(), needed);
    return needed != 0 && (needed < 90 ? capability >= needed : capability == needed);
  }

  /// The thread's own context, or its lack of one, stays below ours on the driver's stack.
  std::optional<int> enter() const override {
    void *current = nullptr;
    if ((getContext(&current) == 0 && current == context) || pushContext(context) != 0)
      return std::nullopt;
    return 0;
  }
  void leave(int) const override {
    void *ours = nullptr;
    popContext(&ours);
  }

  std::string errorText(int status) const override {
    const char *symbol = nullptr, *text = nullptr;
    call("cuGetErrorName", status, &symbol);
    call("cuGetErrorString", status, &text);
    if (!symbol || !text)
      return "CUDA error " + std::to_string(status);
    return std::string(text) + " (" + symbol + ")";
  }

  void *loadModule(const std::vector<uint8_t> &binary) const override {
    std::string terminated(binary.begin(), binary.end());
    char log[2048] = {};
    int options[] = {jitErrorLog, jitErrorLogBytes};
    void *values[] = {log, reinterpret_cast<void *>(sizeof log - 1)};
    void *module = nullptr;
    if (int status = call("cuModuleLoadDataEx", &module,
                          static_cast<const void *>(terminated.c_str()), 2U, +options, +values)) {
      std::string detail(trim(log));
      std::ranges::replace(detail, '\n', ' ');
      throw Error("", "the CUDA driver refused the kernels: " + errorText(status) +
                          (detail.empty() ? "" : ": " + detail));
    }
    return module;
  }

  /// More than 48 KB has to be asked for, and static shared memory counts towards those.
  void prepareFunction(void *function, const format::KernelT &kernel) const override {
    if (kernel.shared_bytes == 0)
      return;
    if (unsigned most = attribute(mostSharedBytesOfBlock); kernel.shared_bytes > most)
      throw Error("", "the kernel " + kernel.name + " needs " + bytesText(kernel.shared_bytes) +
                          " of shared memory, and " + description() + " allows " + bytesText(most) +
                          "; compile with --target=sm_" + std::to_string(capability));
    check(call("cuFuncSetAttribute", function, maxDynamicSharedBytes,
               static_cast<int>(kernel.shared_bytes)),
          description() + " cannot give the kernel " + kernel.name + " " +
              bytesText(kernel.shared_bytes) + " of shared memory");
  }

  /// One workgroup fills an SM. A cluster must lie in one group of SMs, and the groups' sizes
  /// differ from card to card, so only the driver knows how many clusters fit.
  int64_t residentWorkgroups(void *function, const format::KernelT &kernel) const override {
    unsigned size = kernel.persistent_cluster;
    if (size == 1)
      return attribute(multiprocessorCount);
    LaunchAttribute cluster{clusterDimension, {static_cast<int>(size), 1, 1}};
    LaunchConfig config{{size, 1, 1}, {1, 1, 1}, kernel.shared_bytes, nullptr, &cluster, 1};
    std::ranges::copy(kernel.workgroup_size, config.size.begin());
    int clusters = 0;
    check(call("cuOccupancyMaxActiveClusters", &clusters, function, &std::as_const(config)),
          "cannot count the clusters of the kernel " + kernel.name);
    if (clusters <= 0)
      throw Error("", description() + " has no room for a cluster of the kernel " + kernel.name +
                          "; compile with --plan=cluster=1");
    return int64_t{clusters} * size;
  }

  EncodedTensorMap encode(const format::TensorMapT &map, uint64_t address,
                          std::span<const uint64_t> layout) const override {
    // Copies only move bits, so an unsigned type of the right size will do.
    int type = map.element_bytes == 8 ? 4 : std::countr_zero(map.element_bytes);
    int swizzle = std::countr_zero(map.swizzle_bytes / 16), promoteTo128Bytes = 2;
    // An empty tensor is never copied from, but the driver refuses to describe one.
    size_t rank = map.box.size();
    std::array<uint64_t, 10> valid{};
    for (size_t i = 0; i < layout.size(); ++i)
      valid[i] = std::max<uint64_t>(layout[i], i < rank ? 1 : 16);
    EncodedTensorMap encoded{};
    check(call("cuTensorMapEncodeTiled", &encoded, type, static_cast<unsigned>(rank), address,
               valid.data(), valid.data() + rank, map.box.data(), map.steps.data(), 0, swizzle,
               promoteTo128Bytes, 0),
          "cannot encode a tensor map");
    return encoded;
  }

  int launch(const GpuLaunch &l) const override {
    LaunchConfig config{l.grid,         l.size, l.sharedBytes, l.stream, &programmaticSerialization,
                        l.mayStartEarly};
    return launchKernel(&config, l.function, l.arguments, nullptr);
  }

  void *lastCapturedNode(void *stream) const override {
    int captureStatus = 0;
    void *const *nodes = nullptr;
    size_t count = 0;
    int status = getCaptureInfo(stream, &captureStatus, nullptr, nullptr, &nodes, &count);
    return status == 0 && count == 1 ? nodes[0] : nullptr;
  }

  bool patch(void *graph, void *node, const GpuLaunch &l) const override {
    KernelNode parameters{l.function, l.grid, l.size, l.sharedBytes, l.arguments};
    return setKernelNode(graph, node, &parameters) == 0;
  }

  Grid largestGrid(const WorkgroupSize &) const override { return {0x7fffffff, 0xffff, 0xffff}; }

private:
  /// For the functions that are seldom called. The arguments must have the parameters' types.
  template <typename... Arguments>
  int call(const char *symbol, Arguments... arguments) const {
    int (*function)(Arguments...) = nullptr;
    library.require(symbol, function);
    return function(arguments...);
  }

  int attribute(int which) const {
    int value = 0;
    check(call("cuDeviceGetAttribute", &value, which, device), "cannot query the GPU");
    return value;
  }

  void bindFunctions() {
    library.require("cuCtxGetCurrent", getContext);
    library.require("cuCtxPushCurrent_v2", pushContext);
    library.require("cuCtxPopCurrent_v2", popContext);
    library.require("cuDevicePrimaryCtxRelease_v2", releaseContext);
    library.require("cuMemAlloc_v2", functions.allocate);
    library.require("cuMemFree_v2", functions.free);
    library.require("cuMemHostAlloc", functions.allocateOnHost);
    library.require("cuMemFreeHost", functions.freeOnHost);
    library.require("cuMemcpyHtoDAsync_v2", functions.copyToDevice);
    library.require("cuMemcpyDtoHAsync_v2", functions.copyToHost);
    library.require("cuMemcpyDtoDAsync_v2", functions.copyOnDevice);
    library.require("cuStreamCreate", functions.createStream);
    library.require("cuStreamDestroy_v2", functions.destroyStream);
    library.require("cuStreamSynchronize", functions.synchronizeStream);
    library.require("cuCtxSynchronize", functions.synchronizeDevice);
    library.require("cuModuleUnload", functions.unloadModule);
    library.require("cuModuleGetFunction", functions.getFunction);
    library.require("cuLaunchKernelEx", launchKernel);
    library.require("cuEventCreate", functions.createEvent);
    library.require("cuEventDestroy_v2", functions.destroyEvent);
    library.require("cuEventRecord", functions.recordEvent);
    library.require("cuEventElapsedTime", functions.elapsedTime);
    library.require("cuEventSynchronize", functions.synchronizeEvent);
    library.require("cuStreamWaitEvent", functions.waitForEvent);
    library.require("cuStreamIsCapturing", functions.isCapturing);
    library.require("cuThreadExchangeStreamCaptureMode", functions.exchangeCaptureMode);
    library.require("cuStreamGetCaptureInfo_v2", getCaptureInfo);
    library.require("cuGraphExecKernelNodeSetParams_v2", setKernelNode);
    library.require("cuStreamBeginCapture_v2", functions.beginCapture);
    library.require("cuStreamEndCapture", functions.endCapture);
    library.require("cuGraphInstantiateWithFlags", functions.instantiateGraph);
    library.require("cuGraphLaunch", functions.launchGraph);
    library.require("cuGraphDestroy", functions.destroyGraph);
    library.require("cuGraphExecDestroy", functions.destroyGraphExecutable);
  }

  SharedLibrary library;
  int (*getContext)(void **context) = nullptr;
  int (*pushContext)(void *context) = nullptr;
  int (*popContext)(void **context) = nullptr;
  int (*releaseContext)(int device) = nullptr;
  int (*launchKernel)(const LaunchConfig *, void *function, void **arguments,
                      void **extra) = nullptr;
  int (*getCaptureInfo)(void *stream, int *status, uint64_t *id, void **graph, void *const **nodes,
                        size_t *count) = nullptr;
  int (*setKernelNode)(void *graph, void *node, const KernelNode *) = nullptr;
  int selected = 0, device = 0;
  void *context = nullptr;
  std::string name;
  int capability = 0;
};

} // namespace

std::shared_ptr<Device> openCuda(const std::string &target, const DeviceOptions &options) {
  std::shared_ptr<CudaDriver> driver;
  try {
    driver = std::make_shared<CudaDriver>();
    selectGpu(*driver, target, options.ordinal);
  } catch (const Error &error) {
    throw Error("", "no NVIDIA GPU can run code for " + target + ": " + error.cause());
  }
  driver->attach();
  return makeGpuDevice(driver, /*isShared=*/true);
}

std::vector<std::string> listCudaDevices() {
  try {
    CudaDriver driver;
    return describeGpus(driver);
  } catch (const Error &) {
    return {};
  }
}

} // namespace tw::runtime
