#include "tests/runtime/MockCuda.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

using Kernel = void(const uint64_t *, int64_t, int64_t, void *);
extern "C" Kernel add, addFloor, increment;

namespace {

enum Status {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidContext = 201,
  InvalidPtx = 218,
  NotFound = 500,
  IllegalAddress = 700,
  CaptureUnsupported = 900
};

struct Function {
  /// Null for one that faults.
  Kernel *body;
  int argumentCount;
  unsigned sharedLimit = 48 << 10;
};

using Work = std::vector<std::function<void()>>;

MockCudaState state;
std::map<std::string, Function> functions = {{"add", {add, 3}},
                                             {"addFloor", {addFloor, 3}},
                                             {"increment", {increment, 1}},
                                             {"crash", {nullptr, 0}}};
std::map<uint64_t, size_t> buffers;
Work queued;
std::optional<Work> captured;
int contextCount = 0;
Status stickyFault = Success;
/// Each kernel takes a quarter of a millisecond.
float clockMs = 0;
thread_local std::vector<void *> contexts;

Status status() {
  if (!contexts.empty() && contexts.back() == &state)
    return stickyFault;
  ++state.callsOutOfContext;
  return InvalidContext;
}

Status enqueue(std::function<void()> work) {
  if (status() == Success)
    (captured ? *captured : queued).push_back(std::move(work));
  return status();
}

template <typename Object>
Status create(void **handle, Object object) {
  if (status() != Success)
    return status();
  *handle = new Object(std::move(object));
  ++state.liveObjects;
  return Success;
}

template <typename Object>
Status destroy(void *handle) {
  if (status() == InvalidContext)
    return InvalidContext;
  delete static_cast<Object *>(handle);
  --state.liveObjects;
  return Success;
}

} // namespace

MockCudaState &mockCuda() { return state; }
std::vector<void *> &mockCudaContexts() { return contexts; }

extern "C" {

int cuInit(unsigned) { return Success; }
int cuDeviceGetCount(int *count) {
  *count = 1;
  return Success;
}
int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return Success;
}
int cuDeviceGetName(char *name, int size, int) {
  std::snprintf(name, size, "Mock");
  return Success;
}
int cuDeviceGetAttribute(int *value, int attribute, int) {
  std::map<int, int> values = {{16, state.multiprocessors},
                               {75, state.capability / 10},
                               {76, state.capability % 10},
                               {97, state.sharedBytesOfBlock}};
  return values.contains(attribute) ? (*value = values[attribute], Success) : InvalidValue;
}
int cuGetErrorName(int code, const char **name) {
  *name = code == IllegalAddress ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR";
  return Success;
}
int cuGetErrorString(int, const char **text) {
  *text = "mock failure";
  return Success;
}

int cuDevicePrimaryCtxRetain(void **context, int) {
  ++state.liveObjects;
  ++contextCount;
  *context = &state;
  return Success;
}
int cuDevicePrimaryCtxRelease_v2(int) {
  --state.liveObjects;
  if (--contextCount == 0)
    stickyFault = Success;
  return Success;
}
int cuCtxGetCurrent(void **context) {
  *context = contexts.empty() ? nullptr : contexts.back();
  return Success;
}
int cuCtxPushCurrent_v2(void *context) {
  contexts.push_back(context);
  return Success;
}
int cuCtxPopCurrent_v2(void **context) {
  if (contexts.empty())
    return InvalidContext;
  *context = contexts.back();
  contexts.pop_back();
  return Success;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  if (status() != Success || bytes == 0 || bytes > state.freeBytes)
    return status() != Success ? status() : bytes == 0 ? InvalidValue : OutOfMemory;
  *address = reinterpret_cast<uintptr_t>(std::aligned_alloc(256, bytes));
  state.freeBytes -= buffers[*address] = bytes;
  ++state.allocations;
  ++state.liveObjects;
  return Success;
}
int cuMemFree_v2(uint64_t address) {
  if (!queued.empty())
    std::abort();
  if (status() == InvalidContext)
    return InvalidContext;
  state.freeBytes += buffers.extract(address).mapped();
  --state.liveObjects;
  std::free(reinterpret_cast<void *>(address));
  return Success;
}
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, void *) {
  return enqueue([=] { std::memcpy(to, reinterpret_cast<void *>(from), bytes); });
}
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes, void *) {
  return enqueue([=] { std::memcpy(reinterpret_cast<void *>(to), from, bytes); });
}
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *stream) {
  return cuMemcpyDtoHAsync_v2(reinterpret_cast<void *>(to), from, bytes, stream);
}

int cuStreamCreate(void **stream, unsigned) { return create(stream, 0); }
int cuStreamDestroy_v2(void *stream) { return destroy<int>(stream); }
int cuStreamSynchronize(void *) {
  if (captured)
    return CaptureUnsupported;
  for (const auto &work : std::exchange(queued, {}))
    work();
  return status();
}
int cuCtxSynchronize() { return cuStreamSynchronize(nullptr); }

int cuModuleLoadDataEx(void **module, const void *image, unsigned count, int *options,
                       void **values) {
  if (std::strcmp(static_cast<const char *>(image), "bad") != 0)
    return create(module, 0);
  if (count == 2 && options[0] == 5 && options[1] == 6)
    std::snprintf(static_cast<char *>(values[0]), reinterpret_cast<size_t>(values[1]),
                  "line 1; error\nassembly aborted\n");
  return InvalidPtx;
}
int cuModuleUnload(void *module) { return destroy<int>(module); }
int cuModuleGetFunction(void **function, void *, const char *name) {
  return functions.contains(name) ? (*function = &functions.at(name), Success) : NotFound;
}
int cuFuncSetAttribute(void *function, int attribute, int value) {
  if (attribute != 8 || value > state.sharedBytesOfBlock)
    return InvalidValue;
  static_cast<Function *>(function)->sharedLimit = value;
  return Success;
}
/// Here the grid is one cluster.
int cuOccupancyMaxActiveClusters(int *count, void *, const unsigned *config) {
  *count = (state.multiprocessors - state.strayMultiprocessors) / static_cast<int>(config[0]);
  return status();
}
/// `config` starts with the grid, the workgroup's size and its shared memory.
int cuLaunchKernelEx(const unsigned *config, void *handle, void **arguments, void **) {
  unsigned gridX = config[0], sharedBytes = config[6];
  Function function = *static_cast<Function *>(handle);
  if (sharedBytes > function.sharedLimit)
    return InvalidValue;
  std::vector<uint64_t> values(function.argumentCount);
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = *static_cast<uint64_t *>(arguments[index]);
  ++state.launches;
  state.lastGridX = gridX;
  return enqueue([=] {
    clockMs += 0.25F;
    if (function.body)
      function.body(values.data(), 0, gridX, nullptr);
    else
      stickyFault = IllegalAddress;
  });
}

int cuEventCreate(void **event, unsigned) { return create(event, 0.0F); }
int cuEventDestroy_v2(void *event) { return destroy<float>(event); }
int cuEventRecord(void *event, void *) {
  return enqueue([=] { *static_cast<float *>(event) = clockMs; });
}
int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
  *milliseconds = *static_cast<float *>(end) - *static_cast<float *>(start);
  return status();
}

int cuStreamBeginCapture_v2(void *, int) {
  captured.emplace();
  return status();
}
int cuStreamEndCapture(void *, void **graph) { return create(graph, *std::exchange(captured, {})); }
int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long) {
  return create(executable, *static_cast<Work *>(graph));
}
int cuGraphLaunch(void *executable, void *) {
  ++state.graphLaunches;
  for (const auto &work : *static_cast<Work *>(executable))
    enqueue(work);
  return status();
}
int cuGraphDestroy(void *graph) { return destroy<Work>(graph); }
int cuGraphExecDestroy(void *executable) { return destroy<Work>(executable); }
}
