// A HIP library with two GPUs, called NAME, that passes the work on to the emulator at EMULATOR. It
// fails each call that is made while the thread's current GPU is not the second.
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

enum { InvalidDevice = 101 };
static _Thread_local int current;
int callsOnTheFirstGpu;

/// No function that we pass on has more than 11 parameters, and all are integers or pointers.
typedef uintptr_t Word;
#define PARAMETERS                                                                                 \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k

static Word forward(const char *name, PARAMETERS) {
  void *emulator = dlopen(EMULATOR, RTLD_NOW | RTLD_LOCAL);
  return ((Word (*)(PARAMETERS))dlsym(emulator, name))(a, b, c, d, e, f, g, h, i, j, k);
}

#define ON_THE_SECOND_GPU(name)                                                                    \
  Word name(PARAMETERS) {                                                                          \
    callsOnTheFirstGpu += current != 1;                                                            \
    return current == 1 ? forward(#name, a, b, c, d, e, f, g, h, i, j, k) : InvalidDevice;         \
  }

int hipInit(unsigned flags) { return 0; }
int hipGetDeviceCount(int *count) { return *count = 2, 0; }
int hipGetDevice(int *device) { return *device = current, 0; }
int hipSetDevice(int device) { return current = device, 0; }
const char *hipGetErrorString(int status) { return "a failure in " NAME; }
int hipDeviceGetAttribute(int *value, int attribute, int device) {
  return forward("hipDeviceGetAttribute", (Word)value, attribute, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}
int hipGetDevicePropertiesR0600(char *properties, int device) {
  forward("hipGetDevicePropertiesR0600", (Word)properties, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
  return strcpy(properties, NAME), 0;
}

// clang-format off
ON_THE_SECOND_GPU(hipMalloc)                ON_THE_SECOND_GPU(hipFree)
ON_THE_SECOND_GPU(hipMemcpyHtoDAsync)       ON_THE_SECOND_GPU(hipMemcpyDtoHAsync)
ON_THE_SECOND_GPU(hipMemcpyDtoDAsync)       ON_THE_SECOND_GPU(hipDeviceSynchronize)
ON_THE_SECOND_GPU(hipStreamCreateWithFlags) ON_THE_SECOND_GPU(hipStreamDestroy)
ON_THE_SECOND_GPU(hipStreamSynchronize)     ON_THE_SECOND_GPU(hipModuleLaunchKernel)
ON_THE_SECOND_GPU(hipModuleLoadData)        ON_THE_SECOND_GPU(hipModuleUnload)
ON_THE_SECOND_GPU(hipModuleGetFunction)     ON_THE_SECOND_GPU(hipEventCreateWithFlags)
ON_THE_SECOND_GPU(hipEventDestroy)          ON_THE_SECOND_GPU(hipEventRecord)
ON_THE_SECOND_GPU(hipEventElapsedTime)      ON_THE_SECOND_GPU(hipEventSynchronize)
ON_THE_SECOND_GPU(hipHostMalloc)            ON_THE_SECOND_GPU(hipHostFree)
ON_THE_SECOND_GPU(hipStreamWaitEvent)       ON_THE_SECOND_GPU(hipStreamIsCapturing)
ON_THE_SECOND_GPU(hipStreamBeginCapture)    ON_THE_SECOND_GPU(hipStreamEndCapture)
ON_THE_SECOND_GPU(hipGraphLaunch)           ON_THE_SECOND_GPU(hipGraphInstantiateWithFlags)
ON_THE_SECOND_GPU(hipGraphDestroy)          ON_THE_SECOND_GPU(hipGraphExecDestroy)
ON_THE_SECOND_GPU(hipThreadExchangeStreamCaptureMode)
