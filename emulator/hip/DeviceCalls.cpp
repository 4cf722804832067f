// Initialisation, errors, devices and contexts.
#include "emulator/hip/Device.h"

#include <algorithm>
#include <dlfcn.h>
#include <utility>

namespace tw::emulator::hip {
namespace {

constexpr const char *kBusId = "0000:00:00.0";
constexpr char kUuid[17] = "tilewright-emu-0";

/// The fields that both layouts have.
template <typename Properties>
Properties commonProperties(const Chip &chip) {
  Properties p{};
  std::snprintf(p.name, sizeof p.name, "Tilewright emulator of %s (%s)", chip.name, chip.product);
  std::snprintf(p.gcnArchName, sizeof p.gcnArchName, "%s:sramecc+:xnack-", chip.name);
  p.totalGlobalMem = u64{chip.memoryGibibytes} << 30;
  p.sharedMemPerBlock = p.maxSharedMemoryPerMultiProcessor = chip.ldsBytes;
  p.totalConstMem = p.memPitch = 0x7fffffff;
  p.regsPerBlock = kVectorRegistersPerSimd * kSimdsPerComputeUnit * kLanes;
  p.warpSize = kLanes;
  p.maxThreadsPerBlock = kMaxWorkgroupSize;
  std::ranges::fill(p.maxThreadsDim, kMaxWorkgroupSize);
  std::ranges::fill(p.maxGridSize, 0x7fffffff);
  p.maxThreadsPerMultiProcessor = kWavesPerSimd * kSimdsPerComputeUnit * kLanes;
  p.clockRate = chip.clockKilohertz;
  p.clockInstructionRate = 1000000;
  p.memoryClockRate = chip.arch == Arch::Gfx90a   ? 1600000
                      : chip.arch == Arch::Gfx942 ? 1300000
                                                  : 2000000;
  p.memoryBusWidth = chip.arch == Arch::Gfx90a ? 4096 : 8192;
  p.major = 9;
  p.minor = chip.name[4] - '0';
  p.multiProcessorCount = chip.computeUnits;
  p.l2CacheSize = chip.l2Bytes;
  p.textureAlignment = p.texturePitchAlignment = 256;
  // Atomics, doubles, votes, ballots, shuffles, system fences and three-dimensional grids.
  p.arch = 0x0afff;
  p.canMapHostMemory = p.cooperativeLaunch = p.eccEnabled = p.isLargeBar = 1;
  p.managedMemory = p.concurrentManagedAccess = p.directManagedMemAccessFromHost = 1;
  return p;
}

Properties6 properties(const Chip &chip) {
  auto p = commonProperties<Properties6>(chip);
  std::copy_n(kUuid, sizeof p.uuid, p.uuid);
  p.sharedMemPerMultiprocessor = p.sharedMemPerBlockOptin = chip.ldsBytes;
  p.regsPerMultiprocessor = p.regsPerBlock;
  p.maxBlocksPerMultiProcessor = kWavesPerSimd * kSimdsPerComputeUnit;
  p.unifiedAddressing = p.hostRegisterSupported = p.memoryPoolsSupported = 1;
  p.canUseHostPointerForRegisteredMem = p.hostNativeAtomicSupported = 1;
  p.streamPrioritiesSupported = p.globalL1CacheSupported = p.localL1CacheSupported = 1;
  return p;
}

/// By hipDeviceAttribute_t. An attribute that is not listed is a feature that the device lacks.
int attributeOf(const Chip &chip, int attribute) {
  Properties6 p = properties(chip);
  const std::pair<int, u64> values[] = {{0, p.eccEnabled},
                                        {3, p.canMapHostMemory},
                                        {4, p.canUseHostPointerForRegisteredMem},
                                        {5, p.clockRate},
                                        {9, p.concurrentManagedAccess},
                                        {10, p.cooperativeLaunch},
                                        {13, p.directManagedMemAccessFromHost},
                                        {14, p.globalL1CacheSupported},
                                        {15, p.hostNativeAtomicSupported},
                                        {19, p.l2CacheSize},
                                        {20, p.localL1CacheSupported},
                                        {23, p.major},
                                        {24, p.managedMemory},
                                        {25, p.maxBlocksPerMultiProcessor},
                                        {26, p.maxThreadsDim[0]},
                                        {27, p.maxThreadsDim[1]},
                                        {28, p.maxThreadsDim[2]},
                                        {29, p.maxGridSize[0]},
                                        {30, p.maxGridSize[1]},
                                        {31, p.maxGridSize[2]},
                                        {56, p.maxThreadsPerBlock},
                                        {57, p.maxThreadsPerMultiProcessor},
                                        {58, p.memPitch},
                                        {59, p.memoryBusWidth},
                                        {60, p.memoryClockRate},
                                        {61, p.minor},
                                        {63, p.multiProcessorCount},
                                        {71, p.regsPerBlock},
                                        {72, p.regsPerMultiprocessor},
                                        {74, p.sharedMemPerBlock},
                                        {75, p.sharedMemPerBlockOptin},
                                        {76, p.sharedMemPerMultiprocessor},
                                        {78, p.streamPrioritiesSupported},
                                        {81, p.textureAlignment},
                                        {82, p.texturePitchAlignment},
                                        {83, p.totalConstMem},
                                        {84, p.totalGlobalMem},
                                        {85, p.unifiedAddressing},
                                        {87, p.warpSize},
                                        {88, p.memoryPoolsSupported},
                                        {89, /*virtual memory*/ 1},
                                        {90, p.hostRegisterSupported},
                                        {10000, p.clockInstructionRate},
                                        {10002, p.maxSharedMemoryPerMultiProcessor},
                                        {10011, p.isLargeBar},
                                        {10015, p.multiProcessorCount},
                                        {10017, /*wall clock, kHz*/ 100000},
                                        {10018, /*XCCs*/ chip.arch == Arch::Gfx90a ? 1 : 8},
                                        {10019, kVectorRegistersPerSimd}};
  require((attribute >= 0 && attribute <= 91) || (attribute >= 10000 && attribute <= 10020));
  for (auto [known, value] : values)
    if (known == attribute)
      return std::min<u64>(value, 0x7fffffff);
  return 0;
}

hipError_t onDevice(int ordinal) {
  return call([&](Device &) { requireDevice(ordinal); });
}

template <typename T, typename Value>
hipError_t answer(T *result, Value value, int ordinal = 0) {
  return call([&](Device &) {
    requireDevice(ordinal);
    give(result, value);
  });
}

/// There is one context, and this is its handle.
void *context() { return &Device::get(); }

hipError_t inContext(void *handle) {
  return call([&](Device &) { require(!handle || handle == context(), hipErrorInvalidContext); });
}

} // namespace

TW_HIP_EXPORT const char *tilewrightEmulatorCounts(int json) {
  // An exit handler may ask, after its thread's destructors have run.
  [[clang::no_destroy]] thread_local std::string text;
  text.clear();
  call([&](Device &device) { text = device.takeCounts(json); });
  return text.c_str();
}

TW_HIP_EXPORT hipError_t tilewrightEmulatorSample(u64 instructions) {
  return call([&](Device &device) { device.sample(instructions); });
}

/// For fitting the model: the times of `count` workloads, under these constants or else its own.
TW_HIP_EXPORT hipError_t tilewrightEmulatorPredict(const Workload *workloads, size_t count,
                                                   const Constants *constants,
                                                   double *microseconds) {
  return call([&](Device &device) {
    const Product *product = device.options().product;
    require(product && workloads && microseconds);
    for (size_t at = 0; at < count; ++at)
      microseconds[at] =
          predict(workloads[at], *product, constants ? *constants : modelOf(*product).constants)
              .microseconds;
  });
}

TW_HIP_EXPORT hipError_t hipInit(unsigned flags) {
  return call([&](Device &) { require(flags == 0); });
}
TW_HIP_EXPORT hipError_t hipDriverGetVersion(int *version) { return answer(version, kVersion); }
TW_HIP_EXPORT hipError_t hipRuntimeGetVersion(int *version) { return answer(version, kVersion); }

TW_HIP_EXPORT hipError_t hipGetProcAddress(const char *name, void **address, int version, u64 flags,
                                           int *lookup) {
  return call([&](Device &) {
    require(name && address);
    std::string symbol = name;
    if (symbol == "hipGetDeviceProperties" && version >= 600)
      symbol += "R0600";
    Dl_info self;
    dladdr(reinterpret_cast<void *>(&hipGetProcAddress), &self);
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    *address = symbol.starts_with("hip") ? dlsym(library, symbol.c_str()) : nullptr;
    if (lookup)
      *lookup = !*address;
    require(*address);
  });
}

TW_HIP_EXPORT hipError_t hipGetLastError() { return std::exchange(lastError(), hipSuccess); }
TW_HIP_EXPORT hipError_t hipExtGetLastError() { return hipGetLastError(); }
TW_HIP_EXPORT hipError_t hipPeekAtLastError() { return lastError(); }

TW_HIP_EXPORT const char *hipGetErrorName(hipError_t error) {
  switch (error) {
#define TW_HIP_NAME(name, value, text)                                                             \
  case name:                                                                                       \
    return #name;
    TW_HIP_ERRORS(TW_HIP_NAME)
#undef TW_HIP_NAME
  }
  return "hipErrorUnknown";
}

TW_HIP_EXPORT const char *hipGetErrorString(hipError_t error) {
  switch (error) {
#define TW_HIP_TEXT(name, value, text)                                                             \
  case name:                                                                                       \
    return text;
    TW_HIP_ERRORS(TW_HIP_TEXT)
#undef TW_HIP_TEXT
  }
  return "unknown error";
}

TW_HIP_EXPORT hipError_t hipDrvGetErrorName(hipError_t error, const char **name) {
  return answer(name, hipGetErrorName(error));
}
TW_HIP_EXPORT hipError_t hipDrvGetErrorString(hipError_t error, const char **text) {
  return answer(text, hipGetErrorString(error));
}

TW_HIP_EXPORT hipError_t hipGetDeviceCount(int *count) { return answer(count, 1); }
TW_HIP_EXPORT hipError_t hipGetDevice(int *ordinal) { return answer(ordinal, 0); }
TW_HIP_EXPORT hipError_t hipSetDevice(int ordinal) { return onDevice(ordinal); }
TW_HIP_EXPORT hipError_t hipDeviceGet(int *device, int ordinal) {
  return answer(device, 0, ordinal);
}
TW_HIP_EXPORT hipError_t hipSetDeviceFlags(unsigned) { return onDevice(0); }
TW_HIP_EXPORT hipError_t hipGetDeviceFlags(unsigned *flags) { return answer(flags, 0); }
TW_HIP_EXPORT hipError_t hipDeviceSetCacheConfig(int) { return onDevice(0); }
TW_HIP_EXPORT hipError_t hipDeviceCanAccessPeer(int *can, int ordinal, int peer) {
  return answer(can, 0, ordinal | peer);
}
TW_HIP_EXPORT hipError_t hipDeviceEnablePeerAccess(int, unsigned) { return onDevice(-1); }
TW_HIP_EXPORT hipError_t hipDeviceDisablePeerAccess(int) { return onDevice(-1); }

/// No profiler listens.
TW_HIP_EXPORT hipError_t hipProfilerStart() { return onDevice(0); }
TW_HIP_EXPORT hipError_t hipProfilerStop() { return onDevice(0); }

TW_HIP_EXPORT hipError_t hipDeviceSynchronize() {
  return call([](Device &device) { device.synchronize(); });
}

TW_HIP_EXPORT hipError_t hipDeviceReset() {
  hipDeviceSynchronize();
  lastError() = hipSuccess;
  return call([](Device &device) { device.memory.removeAllocations(); });
}

TW_HIP_EXPORT hipError_t hipGetDevicePropertiesR0600(Properties6 *result, int ordinal) {
  return call([&](Device &device) {
    requireDevice(ordinal);
    give(result, properties(device.chip()));
  });
}

TW_HIP_EXPORT hipError_t hipGetDevicePropertiesR0000(Properties5 *result, int ordinal) {
  return call([&](Device &device) {
    requireDevice(ordinal);
    give(result, commonProperties<Properties5>(device.chip()));
  });
}

TW_HIP_EXPORT hipError_t hipGetDeviceProperties(Properties5 *result, int ordinal) {
  return hipGetDevicePropertiesR0000(result, ordinal);
}

TW_HIP_EXPORT hipError_t hipDeviceGetAttribute(int *value, int attribute, int ordinal) {
  return call([&](Device &device) {
    requireDevice(ordinal);
    give(value, attributeOf(device.chip(), attribute));
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetName(char *name, int length, int ordinal) {
  return call([&](Device &device) {
    requireDevice(ordinal);
    require(name && length > 0);
    std::snprintf(name, length, "%s", properties(device.chip()).name);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetUuid(char *uuid, int ordinal) {
  return call([&](Device &) {
    requireDevice(ordinal);
    require(uuid);
    std::copy_n(kUuid, 16, uuid);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetPCIBusId(char *id, int length, int ordinal) {
  return call([&](Device &) {
    requireDevice(ordinal);
    require(id && length > 0);
    std::snprintf(id, length, "%s", kBusId);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetByPCIBusId(int *ordinal, const char *id) {
  return call([&](Device &) {
    require(id && std::string_view(id) == kBusId);
    give(ordinal, 0);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceTotalMem(size_t *bytes, int ordinal) {
  return call([&](Device &device) {
    requireDevice(ordinal);
    give(bytes, properties(device.chip()).totalGlobalMem);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceComputeCapability(int *major, int *minor, int ordinal) {
  return call([&](Device &device) {
    requireDevice(ordinal);
    give(major, properties(device.chip()).major);
    give(minor, properties(device.chip()).minor);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetLimit(size_t *value, int limit) {
  return call([&](Device &device) {
    require(limit == /*hipLimitStackSize*/ 0, hipErrorUnsupportedLimit);
    give(value, device.stackBytes.load());
  });
}

TW_HIP_EXPORT hipError_t hipDeviceSetLimit(int limit, size_t value) {
  return call([&](Device &device) {
    require(limit == /*hipLimitStackSize*/ 0, hipErrorUnsupportedLimit);
    require(value <= kMaxScratchBytes);
    device.stackBytes = value;
  });
}

TW_HIP_EXPORT hipError_t hipDevicePrimaryCtxRetain(void **result, int ordinal) {
  return answer(result, context(), ordinal);
}
TW_HIP_EXPORT hipError_t hipDevicePrimaryCtxRelease(int ordinal) { return onDevice(ordinal); }
TW_HIP_EXPORT hipError_t hipDevicePrimaryCtxSetFlags(int ordinal, unsigned) {
  return onDevice(ordinal);
}
TW_HIP_EXPORT hipError_t hipDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active) {
  hipError_t status = answer(flags, 0, ordinal);
  return status ? status : answer(active, 1);
}
TW_HIP_EXPORT hipError_t hipCtxCreate(void **result, unsigned, int ordinal) {
  return answer(result, context(), ordinal);
}
TW_HIP_EXPORT hipError_t hipCtxDestroy(void *handle) { return inContext(handle); }
TW_HIP_EXPORT hipError_t hipCtxSetCurrent(void *handle) { return inContext(handle); }
TW_HIP_EXPORT hipError_t hipCtxPushCurrent(void *handle) { return inContext(handle); }
TW_HIP_EXPORT hipError_t hipCtxPopCurrent(void **result) {
  return result ? answer(result, context()) : onDevice(0);
}
TW_HIP_EXPORT hipError_t hipCtxGetCurrent(void **result) { return answer(result, context()); }
TW_HIP_EXPORT hipError_t hipCtxGetDevice(int *ordinal) { return answer(ordinal, 0); }
TW_HIP_EXPORT hipError_t hipCtxSynchronize() { return hipDeviceSynchronize(); }

} // namespace tw::emulator::hip
