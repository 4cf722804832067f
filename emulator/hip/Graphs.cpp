// Building, inspecting and launching graphs, and the user objects that they keep alive.
#include "emulator/hip/Copies.h"
#include "emulator/hip/Modules.h"
#include "support/Error.h"
#include "support/Files.h"

#include <algorithm>
#include <utility>

namespace tw::emulator::hip {
namespace {

hipError_t addNode(void **node, void *handle, void *const *dependencies, size_t count,
                   const std::function<Work(Device &)> &make) {
  return call([&](Device &device) {
    std::shared_ptr<Graph> graph = device.graphs.get(handle);
    require(node && (dependencies || !count));
    *node = graph->add(make(device), {dependencies, dependencies + count});
  });
}

std::vector<std::shared_ptr<Node>> nodesOf(Device &device, void *handle) {
  std::shared_ptr<Graph> graph = device.graphs.get(handle);
  std::lock_guard lock(graph->mutex);
  return graph->nodes;
}

/// Runs the nodes that the graph has now.
Work graphWork(Device &device, void *handle) {
  std::shared_ptr<Graph> graph = device.graphs.get(handle);
  std::lock_guard lock(graph->mutex);
  return {NodeType::Graph, [nodes = graph->nodes, retained = graph->retained] {
            for (const auto &node : nodes)
              node->work.run();
          }};
}

/// A copy of a box, as one 2D copy for each of its slices.
Work boxCopyWork(Device &device, const Memcpy3dParams &copy) {
  require(!copy.from.array && !copy.to.array && copy.from.pointer && copy.to.pointer);
  auto pitch = [&](const Memcpy3dParams::Side &side) { return std::max(side.pitch, copy.width); };
  auto slice = [&](const Memcpy3dParams::Side &side, size_t z) {
    size_t row = side.y + (side.z + z) * side.height;
    return static_cast<u8 *>(side.pointer) + row * pitch(side) + side.x;
  };
  std::vector<Work> slices;
  slices.reserve(copy.depth);
  for (size_t z = 0; z < copy.depth; ++z)
    slices.push_back(copyWork(device, slice(copy.to, z), pitch(copy.to), slice(copy.from, z),
                              pitch(copy.from), {copy.width, copy.height}, copy.kind));
  return {NodeType::Memcpy, [slices] {
            for (const Work &work : slices)
              work.run();
          }};
}

Memcpy3dParams fromDriverForm(const Memcpy3d &copy) {
  auto convert = [&](const Memcpy3d::Side &side) {
    void *pointer = side.type == HostMemory ? side.host : side.device;
    return Memcpy3dParams::Side{side.array, side.x,     side.y,     side.z,
                                pointer,    side.pitch, copy.width, side.height};
  };
  bool fromDevice = copy.from.type == DeviceMemory;
  int kind = fromDevice ? DeviceToHost : Default;
  if (copy.to.type == DeviceMemory)
    kind = fromDevice ? DeviceToDevice : HostToDevice;
  return {convert(copy.from), convert(copy.to), copy.width, copy.height, copy.depth, kind};
}

std::shared_ptr<Node> findNode(Device &device, const void *handle) {
  std::shared_ptr<Node> found;
  require(nullptr != device.graphs.findIf([&](Graph &graph) {
    std::lock_guard lock(graph.mutex);
    auto node = std::ranges::find(graph.nodes, handle, &std::shared_ptr<Node>::get);
    found = node == graph.nodes.end() ? nullptr : *node;
    return found != nullptr;
  }));
  return found;
}

/// Without `list`, only counts. Otherwise `*count` is the room that it has.
void giveNodes(const Nodes &nodes, void **list, size_t *count) {
  require(count);
  for (size_t at = 0; list && at < *count; ++at)
    list[at] = at < nodes.size() ? nodes[at] : nullptr;
  *count = list ? std::min(*count, nodes.size()) : nodes.size();
}

hipError_t listNodes(void *graph, bool onlyRoots, void **list, size_t *count) {
  return call([&](Device &device) {
    Nodes nodes;
    for (const auto &node : nodesOf(device, graph))
      if (!onlyRoots || node->dependencies.empty())
        nodes.push_back(node.get());
    giveNodes(nodes, list, count);
  });
}

/// The program's references are counted here, and graphs share the object's ownership.
struct UserObject {
  UserObject(HostNodeParams destructor, u64 references)
      : destructor(destructor), references(references) {}
  ~UserObject() { destructor.function(destructor.data); }

  HostNodeParams destructor;
  std::atomic<u64> references;
};

Handles<UserObject> &userObjects() {
  static auto *all = new Handles<UserObject>;
  return *all;
}

void release(void *handle, unsigned count) {
  std::shared_ptr<UserObject> object = userObjects().get(handle);
  require(count && count <= object->references);
  if (object->references.fetch_sub(count) == count)
    userObjects().remove(handle);
}

/// Graphs have no allocation nodes, so they use no memory.
void requireGraphMemoryAttribute(int ordinal, int attribute, const void *value) {
  requireDevice(ordinal);
  require(value && attribute >= 0 && attribute <= 3);
}

} // namespace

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
    {
      std::shared_ptr<Graph> original = device.graphs.get(graph);
      std::lock_guard lock(original->mutex);
      copy->nodes = original->nodes;
      copy->retained = original->retained;
    }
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
  return call([&](Device &device) { device.submit(stream, graphWork(device, executable)); });
}

TW_HIP_EXPORT hipError_t hipGraphUpload(void *executable, void *stream) {
  return call([&](Device &device) {
    device.graphs.get(executable);
    device.stream(stream);
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddHostNode(void **node, void *graph, void *const *after,
                                             size_t count, const HostNodeParams *host) {
  return addNode(node, graph, after, count, [&](Device &) -> Work {
    require(host && host->function);
    return {NodeType::Host, [copy = *host] { copy.function(copy.data); }};
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddEmptyNode(void **node, void *graph, void *const *after,
                                              size_t count) {
  return addNode(node, graph, after, count, [](Device &) { return Work{NodeType::Empty, [] {}}; });
}

TW_HIP_EXPORT hipError_t hipGraphAddEventRecordNode(void **node, void *graph, void *const *after,
                                                    size_t count, void *event) {
  return addNode(node, graph, after, count,
                 [&](Device &device) { return device.stamp(device.events.get(event)); });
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
    require(copy);
    return boxCopyWork(device, fromDriverForm(*copy));
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddMemcpyNode(void **node, void *graph, void *const *after,
                                               size_t count, const Memcpy3dParams *copy) {
  return addNode(node, graph, after, count, [&](Device &device) {
    require(copy);
    return boxCopyWork(device, *copy);
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddChildGraphNode(void **node, void *graph, void *const *after,
                                                   size_t count, void *child) {
  return addNode(node, graph, after, count,
                 [&](Device &device) { return graphWork(device, child); });
}

/// What the event stands for has already run, as all work has once it is submitted.
TW_HIP_EXPORT hipError_t hipGraphAddEventWaitNode(void **node, void *graph, void *const *after,
                                                  size_t count, void *event) {
  return addNode(node, graph, after, count, [&](Device &device) {
    device.events.get(event);
    return Work{NodeType::WaitEvent, [] {}};
  });
}

TW_HIP_EXPORT hipError_t hipGraphAddNode(void **node, void *graph, void *const *after, size_t count,
                                         const NodeParams *params) {
  if (!params)
    return lastError() = hipErrorInvalidValue;
  switch (params->type) {
  case NodeType::Kernel:
    return hipGraphAddKernelNode(node, graph, after, count, &params->kernel);
  case NodeType::Memcpy:
    return hipGraphAddMemcpyNode(node, graph, after, count, &params->copy.params);
  case NodeType::Memset:
    return hipGraphAddMemsetNode(node, graph, after, count, &params->fill);
  case NodeType::Host:
    return hipGraphAddHostNode(node, graph, after, count, &params->host);
  case NodeType::Graph:
    return hipGraphAddChildGraphNode(node, graph, after, count, params->graph);
  case NodeType::Empty:
    return hipGraphAddEmptyNode(node, graph, after, count);
  case NodeType::WaitEvent:
    return hipGraphAddEventWaitNode(node, graph, after, count, params->event);
  case NodeType::RecordEvent:
    return hipGraphAddEventRecordNode(node, graph, after, count, params->event);
  }
  // External semaphores, allocations and the like.
  return lastError() = hipErrorNotSupported;
}

TW_HIP_EXPORT hipError_t hipGraphGetNodes(void *graph, void **list, size_t *count) {
  return listNodes(graph, false, list, count);
}
TW_HIP_EXPORT hipError_t hipGraphGetRootNodes(void *graph, void **list, size_t *count) {
  return listNodes(graph, true, list, count);
}
TW_HIP_EXPORT hipError_t hipGraphNodeGetDependencies(void *node, void **list, size_t *count) {
  return call(
      [&](Device &device) { giveNodes(findNode(device, node)->dependencies, list, count); });
}
TW_HIP_EXPORT hipError_t hipGraphNodeGetType(void *node, NodeType *type) {
  return call([&](Device &device) { give(type, findNode(device, node)->work.type); });
}

TW_HIP_EXPORT hipError_t hipGraphDebugDotPrint(void *graph, const char *path, unsigned) {
  return call([&](Device &device) {
    require(path);
    constexpr const char *kLabels[] = {"kernel", "copy",  "fill",       "host function",
                                       "graph",  "empty", "wait event", "record event"};
    std::map<const void *, std::string> names;
    std::string text = "digraph {\n";
    for (const auto &node : nodesOf(device, graph)) {
      std::string name = "n" + std::to_string(names.size());
      names[node.get()] = name;
      text += "  " + name + " [label=\"" + kLabels[static_cast<int>(node->work.type)] + "\"];\n";
      for (void *dependency : node->dependencies)
        text += "  " + names[dependency] + " -> " + name + ";\n";
    }
    try {
      writeFile(path, text + "}\n");
    } catch (const Error &error) {
      refuse(hipErrorFileNotFound, error.what());
    }
  });
}

TW_HIP_EXPORT hipError_t hipUserObjectCreate(void **object, void *data, void (*destroy)(void *),
                                             unsigned references, unsigned) {
  return call([&](Device &) {
    require(object && destroy && references);
    *object =
        userObjects().add(std::make_shared<UserObject>(HostNodeParams{destroy, data}, references));
  });
}
TW_HIP_EXPORT hipError_t hipUserObjectRetain(void *object, unsigned count) {
  return call([&](Device &) { userObjects().get(object)->references += count; });
}
TW_HIP_EXPORT hipError_t hipUserObjectRelease(void *object, unsigned count) {
  return call([&](Device &) { release(object, count); });
}

TW_HIP_EXPORT hipError_t hipGraphRetainUserObject(void *handle, void *object, unsigned count,
                                                  unsigned moves) {
  return call([&](Device &device) {
    std::shared_ptr<Graph> graph = device.graphs.get(handle);
    std::shared_ptr<UserObject> found = userObjects().get(object);
    require(count && moves <= 1);
    if (moves)
      release(object, count);
    std::lock_guard lock(graph->mutex);
    graph->retained.insert(graph->retained.end(), count, found);
  });
}

TW_HIP_EXPORT hipError_t hipGraphReleaseUserObject(void *handle, void *object, unsigned count) {
  return call([&](Device &device) {
    std::shared_ptr<Graph> graph = device.graphs.get(handle);
    // The object's destructor runs once the lock is free.
    std::shared_ptr<void> last;
    std::lock_guard lock(graph->mutex);
    std::erase_if(graph->retained, [&](const std::shared_ptr<void> &held) {
      if (!count || held.get() != object)
        return false;
      last = held;
      --count;
      return true;
    });
    require(last != nullptr);
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetGraphMemAttribute(int ordinal, int attribute, void *value) {
  return call([&](Device &) {
    requireGraphMemoryAttribute(ordinal, attribute, value);
    storeAs<u64>(value, 0);
  });
}
TW_HIP_EXPORT hipError_t hipDeviceSetGraphMemAttribute(int ordinal, int attribute, void *value) {
  return call([&](Device &) { requireGraphMemoryAttribute(ordinal, attribute, value); });
}
TW_HIP_EXPORT hipError_t hipDeviceGraphMemTrim(int ordinal) {
  return call([&](Device &) { requireDevice(ordinal); });
}

} // namespace tw::emulator::hip
