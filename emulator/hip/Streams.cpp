// Streams, events and graphs.
#include "emulator/hip/Copies.h"
#include "emulator/hip/Modules.h"

#include <algorithm>

namespace tw::emulator::hip {
namespace {

void stamp(Device &device, Event &event) {
  std::lock_guard lock(device.streamMutex);
  event.time = std::chrono::steady_clock::now();
}

hipError_t addNode(void **node, void *handle, void *const *dependencies, size_t count,
                   const std::function<Work(Device &)> &make) {
  return call([&](Device &device) {
    std::shared_ptr<Graph> graph = device.graphs.get(handle);
    require(node && (dependencies || !count));
    *node = graph->add(make(device));
  });
}

std::vector<std::shared_ptr<const Work>> nodesOf(Device &device, void *handle) {
  std::shared_ptr<Graph> graph = device.graphs.get(handle);
  std::lock_guard lock(graph->mutex);
  return graph->nodes;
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
    device.submit(stream, [=] { function(data); });
  });
}

TW_HIP_EXPORT hipError_t hipStreamAddCallback(void *stream,
                                              void (*function)(void *, hipError_t, void *),
                                              void *data, unsigned) {
  return call([&](Device &device) {
    require(function);
    device.submit(stream, [=] { function(stream, hipSuccess, data); });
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
      event->capture = stream->capture;
    }
    device.submit(streamHandle, [&device, weak = std::weak_ptr(event)] {
      if (std::shared_ptr<Event> alive = weak.lock())
        stamp(device, *alive);
    });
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
    if (event->capture && event->stream->capture == event->capture && !stream->capture) {
      stream->capture = event->capture;
      device.capturing.push_back(stream);
    }
  });
}

TW_HIP_EXPORT hipError_t hipStreamBeginCapture(void *handle, int) {
  return call([&](Device &device) {
    require(handle, hipErrorStreamCaptureUnsupported);
    std::shared_ptr<Stream> stream = device.stream(handle);
    std::lock_guard lock(device.streamMutex);
    require(!stream->capture, hipErrorIllegalState);
    stream->capture = std::make_shared<Graph>();
    device.capturing.push_back(stream);
  });
}

TW_HIP_EXPORT hipError_t hipStreamEndCapture(void *handle, void **result) {
  return call([&](Device &device) {
    require(result);
    std::shared_ptr<Stream> stream = device.stream(handle);
    std::lock_guard lock(device.streamMutex);
    std::shared_ptr<Graph> graph = stream->capture;
    require(graph != nullptr, hipErrorIllegalState);
    std::erase_if(device.capturing, [&](const std::shared_ptr<Stream> &joined) {
      if (joined->capture == graph)
        joined->capture.reset();
      return !joined->capture;
    });
    *result = device.graphs.add(graph);
  });
}

TW_HIP_EXPORT hipError_t hipStreamIsCapturing(void *handle, int *status) {
  return call([&](Device &device) {
    std::shared_ptr<Stream> stream = device.stream(handle);
    std::lock_guard lock(device.streamMutex);
    give(status, stream->capture != nullptr);
  });
}

TW_HIP_EXPORT hipError_t hipGraphCreate(void **graph, unsigned) {
  return call([&](Device &device) {
    require(graph);
    *graph = device.graphs.add(std::make_shared<Graph>());
  });
}
TW_HIP_EXPORT hipError_t hipGraphDestroy(void *graph) {
  return call([&](Device &device) { device.graphs.remove(graph); });
}

/// An executable graph is a copy.
TW_HIP_EXPORT hipError_t hipGraphInstantiateWithFlags(void **executable, void *graph, u64) {
  return call([&](Device &device) {
    require(executable);
    auto copy = std::make_shared<Graph>();
    copy->nodes = nodesOf(device, graph);
    *executable = device.graphs.add(copy);
  });
}
TW_HIP_EXPORT hipError_t hipGraphInstantiate(void **executable, void *graph, void **, char *,
                                             size_t) {
  return hipGraphInstantiateWithFlags(executable, graph, 0);
}
TW_HIP_EXPORT hipError_t hipGraphExecDestroy(void *executable) {
  return hipGraphDestroy(executable);
}

TW_HIP_EXPORT hipError_t hipGraphLaunch(void *executable, void *stream) {
  return call([&](Device &device) {
    device.submit(stream, [nodes = nodesOf(device, executable)] {
      for (const auto &node : nodes)
        (*node)();
    });
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddEmptyNode(void **node, void *graph, void *const *after,
                                              size_t count) {
  return addNode(node, graph, after, count, [](Device &) { return [] {}; });
}

TW_HIP_EXPORT hipError_t hipGraphAddEventRecordNode(void **node, void *graph, void *const *after,
                                                    size_t count, void *event) {
  return addNode(node, graph, after, count, [&](Device &device) {
    return [&device, found = device.events.get(event)] { stamp(device, *found); };
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddKernelNode(void **node, void *graph, void *const *after,
                                               size_t count, const KernelNodeParams *launch) {
  return addNode(node, graph, after, count, [&](Device &device) {
    require(launch);
    return launchWork(device, findFunction(device, launch->function),
                      shapeOf(launch->grid, launch->block, launch->sharedBytes), launch->arguments,
                      launch->extra);
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddMemsetNode(void **node, void *graph, void *const *after,
                                               size_t count, const MemsetParams *fill) {
  return addNode(node, graph, after, count, [&](Device &device) {
    require(fill);
    return fillWork(device, fill->to,
                    fill->height > 1 ? fill->pitch : fill->width * fill->elementSize, fill->value,
                    fill->elementSize, {fill->width, fill->height});
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddMemcpyNode1D(void **node, void *graph, void *const *after,
                                                 size_t count, void *to, const void *from,
                                                 size_t bytes, int kind) {
  return addNode(node, graph, after, count,
                 [&](Device &device) { return copyWork(device, to, from, bytes, kind); });
}

TW_HIP_EXPORT hipError_t hipDrvGraphAddMemcpyNode(void **node, void *graph, void *const *after,
                                                  size_t count, const Memcpy3d *copy, void *) {
  return addNode(node, graph, after, count, [&](Device &device) {
    require(copy && !copy->from.array && !copy->to.array);
    auto pitch = [&](const Memcpy3d::Side &side) { return std::max(side.pitch, copy->width); };
    auto slice = [&](const Memcpy3d::Side &side, size_t z) {
      auto base = reinterpret_cast<u64>(side.type == HostMemory ? side.host : side.device);
      require(base);
      return reinterpret_cast<u8 *>(base + side.x +
                                    (side.y + (side.z + z) * side.height) * pitch(side));
    };
    int kind = copy->to.type == DeviceMemory
                   ? (copy->from.type == DeviceMemory ? DeviceToDevice : HostToDevice)
               : copy->from.type == DeviceMemory ? DeviceToHost
                                                 : Default;
    std::vector<Work> slices;
    slices.reserve(copy->depth);
    for (size_t z = 0; z < copy->depth; ++z)
      slices.push_back(copyWork(device, slice(copy->to, z), pitch(copy->to), slice(copy->from, z),
                                pitch(copy->from), {copy->width, copy->height}, kind));
    return [slices] {
      for (const Work &work : slices)
        work();
    };
  });
}

} // namespace tw::emulator::hip
