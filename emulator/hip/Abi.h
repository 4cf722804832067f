// The part of HIP's binary interface that the emulator implements. It is declared here so that
// building needs no ROCm headers; values and layouts follow ROCm 6 and 7.
#pragma once

#include <cstddef>

/// Name, value and description.
#define TW_HIP_ERRORS(X)                                                                           \
  X(hipSuccess, 0, "no error")                                                                     \
  X(hipErrorInvalidValue, 1, "invalid argument")                                                   \
  X(hipErrorOutOfMemory, 2, "out of memory")                                                       \
  X(hipErrorNotInitialized, 3, "initialization error")                                             \
  X(hipErrorInvalidConfiguration, 9, "invalid configuration argument")                             \
  X(hipErrorInvalidPitchValue, 12, "invalid pitch argument")                                       \
  X(hipErrorInvalidSymbol, 13, "invalid device symbol")                                            \
  X(hipErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy")                       \
  X(hipErrorMissingConfiguration, 52, "__global__ function call is not configured")                \
  X(hipErrorInvalidDeviceFunction, 98, "invalid device function")                                  \
  X(hipErrorNoDevice, 100, "no ROCm-capable device is detected")                                   \
  X(hipErrorInvalidDevice, 101, "invalid device ordinal")                                          \
  X(hipErrorInvalidImage, 200, "device kernel image is invalid")                                   \
  X(hipErrorInvalidContext, 201, "invalid device context")                                         \
  X(hipErrorNoBinaryForGpu, 209, "no kernel image is available for execution on the device")       \
  X(hipErrorUnsupportedLimit, 215, "limit is not supported on this architecture")                  \
  X(hipErrorFileNotFound, 301, "file not found")                                                   \
  X(hipErrorInvalidHandle, 400, "invalid resource handle")                                         \
  X(hipErrorIllegalState, 401, "the operation cannot be performed in the present state")           \
  X(hipErrorNotFound, 500, "named symbol not found")                                               \
  X(hipErrorNotReady, 600, "device not ready")                                                     \
  X(hipErrorIllegalAddress, 700, "an illegal memory access was encountered")                       \
  X(hipErrorLaunchOutOfResources, 701, "too many resources requested for launch")                  \
  X(hipErrorLaunchTimeOut, 702, "the launch timed out and was terminated")                         \
  X(hipErrorAssert, 710, "device-side assert triggered")                                           \
  X(hipErrorHostMemoryAlreadyRegistered, 712, "the memory range is already mapped")                \
  X(hipErrorHostMemoryNotRegistered, 713, "the pointer is not in a registered memory region")      \
  X(hipErrorLaunchFailure, 719, "the kernel failed one of the emulator's checks")                  \
  X(hipErrorCooperativeLaunchTooLarge, 720, "too many blocks in cooperative launch")               \
  X(hipErrorNotSupported, 801, "operation not supported")                                          \
  X(hipErrorStreamCaptureUnsupported, 900, "operation not permitted when stream is capturing")     \
  X(hipErrorUnknown, 999, "unknown error")

enum hipError_t : int {
#define TW_HIP_ENUMERATOR(name, value, text) name = (value),
  TW_HIP_ERRORS(TW_HIP_ENUMERATOR)
#undef TW_HIP_ENUMERATOR
};

#define TW_HIP_EXPORT extern "C" [[gnu::visibility("default")]]

namespace tw::emulator::hip {

/// ROCm 6.4.
constexpr int kVersion = 60400000;

struct Dim3 {
  unsigned x, y, z;
};

enum MemcpyKind : int { HostToHost, HostToDevice, DeviceToHost, DeviceToDevice, Default };
enum MemoryType : int { Unregistered, HostMemory, DeviceMemory, ManagedMemory, Unified = 11 };

struct PointerAttributes {
  MemoryType type;
  int device;
  const void *devicePointer;
  const void *hostPointer;
  int isManaged;
  unsigned allocationFlags;
};

struct FunctionAttributes {
  int binaryVersion;
  int cacheMode;
  size_t constSizeBytes;
  size_t localSizeBytes;
  int maxDynamicSharedSizeBytes;
  int maxThreadsPerBlock;
  int numRegs;
  int preferredShmemCarveout;
  int ptxVersion;
  size_t sharedSizeBytes;
};

struct KernelNodeParams {
  Dim3 block;
  void **extra;
  void *function;
  Dim3 grid;
  void **arguments;
  unsigned sharedBytes;
};

struct HostNodeParams {
  void (*function)(void *);
  void *data;
};

/// hipGraphNodeType.
enum class NodeType : int { Kernel, Memcpy, Memset, Host, Graph, Empty, WaitEvent, RecordEvent };

/// hipMemLocation.
struct Location {
  int type;
  int device;
};

/// hipMemAllocationProp.
struct AllocationProperties {
  int type;
  int handleTypes;
  Location location;
  void *windowsMetadata;
  unsigned flags;
};

/// hipMemAccessDesc.
struct AccessDescription {
  Location location;
  int flags;
};

/// hipIpcMemHandle_t and hipIpcEventHandle_t.
struct IpcHandle {
  char bytes[64];
};

struct MemsetParams {
  void *to;
  unsigned elementSize;
  size_t height;
  size_t pitch;
  unsigned value;
  size_t width;
};

/// HIP_MEMCPY3D.
struct Memcpy3d {
  struct Side {
    size_t x, y, z, level;
    MemoryType type;
    void *host;
    void *device;
    void *array;
    size_t pitch;
    size_t height;
  } from, to;
  size_t width, height, depth;
};

/// hipMemcpy3DParms.
struct Memcpy3dParams {
  struct Side {
    void *array;
    size_t x, y, z;
    void *pointer;
    size_t pitch, width, height;
  } from, to;
  size_t width, height, depth;
  int kind;
};

/// The start of hipGraphNodeParams.
struct NodeParams {
  NodeType type;
  int reserved[3];
  union {
    KernelNodeParams kernel;
    struct {
      int flags[4];
      Memcpy3dParams params;
    } copy;
    MemsetParams fill;
    HostNodeParams host;
    void *graph;
    void *event;
  };
};

/// HIP_LAUNCH_CONFIG.
struct DriverLaunchConfig {
  Dim3 grid;
  Dim3 block;
  unsigned sharedBytes;
  void *stream;
};

/// hipLaunchConfig_t.
struct LaunchConfig {
  Dim3 grid;
  Dim3 block;
  size_t sharedBytes;
  void *stream;
};

/// hipDeviceProp_tR0600. Runs of fields that stay zero are arrays.
struct Properties6 {
  char name[256];
  char uuid[16];
  int luid[3];
  size_t totalGlobalMem, sharedMemPerBlock;
  int regsPerBlock, warpSize;
  size_t memPitch;
  int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
  size_t totalConstMem;
  int major, minor;
  size_t textureAlignment, texturePitchAlignment;
  int deviceOverlap, multiProcessorCount, kernelExecTimeoutEnabled, integrated, canMapHostMemory;
  int computeMode, textureAndSurfaceLimits[40];
  size_t surfaceAlignment;
  int concurrentKernels, eccEnabled, pciBusId, pciDeviceId, pciDomainId, tccDriver;
  int asyncEngineCount, unifiedAddressing, memoryClockRate, memoryBusWidth, l2CacheSize;
  int persistingL2CacheMaxSize, maxThreadsPerMultiProcessor, streamPrioritiesSupported;
  int globalL1CacheSupported, localL1CacheSupported;
  size_t sharedMemPerMultiprocessor;
  int regsPerMultiprocessor, managedMemory, multiGpu[2], hostNativeAtomicSupported;
  int singleToDoublePrecisionPerfRatio, pageableMemoryAccess, concurrentManagedAccess;
  int computePreemptionSupported, canUseHostPointerForRegisteredMem, cooperativeLaunch;
  int cooperativeMultiDeviceLaunch;
  size_t sharedMemPerBlockOptin;
  int hostPageTables, directManagedMemAccessFromHost, maxBlocksPerMultiProcessor, accessPolicy;
  size_t reservedSharedMemPerBlock;
  int hostRegisterSupported, interop[3], memoryPoolsSupported, reserved[103];
  char gcnArchName[256];
  size_t maxSharedMemoryPerMultiProcessor;
  int clockInstructionRate;
  unsigned arch;
  void *flushControls[2];
  int cooperativeMultiDevice[4], isLargeBar, asicRevision;
};
static_assert(sizeof(Properties6) == 1472 && offsetof(Properties6, gcnArchName) == 1160);

/// hipDeviceProp_tR0000, which the unsuffixed symbol still fills.
struct Properties5 {
  char name[256];
  size_t totalGlobalMem, sharedMemPerBlock;
  int regsPerBlock, warpSize, maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
  int memoryClockRate, memoryBusWidth;
  size_t totalConstMem;
  int major, minor, multiProcessorCount, l2CacheSize, maxThreadsPerMultiProcessor, computeMode;
  int clockInstructionRate;
  unsigned arch;
  int concurrentKernels, pciDomainId, pciBusId, pciDeviceId;
  size_t maxSharedMemoryPerMultiProcessor;
  int isMultiGpuBoard, canMapHostMemory, gcnArch;
  char gcnArchName[256];
  int integrated, cooperativeLaunch, cooperativeMultiDeviceLaunch, textureLimits[7];
  void *flushControls[2];
  size_t memPitch, textureAlignment, texturePitchAlignment;
  int kernelExecTimeoutEnabled, eccEnabled, tccDriver, cooperativeMultiDevice[4], isLargeBar;
  int asicRevision, managedMemory, directManagedMemAccessFromHost, concurrentManagedAccess;
  int pageableMemoryAccess[2];
};
static_assert(sizeof(Properties5) == 792 && offsetof(Properties5, gcnArchName) == 396);

} // namespace tw::emulator::hip
