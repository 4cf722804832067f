// AMD GPUs through HIP. The emulator is one more HIP library, and takes the same path.
//
// Graphs are not patched here, since HIP does not promise that launches in flight are spared.
#include "runtime/gpu/Drivers.h"
#include "runtime/gpu/GpuDriver.h"
#include "runtime/gpu/HipLibrary.h"
#include "support/Error.h"

#include <cstdlib>
#include <filesystem>

namespace tw::runtime {
namespace {

constexpr const char *countsFunction = "tilewrightEmulatorCounts";
constexpr const char *sampleFunction = "tilewrightEmulatorSample";

/// The emulator reads these once, when HIP starts. What the user has set stays unless a flag
/// differs.
void configureEmulator(const std::string &target, const DeviceOptions &options) {
  ::setenv("TILEWRIGHT_EMULATOR_CHIP", target.c_str(), 1);
  if (options.strict)
    ::setenv("TILEWRIGHT_EMULATOR_STRICT", "1", 1);
  if (options.threads > 0)
    ::setenv("TILEWRIGHT_EMULATOR_THREADS", std::to_string(options.threads).c_str(), 1);
  const char *counts = std::getenv("TILEWRIGHT_EMULATOR_COUNTS");
  if (options.counts && !(counts && *counts))
    ::setenv("TILEWRIGHT_EMULATOR_COUNTS", "api", 1);
}

class HipDriver : public GpuDriver {
public:
  explicit HipDriver(HipLibrary opened) : library(std::move(opened)) {
    bindFunctions();
    if (library->find(countsFunction))
      library->require(countsFunction, getCounts);
    if (library->find(sampleFunction))
      library->require(sampleFunction, setSample);
  }

  void start() const { check(init(0), "cannot start " + library->name()); }

  int deviceCount() const override {
    int count = 0;
    check(getDeviceCount(&count), "cannot count the GPUs");
    return count;
  }

  /// hipDeviceProp_t differs between releases, but always starts with the name, and has only one
  /// other string: gcnArchName, such as `gfx942:sramecc+:xnack-`.
  void select(int ordinal) override {
    constexpr size_t nameBytes = 256, ampleBytes = 8192;
    std::string properties(ampleBytes, '\0');
    check(getProperties(properties.data(), ordinal), "cannot query the GPU");
    device = ordinal;
    name = properties.substr(0, properties.find('\0'));
    size_t start = std::min(properties.find("gfx", nameBytes), ampleBytes);
    size_t end = properties.find_first_of(std::string_view(":\0", 2), start);
    chip = properties.substr(start, end - start);
  }

  int ordinal() const override { return device; }
  bool isCuda() const override { return false; }
  std::string description() const override {
    return (isEmulated() ? "the emulator" : name) + " (" + chip + ")";
  }
  bool runs(const std::string &target) const override { return target == chip; }

  std::optional<int> enter() const override {
    int previous = device;
    getDevice(&previous);
    if (previous == device)
      return std::nullopt;
    setDevice(device);
    return previous;
  }
  void leave(int previous) const override { setDevice(previous); }

  std::string errorText(int status) const override {
    const char *text = getErrorString(status);
    return text ? text : "HIP error " + std::to_string(status);
  }

  void *loadModule(const std::vector<uint8_t> &binary) const override {
    if (binary.empty())
      throw Error("", "a code object is empty");
    void *module = nullptr;
    check(loadData(&module, binary.data()), "HIP refused the kernels");
    return module;
  }

  /// A dispatch counts work-items, not workgroups, in 32 bits.
  Grid largestGrid(const WorkgroupSize &size) const override {
    return {UINT32_MAX / size[0], UINT32_MAX / size[1], UINT32_MAX / size[2]};
  }

  bool isEmulated() const override { return getCounts != nullptr; }
  std::string counts(bool json) const override {
    const char *text = getCounts ? getCounts(json ? 1 : 0) : nullptr;
    return text ? text : "";
  }
  void sample(uint64_t instructions) const override {
    if (setSample)
      setSample(instructions);
  }

private:
  void bindFunctions() {
    library->require("hipInit", init);
    library->require("hipGetDeviceCount", getDeviceCount);
    library->require(library->find("hipGetDevicePropertiesR0600") ? "hipGetDevicePropertiesR0600"
                                                                  : "hipGetDeviceProperties",
                     getProperties);
    library->require("hipGetDevice", getDevice);
    library->require("hipSetDevice", setDevice);
    library->require("hipGetErrorString", getErrorString);
    library->require("hipModuleLoadData", loadData);
    library->require("hipMalloc", functions.allocate);
    library->require("hipFree", functions.free);
    library->require("hipHostMalloc", functions.allocateOnHost);
    library->require("hipHostFree", functions.freeOnHost);
    library->require("hipMemcpyHtoDAsync", functions.copyToDevice);
    library->require("hipMemcpyDtoHAsync", functions.copyToHost);
    library->require("hipMemcpyDtoDAsync", functions.copyOnDevice);
    library->require("hipStreamCreateWithFlags", functions.createStream);
    library->require("hipStreamDestroy", functions.destroyStream);
    library->require("hipStreamSynchronize", functions.synchronizeStream);
    library->require("hipDeviceSynchronize", functions.synchronizeDevice);
    library->require("hipModuleUnload", functions.unloadModule);
    library->require("hipModuleGetFunction", functions.getFunction);
    library->require("hipModuleLaunchKernel", functions.launch);
    library->require("hipEventCreateWithFlags", functions.createEvent);
    library->require("hipEventDestroy", functions.destroyEvent);
    library->require("hipEventRecord", functions.recordEvent);
    library->require("hipEventElapsedTime", functions.elapsedTime);
    library->require("hipEventSynchronize", functions.synchronizeEvent);
    library->require("hipStreamWaitEvent", functions.waitForEvent);
    library->require("hipStreamIsCapturing", functions.isCapturing);
    library->require("hipThreadExchangeStreamCaptureMode", functions.exchangeCaptureMode);
    library->require("hipStreamBeginCapture", functions.beginCapture);
    library->require("hipStreamEndCapture", functions.endCapture);
    library->require("hipGraphInstantiateWithFlags", functions.instantiateGraph);
    library->require("hipGraphLaunch", functions.launchGraph);
    library->require("hipGraphDestroy", functions.destroyGraph);
    library->require("hipGraphExecDestroy", functions.destroyGraphExecutable);
  }

  HipLibrary library;
  int (*init)(unsigned flags) = nullptr;
  int (*getDeviceCount)(int *count) = nullptr;
  int (*getProperties)(void *properties, int device) = nullptr;
  int (*getDevice)(int *device) = nullptr;
  int (*setDevice)(int device) = nullptr;
  const char *(*getErrorString)(int status) = nullptr;
  int (*loadData)(void **module, const void *image) = nullptr;
  const char *(*getCounts)(int json) = nullptr;
  int (*setSample)(uint64_t instructions) = nullptr;
  int device = 0;
  std::string name, chip;
};

std::shared_ptr<Device> open(const std::shared_ptr<HipDriver> &driver, const std::string &target,
                             const DeviceOptions &options, bool isShared) {
  // An emulator must start with the environment that was set for it, not for another chip's.
  static std::mutex starting;
  std::lock_guard lock(starting);
  if (driver->isEmulated())
    configureEmulator(target, options);
  driver->start();
  selectGpu(*driver, target, options.ordinal);
  return makeGpuDevice(driver, isShared);
}

std::shared_ptr<Device> openEmulator(const std::string &target, const DeviceOptions &options) {
  std::string path = options.emulatorPath.empty() ? defaultEmulatorPath() : options.emulatorPath;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored))
    throw Error("", "it is not installed at " + path);
  return open(std::make_shared<HipDriver>(openEmulatorLibrary(path, target)), target, options,
              /*isShared=*/false);
}

} // namespace

std::shared_ptr<Device> openHip(const std::string &target, const DeviceOptions &options) {
  std::string whyNoGpu, noGpu = "no AMD GPU can run code for " + target + ": ";
  bool isInstalled = true;
  std::shared_ptr<HipDriver> installed;
  std::shared_ptr<Device> device;
  try {
    if (options.name != "emulator") {
      HipLibrary library = openInstalledHip();
      isInstalled = library != nullptr;
      if (!isInstalled)
        throw Error("", missingHipText());
      installed = std::make_shared<HipDriver>(std::move(library));
      device = open(installed, target, options, /*isShared=*/true);
    }
  } catch (const Error &error) {
    whyNoGpu = error.cause();
    // A HIP that cannot be loaded may hide a GPU, so the caller must hear of it.
    bool isBroken = isInstalled && !installed;
    if (options.name == "hip" || (isBroken && !options.report))
      throw Error("", noGpu + whyNoGpu + "; --device=emulator needs none");
  }
  try {
    if (!device)
      device = openEmulator(target, options);
  } catch (const Error &error) {
    throw Error("", (whyNoGpu.empty() ? "the emulator cannot run code for " + target
                                      : noGpu + whyNoGpu + "; nor can the emulator") +
                        ": " + error.cause());
  }
  if (device->isEmulated() && options.name != "emulator" && options.report)
    options.report("note: there is no " + target + " GPU here" +
                   (isInstalled && !whyNoGpu.empty() ? " (" + whyNoGpu + ")" : "") +
                   ", so this runs on the emulator");
  return device;
}

std::vector<std::string> listHipDevices(const std::function<void(const std::string &)> &report) {
  try {
    HipLibrary library = openInstalledHip();
    if (!library)
      return {};
    HipDriver driver(std::move(library));
    driver.start();
    return describeGpus(driver);
  } catch (const Error &error) {
    if (report)
      report("note: no AMD GPU is listed: " + error.cause());
    return {};
  }
}

} // namespace tw::runtime
