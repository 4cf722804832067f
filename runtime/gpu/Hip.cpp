// AMD GPUs through HIP. The emulator is one more HIP library, and takes the same path.
#include "runtime/SharedLibrary.h"
#include "runtime/gpu/Drivers.h"
#include "runtime/gpu/GpuDevice.h"
#include "support/Error.h"
#include "support/Files.h"

#include <cstdlib>
#include <filesystem>
#include <map>

namespace tw::runtime {
namespace {

constexpr const char *countsFunction = "tilewrightEmulatorCounts";

using Library = std::shared_ptr<const SharedLibrary>;

/// A loaded emulator is one chip for good, so each chip gets a copy of the library.
class Emulators {
public:
  Library open(const std::string &path, const std::string &chip) {
    std::lock_guard lock(mutex);
    if (!byChip.contains(chip))
      byChip.emplace(chip, std::make_shared<SharedLibrary>(
                               byChip.empty() ? SharedLibrary::openDriver(path)
                                              : SharedLibrary::fromImage(mapFile(path).bytes)));
    return byChip[chip];
  }

  bool anyIsOpen() {
    std::lock_guard lock(mutex);
    return !byChip.empty();
  }

private:
  std::mutex mutex;
  std::map<std::string, Library> byChip;
} emulators;

Library openInstalledHip() {
  const char *root = std::getenv("ROCM_PATH");
  for (const std::string &folder :
       {std::string(), std::string(root ? root : "/opt/rocm") + "/lib/"})
    for (const char *version : {"", ".7", ".6"})
      try {
        // Once we have opened the emulator, it answers to the bare name.
        if (!folder.empty() || *version || !emulators.anyIsOpen())
          return std::make_shared<SharedLibrary>(
              SharedLibrary::openDriver(folder + "libamdhip64.so" + version));
      } catch (const Error &) {
        continue;
      }
  throw Error("", "libamdhip64.so is not installed");
}

/// The emulator reads these once, when HIP starts. What the user has set stays unless a flag
/// differs.
void configureEmulator(const std::string &target, const DeviceOptions &options) {
  ::setenv("TILEWRIGHT_EMULATOR_CHIP", target.c_str(), 1);
  if (options.strict)
    ::setenv("TILEWRIGHT_EMULATOR_STRICT", "1", 1);
  if (options.threads > 0)
    ::setenv("TILEWRIGHT_EMULATOR_THREADS", std::to_string(options.threads).c_str(), 1);
  if (options.counts)
    ::setenv("TILEWRIGHT_EMULATOR_COUNTS", "api", 0);
}

class HipDriver : public GpuDriver {
public:
  explicit HipDriver(Library opened) : library(std::move(opened)) {
    bindFunctions();
    if (library->find(countsFunction))
      library->require(countsFunction, getCounts);
  }

  void start() const { check(init(0), "cannot start HIP"); }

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
  void enter() const override { setDevice(device); }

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

private:
  void bindFunctions() {
    library->require("hipInit", init);
    library->require("hipGetDeviceCount", getDeviceCount);
    library->require(library->find("hipGetDevicePropertiesR0600") ? "hipGetDevicePropertiesR0600"
                                                                  : "hipGetDeviceProperties",
                     getProperties);
    library->require("hipSetDevice", setDevice);
    library->require("hipGetErrorString", getErrorString);
    library->require("hipModuleLoadData", loadData);
    library->require("hipMalloc", functions.allocate);
    library->require("hipFree", functions.free);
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
  }

  Library library;
  int (*init)(unsigned flags) = nullptr;
  int (*getDeviceCount)(int *count) = nullptr;
  int (*getProperties)(void *properties, int device) = nullptr;
  int (*setDevice)(int device) = nullptr;
  const char *(*getErrorString)(int status) = nullptr;
  int (*loadData)(void **module, const void *image) = nullptr;
  const char *(*getCounts)(int json) = nullptr;
  int device = 0;
  std::string name, chip;
};

std::shared_ptr<Device> open(Library library, const std::string &target,
                             const DeviceOptions &options) {
  auto driver = std::make_shared<HipDriver>(std::move(library));
  // An emulator must start with the environment that was set for it, not for another chip's.
  static std::mutex starting;
  std::lock_guard lock(starting);
  if (driver->isEmulated())
    configureEmulator(target, options);
  driver->start();
  selectGpu(*driver, target, options.ordinal);
  return makeGpuDevice(driver);
}

std::shared_ptr<Device> openEmulator(const std::string &target, const DeviceOptions &options) {
  std::string path = options.emulatorPath.empty() ? defaultEmulatorPath() : options.emulatorPath;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored))
    throw Error("", "it is not installed at " + path);
  return open(emulators.open(path, target), target, options);
}

} // namespace

std::shared_ptr<Device> openHip(const std::string &target, const DeviceOptions &options) {
  std::string noGpu;
  std::shared_ptr<Device> device;
  try {
    if (options.name != "emulator")
      device = open(openInstalledHip(), target, options);
  } catch (const Error &error) {
    noGpu = "no AMD GPU can run code for " + target + ": " + error.cause();
    if (options.name == "hip")
      throw Error("", noGpu + "; --device=emulator needs none");
  }
  try {
    if (!device)
      device = openEmulator(target, options);
  } catch (const Error &error) {
    throw Error("", (noGpu.empty() ? "the emulator cannot run code for " + target
                                   : noGpu + "; nor can the emulator") +
                        ": " + error.cause());
  }
  if (device->isEmulated() && options.name != "emulator" && options.report)
    options.report("note: there is no " + target + " GPU here, so this runs on the emulator");
  return device;
}

std::vector<std::string> listHipDevices() {
  try {
    HipDriver driver(openInstalledHip());
    driver.start();
    return describeGpus(driver);
  } catch (const Error &) {
    return {};
  }
}

} // namespace tw::runtime
