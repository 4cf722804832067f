// Streams, events and stream capture.
#include "emulator/hip/Device.h"

#include <algorithm>
#include <utility>

namespace tw::emulator::hip {
namespace {

void join(Nodes &nodes, std::span<void *const> more) {
  for (void *node : more)
    if (std::ranges::find(nodes, node) == nodes.end())
      nodes.push_back(node);
}

void beginCapture(Device &device, void *handle, std::shared_ptr<Graph> graph, Nodes after) {
  require(handle, hipErrorStreamCaptureUnsupported);
  std::shared_ptr<Stream> stream = device.stream(handle);
  std::lock_guard lock(device.streamMutex);
  require(!stream->capture, hipErrorIllegalState);
  // A program may ask for the graph and add to it before the capture ends.
  device.graphs.add(graph);
  stream->capture = {std::move(graph), ++device.captures, std::move(after)};
  device.capturing.push_back(stream);
}

} // namespace

TW_HIP_EXPORT hipError_t hipStreamCreateWithPriority(void **stream, unsigned flags, int priority) {
  return call([&](Device &device) {
    require(stream);
    *stream =
        device.streams.add(std::make_shared<Stream>(Stream{flags, std::clamp(priority, -1, 1)}));
  });
}
TW_HIP_EXPORT hipError_t hipStreamCreateWithFlags(void **stream, unsigned flags) {
  return hipStreamCreateWithPriority(stream, flags, 0);
}
TW_HIP_EXPORT hipError_t hipStreamCreate(void **stream) {
  return hipStreamCreateWithFlags(stream, 0);
}
TW_HIP_EXPORT hipError_t hipStreamDestroy(void *stream) {
  return call([&](Device &device) { device.streams.remove(stream); });
}
TW_HIP_EXPORT hipError_t hipStreamSynchronize(void *stream) {
  return call([&](Device &device) { device.synchronize(device.stream(stream).get()); });
}
TW_HIP_EXPORT hipError_t hipStreamQuery(void *stream) { return hipStreamSynchronize(stream); }
TW_HIP_EXPORT hipError_t hipStreamGetFlags(void *stream, unsigned *flags) {
  return call([&](Device &device) { give(flags, device.stream(stream)->flags); });
}
TW_HIP_EXPORT hipError_t hipStreamGetPriority(void *stream, int *priority) {
  return call([&](Device &device) { give(priority, device.stream(stream)->priority); });
}

TW_HIP_EXPORT hipError_t hipStreamGetDevice(void *stream, int *ordinal) {
  return call([&](Device &device) {
    device.stream(stream);
    give(ordinal, 0);
  });
}
TW_HIP_EXPORT int hipGetStreamDeviceId(void *stream) {
  int ordinal = -1;
  hipStreamGetDevice(stream, &ordinal);
  return ordinal;
}

TW_HIP_EXPORT hipError_t hipExtStreamCreateWithCUMask(void **stream, u32 words, const u32 *mask) {
  return call([&](Device &device) {
    require(stream && words && mask);
    *stream = device.streams.add(std::make_shared<Stream>(Stream{0, 0, {mask, mask + words}}));
  });
}

TW_HIP_EXPORT hipError_t hipExtStreamGetCUMask(void *handle, u32 words, u32 *mask) {
  return call([&](Device &device) {
    std::shared_ptr<Stream> stream = device.stream(handle);
    const std::vector<u32> &chosen = stream->computeUnits;
    u64 units = device.chip().computeUnits;
    require(mask && u64{words} * 32 >= units);
    for (u64 word = 0; word < words; ++word)
      mask[word] =
          lowBits(units - std::min(units, 32 * word)) & (chosen.empty()         ? ~0u
                                                         : word < chosen.size() ? chosen[word]
                                                                                : 0);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetStreamPriorityRange(int *least, int *greatest) {
  return call([&](Device &) {
    if (least)
      *least = 1;
    if (greatest)
      *greatest = -1;
  });
}

TW_HIP_EXPORT hipError_t hipLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
  return call([&](Device &device) {
    require(function);
    device.submit(stream, {NodeType::Host, [=] { function(data); }});
  });
}

TW_HIP_EXPORT hipError_t hipStreamAddCallback(void *stream,
                                              void (*function)(void *, hipError_t, void *),
                                              void *data, unsigned) {
  return call([&](Device &device) {
    require(function);
    device.submit(stream, {NodeType::Host, [=] { function(stream, hipSuccess, data); }});
  });
}

TW_HIP_EXPORT hipError_t hipEventCreateWithFlags(void **event, unsigned flags) {
  return call([&](Device &device) {
    require(event);
    *event = device.events.add(std::make_shared<Event>(Event{flags}));
  });
}
TW_HIP_EXPORT hipError_t hipEventCreate(void **event) { return hipEventCreateWithFlags(event, 0); }
TW_HIP_EXPORT hipError_t hipEventDestroy(void *event) {
  return call([&](Device &device) { device.events.remove(event); });
}

TW_HIP_EXPORT hipError_t hipEventRecord(void *handle, void *streamHandle) {
  return call([&](Device &device) {
    std::shared_ptr<Event> event = device.events.get(handle);
    std::shared_ptr<Stream> stream = device.stream(streamHandle);
    {
      std::lock_guard lock(device.streamMutex);
      event->stream = stream;
      // In a capture the event only marks a place, for other streams to wait for.
      event->capture = stream->capture;
      if (event->capture)
        return;
    }
    device.submit(streamHandle, device.stamp(event));
  });
}
TW_HIP_EXPORT hipError_t hipEventRecordWithFlags(void *event, void *stream, unsigned) {
  return hipEventRecord(event, stream);
}

TW_HIP_EXPORT hipError_t hipEventSynchronize(void *handle) {
  return call([&](Device &device) {
    std::shared_ptr<Event> event = device.events.get(handle);
    std::unique_lock lock(device.streamMutex);
    std::shared_ptr<Stream> stream = event->stream;
    lock.unlock();
    if (stream)
      device.synchronize(stream.get());
  });
}
TW_HIP_EXPORT hipError_t hipEventQuery(void *event) { return hipEventSynchronize(event); }

/// The time is the emulator's own, and says nothing about a GPU.
TW_HIP_EXPORT hipError_t hipEventElapsedTime(float *milliseconds, void *first, void *second) {
  return call([&](Device &device) {
    constexpr unsigned kDisableTiming = 2;
    std::shared_ptr<Event> start = device.events.get(first), stop = device.events.get(second);
    std::lock_guard lock(device.streamMutex);
    require(start->time && stop->time && !((start->flags | stop->flags) & kDisableTiming),
            hipErrorInvalidHandle);
    give(milliseconds,
         std::chrono::duration<float, std::milli>(*stop->time - *start->time).count());
  });
}

/// Whatever the event follows has already run; but waiting on a captured event joins its capture.
TW_HIP_EXPORT hipError_t hipStreamWaitEvent(void *streamHandle, void *handle, unsigned) {
  return call([&](Device &device) {
    std::shared_ptr<Event> event = device.events.get(handle);
    std::shared_ptr<Stream> stream = device.stream(streamHandle);
    std::lock_guard lock(device.streamMutex);
    if (!event->capture || event->stream->capture.id != event->capture.id)
      return;
    if (!stream->capture) {
      stream->capture = event->capture;
      device.capturing.push_back(stream);
    } else if (stream->capture.id == event->capture.id) {
      join(stream->capture.last, event->capture.last);
    }
  });
}

TW_HIP_EXPORT hipError_t hipStreamBeginCapture(void *stream, int) {
  return call([&](Device &device) { beginCapture(device, stream, std::make_shared<Graph>(), {}); });
}

TW_HIP_EXPORT hipError_t hipStreamBeginCaptureToGraph(void *stream, void *graph, void *const *after,
                                                      const void *edges, size_t count, int) {
  return call([&](Device &device) {
    require(after || !count);
    require(!edges, hipErrorNotSupported);
    beginCapture(device, stream, device.graphs.get(graph), {after, after + count});
  });
}

TW_HIP_EXPORT hipError_t hipStreamEndCapture(void *handle, void **result) {
  return call([&](Device &device) {
    require(result);
    std::shared_ptr<Stream> stream = device.stream(handle);
    std::lock_guard lock(device.streamMutex);
    Capture ended = stream->capture;
    require(ended.graph != nullptr, hipErrorIllegalState);
    std::erase_if(device.capturing, [&](const std::shared_ptr<Stream> &joined) {
      if (joined->capture.id == ended.id)
        joined->capture = {};
      return !joined->capture;
    });
    *result = ended.graph.get();
  });
}

/// The list of nodes lasts until the stream is next used.
TW_HIP_EXPORT hipError_t hipStreamGetCaptureInfo_v2(void *handle, int *status, u64 *id,
                                                    void **graph, void *const **last,
                                                    size_t *count) {
  return call([&](Device &device) {
    std::shared_ptr<Stream> stream = device.stream(handle);
    std::lock_guard lock(device.streamMutex);
    const Capture &capture = stream->capture;
    give(status, capture.graph != nullptr);
    if (id)
      *id = capture.id;
    if (graph)
      *graph = capture.graph.get();
    if (last)
      *last = capture.last.data();
    if (count)
      *count = capture.last.size();
  });
}
TW_HIP_EXPORT hipError_t hipStreamGetCaptureInfo(void *stream, int *status, u64 *id) {
  return hipStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}
TW_HIP_EXPORT hipError_t hipStreamIsCapturing(void *stream, int *status) {
  return hipStreamGetCaptureInfo(stream, status, nullptr);
}

TW_HIP_EXPORT hipError_t hipStreamUpdateCaptureDependencies(void *handle, void *const *nodes,
                                                            size_t count, unsigned replaces) {
  return call([&](Device &device) {
    require((nodes || !count) && replaces <= 1);
    std::shared_ptr<Stream> stream = device.stream(handle);
    std::lock_guard lock(device.streamMutex);
    require(stream->capture.graph != nullptr, hipErrorIllegalState);
    // The program may pass the list that it was given.
    Nodes last = replaces ? Nodes{} : stream->capture.last;
    join(last, {nodes, count});
    stream->capture.last = std::move(last);
  });
}

/// The modes say which calls a capture forbids to other threads, and none is forbidden here.
TW_HIP_EXPORT hipError_t hipThreadExchangeStreamCaptureMode(int *mode) {
  return call([&](Device &) {
    thread_local int current = 0;
    require(mode && *mode >= 0 && *mode <= 2);
    std::swap(*mode, current);
  });
}

} // namespace tw::emulator::hip
