#include "tests/runtime/MockCuda.h"

#include "format/Status.h"

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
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
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureIsolation = 905
};

struct Function {
  /// Null for one that faults.
  Kernel *body;
  int argumentCount;
  unsigned sharedLimit = 48 << 10;
};

using Work = std::function<void()>;
/// A node's handle is its position plus one.
using Graph = std::vector<Work>;

struct Stream {
  /// Runs the work that was queued before `done` reached `end`.
  void runUntil(uint64_t end) {
    while (done < end) {
      Work work = std::move(queued.front());
      queued.pop_front();
      ++done;
      work();
    }
  }
  uint64_t end() const { return done + queued.size(); }

  std::deque<Work> queued;
  uint64_t done = 0;
  std::optional<Graph> captured;
  bool isCaptureStrict = false, isCaptureSpoilt = false;
  void *lastNode = nullptr;
};

struct KernelNode {
  void *function;
  unsigned grid[3], size[3], sharedBytes;
  void **arguments;
};

struct Event {
  std::shared_ptr<Stream> stream;
  uint64_t end = 0;
  std::shared_ptr<float> timeMs = std::make_shared<float>();
};

constexpr int relaxedMode = 2;

std::recursive_mutex mutex;

Status stickyFault = Success;

/// `(x, status)`: reports a negative element as the compiler's checks report an index.
void checkSign(const uint64_t *arguments, int64_t, int64_t, void *) {
  float value = *reinterpret_cast<const float *>(arguments[0]);
  auto &record = *reinterpret_cast<tw::format::StatusRecord *>(arguments[1]);
  if (value >= 0)
    return;
  record.value = static_cast<int64_t>(value);
  std::atomic_ref(record.assertion) = 1;
  if (record.stopsStream == 0)
    return;
  for (int tries = 0; tries < 10000 && std::atomic_ref(record.isDelivered) == 0; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  stickyFault = IllegalAddress;
}

MockCudaState state;
std::map<std::string, Function> functions = {{"add", {add, 3}},
                                             {"addFloor", {addFloor, 3}},
                                             {"increment", {increment, 1}},
                                             {"checkSign", {checkSign, 2}},
                                             {"crash", {nullptr, 0}}};
std::map<uint64_t, size_t> buffers;
/// A destroyed stream stays until its work has run. The default stream's handles are 0 and 1.
std::map<uintptr_t, std::shared_ptr<Stream>, std::greater<>> streams;
uintptr_t lastStream = 16;
int contextCount = 0;
/// Each kernel takes a quarter of a millisecond.
float clockMs = 0;
thread_local std::vector<void *> contexts;
thread_local int captureMode = 0;

Status status() {
  if (!contexts.empty() && contexts.back() == &state)
    return stickyFault;
  ++state.callsOutOfContext;
  return InvalidContext;
}

const std::shared_ptr<Stream> &streamOf(void *handle) {
  std::shared_ptr<Stream> &stream = streams[std::max<uintptr_t>(uintptr_t(handle), 1)];
  return stream ? stream : stream = std::make_shared<Stream>();
}

Status enqueue(void *handle, Work work) {
  std::lock_guard lock(mutex);
  Stream &stream = *streamOf(handle);
  if (status() == Success && stream.captured)
    stream.captured->push_back(std::move(work));
  else if (status() == Success)
    stream.queued.push_back(std::move(work));
  return status();
}

/// For the calls that a strict capture forbids to every thread whose mode is not relaxed.
bool spoilsCapture() {
  bool spoils = false;
  for (auto &[handle, stream] : streams)
    if (stream->captured && stream->isCaptureStrict && captureMode != relaxedMode)
      spoils = stream->isCaptureSpoilt = true;
  return spoils;
}

/// The youngest stream goes first, which is seldom the order of submission.
void runEverything() {
  for (auto &[handle, stream] : streams)
    stream->runUntil(stream->end());
}

Work launchOf(void *handle, unsigned gridX, void **arguments) {
  Function function = *static_cast<Function *>(handle);
  std::vector<uint64_t> values(function.argumentCount);
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = *static_cast<uint64_t *>(arguments[index]);
  return [=] {
    clockMs += 0.25F;
    ++state.kernelsRun;
    if (function.body)
      function.body(values.data(), 0, gridX, nullptr);
    else
      stickyFault = IllegalAddress;
  };
}

template <typename Object>
Status create(void **handle, Object object) {
  std::lock_guard lock(mutex);
  if (status() != Success)
    return status();
  *handle = new Object(std::move(object));
  ++state.liveObjects;
  return Success;
}

template <typename Object>
Status destroy(void *handle) {
  std::lock_guard lock(mutex);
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
  if (--contextCount == 0) {
    stickyFault = Success;
    streams.clear();
  }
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
  std::lock_guard lock(mutex);
  if (spoilsCapture())
    return CaptureUnsupported;
  if (status() != Success || bytes == 0 || bytes > state.freeBytes)
    return status() != Success ? status() : bytes == 0 ? InvalidValue : OutOfMemory;
  *address = reinterpret_cast<uintptr_t>(std::aligned_alloc(256, bytes));
  state.freeBytes -= buffers[*address] = bytes;
  ++state.allocations;
  ++state.liveObjects;
  return Success;
}
int cuMemFree_v2(uint64_t address) {
  std::lock_guard lock(mutex);
  if (spoilsCapture())
    return CaptureUnsupported;
  ++state.waits;
  runEverything();
  if (status() == InvalidContext)
    return InvalidContext;
  state.freeBytes += buffers.extract(address).mapped();
  --state.liveObjects;
  std::free(reinterpret_cast<void *>(address));
  return Success;
}
int cuMemHostAlloc(void **memory, size_t bytes, unsigned) {
  std::lock_guard lock(mutex);
  *memory = std::malloc(bytes);
  ++state.liveObjects;
  return status();
}
int cuMemFreeHost(void *memory) {
  std::lock_guard lock(mutex);
  runEverything();
  std::free(memory);
  --state.liveObjects;
  return Success;
}
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, void *stream) {
  std::lock_guard lock(mutex);
  ++state.copies;
  return enqueue(stream, [=] { std::memcpy(to, reinterpret_cast<void *>(from), bytes); });
}
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes, void *stream) {
  return cuMemcpyDtoDAsync_v2(to, reinterpret_cast<uintptr_t>(from), bytes, stream);
}
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *stream) {
  return cuMemcpyDtoHAsync_v2(reinterpret_cast<void *>(to), from, bytes, stream);
}

int cuStreamCreate(void **stream, unsigned) {
  std::lock_guard lock(mutex);
  *stream = reinterpret_cast<void *>(++lastStream);
  state.liveObjects += status() == Success;
  return status();
}
int cuStreamDestroy_v2(void *) {
  std::lock_guard lock(mutex);
  state.liveObjects -= status() != InvalidContext;
  return Success;
}
int cuStreamSynchronize(void *handle) {
  std::lock_guard lock(mutex);
  Stream &stream = *streamOf(handle);
  stream.isCaptureSpoilt = stream.captured.has_value();
  if (stream.captured || spoilsCapture())
    return CaptureUnsupported;
  ++state.waits;
  stream.runUntil(stream.end());
  return status();
}
int cuCtxSynchronize() {
  std::lock_guard lock(mutex);
  for (auto &[handle, stream] : streams)
    if (int failure = cuStreamSynchronize(reinterpret_cast<void *>(handle)))
      return failure;
  return status();
}
int cuStreamWaitEvent(void *handle, void *given, unsigned) {
  std::lock_guard lock(mutex);
  Event event = *static_cast<Event *>(given);
  if (!event.stream)
    return status();
  if (Stream &stream = *streamOf(handle); stream.captured) {
    stream.isCaptureSpoilt = true;
    return CaptureIsolation;
  }
  return enqueue(handle, [stream = event.stream.get(), end = event.end] { stream->runUntil(end); });
}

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
/// `config` starts with the grid, the workgroup's size, its shared memory and the stream.
int cuLaunchKernelEx(const unsigned *config, void *handle, void **arguments, void **) {
  unsigned gridX = config[0], sharedBytes = config[6];
  void *stream = nullptr;
  std::memcpy(static_cast<void *>(&stream), config + 8, sizeof stream);
  if (sharedBytes > static_cast<Function *>(handle)->sharedLimit)
    return InvalidValue;
  std::lock_guard lock(mutex);
  ++state.launches;
  state.lastGridX = gridX;
  return enqueue(stream, launchOf(handle, gridX, arguments));
}

int cuEventCreate(void **event, unsigned) { return create(event, Event()); }
int cuEventDestroy_v2(void *event) { return destroy<Event>(event); }
int cuEventRecord(void *handle, void *stream) {
  std::lock_guard lock(mutex);
  Event &event = *static_cast<Event *>(handle);
  Status queued = enqueue(stream, [time = event.timeMs] { *time = clockMs; });
  event.stream = streamOf(stream);
  event.end = event.stream->end();
  return queued;
}
int cuEventSynchronize(void *handle) {
  std::lock_guard lock(mutex);
  if (spoilsCapture())
    return CaptureUnsupported;
  ++state.waits;
  if (Event &event = *static_cast<Event *>(handle); event.stream)
    event.stream->runUntil(event.end);
  return status();
}
int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
  *milliseconds = *static_cast<Event *>(end)->timeMs - *static_cast<Event *>(start)->timeMs;
  return status();
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, captureMode);
  return Success;
}
int cuStreamBeginCapture_v2(void *handle, int mode) {
  std::lock_guard lock(mutex);
  Stream &stream = *streamOf(handle);
  stream.captured.emplace();
  stream.isCaptureStrict = mode != relaxedMode;
  return status();
}
int cuStreamIsCapturing(void *stream, int *isCapturing) {
  std::lock_guard lock(mutex);
  *isCapturing = streamOf(stream)->captured.has_value();
  return status();
}
int cuStreamGetCaptureInfo_v2(void *handle, int *isCapturing, uint64_t *, void **,
                              void *const **nodes, size_t *count) {
  std::lock_guard lock(mutex);
  Stream &stream = *streamOf(handle);
  stream.lastNode = reinterpret_cast<void *>(stream.captured->size());
  *nodes = &stream.lastNode;
  *count = 1;
  return cuStreamIsCapturing(handle, isCapturing);
}
int cuStreamEndCapture(void *handle, void **graph) {
  std::lock_guard lock(mutex);
  Stream &stream = *streamOf(handle);
  Graph captured = *std::exchange(stream.captured, {});
  return std::exchange(stream.isCaptureSpoilt, false) ? CaptureInvalidated
                                                      : create(graph, captured);
}
int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long) {
  std::lock_guard lock(mutex);
  ++state.graphs;
  return create(executable, *static_cast<Graph *>(graph));
}
int cuGraphExecKernelNodeSetParams_v2(void *executable, void *node, const KernelNode *given) {
  std::lock_guard lock(mutex);
  if (state.refusesPatches)
    return InvalidValue;
  ++state.patches;
  static_cast<Graph *>(executable)->at(uintptr_t(node) - 1) =
      launchOf(given->function, given->grid[0], given->arguments);
  return status();
}
int cuGraphLaunch(void *executable, void *stream) {
  std::lock_guard lock(mutex);
  ++state.graphLaunches;
  for (const Work &work : *static_cast<Graph *>(executable))
    enqueue(stream, work);
  return status();
}
int cuGraphDestroy(void *graph) { return destroy<Graph>(graph); }
int cuGraphExecDestroy(void *executable) { return destroy<Graph>(executable); }
}
