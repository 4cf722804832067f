// The state behind the HIP calls: one device, whose work runs before the call that submits it
// returns. That is a valid schedule for any program that does not wait on the device from the
// device. A fault is kept with its stream until a synchronising call returns it.
#pragma once

#include "emulator/base/Memory.h"
#include "emulator/base/Options.h"
#include "emulator/counts/Counts.h"
#include "emulator/hip/Abi.h"
#include "emulator/predict/Timeline.h"

#include <atomic>
#include <chrono>
#include <functional>

namespace tw::emulator::hip {

/// Thrown to leave a call with a status.
struct Status {
  hipError_t code;
};

inline void require(bool holds, hipError_t otherwise = hipErrorInvalidValue) {
  if (!holds)
    throw Status{otherwise};
}

/// Prints one line on standard error, where the status alone would not say what is wrong.
[[noreturn]] void refuse(hipError_t code, const std::string &cause);

/// Stores a result through a pointer that must not be null.
template <typename T, typename Value>
void give(T *result, Value value) {
  require(result);
  *result = value;
}

/// Objects that the program names by address. A stale or made-up handle is an error.
template <typename T>
class Handles {
public:
  void *add(std::shared_ptr<T> object) {
    std::lock_guard lock(mutex);
    void *handle = object.get();
    objects[handle] = std::move(object);
    return handle;
  }

  std::shared_ptr<T> find(const void *handle) const {
    std::lock_guard lock(mutex);
    auto found = objects.find(handle);
    return found == objects.end() ? nullptr : found->second;
  }

  std::shared_ptr<T> get(const void *handle) const {
    std::shared_ptr<T> object = find(handle);
    require(object != nullptr, hipErrorInvalidHandle);
    return object;
  }

  /// Any object for which `test` is true, or null.
  template <typename Test>
  std::shared_ptr<T> findIf(Test test) const {
    std::lock_guard lock(mutex);
    for (const auto &entry : objects)
      if (test(*entry.second))
        return entry.second;
    return nullptr;
  }

  std::shared_ptr<T> remove(const void *handle) {
    std::lock_guard lock(mutex);
    auto node = objects.extract(handle);
    require(!node.empty(), hipErrorInvalidHandle);
    return std::move(node.mapped());
  }

private:
  mutable std::mutex mutex;
  std::map<const void *, std::shared_ptr<T>> objects;
};

struct Work {
  NodeType type;
  std::function<void()> run;
};

/// The handles of nodes.
using Nodes = std::vector<void *>;

struct Node {
  Work work;
  Nodes dependencies;
};

/// Nodes depend only on nodes made before them, so they run in that order.
struct Graph {
  std::mutex mutex;
  std::vector<std::shared_ptr<Node>> nodes;
  /// One entry for each reference to a user object.
  std::vector<std::shared_ptr<void>> retained;

  /// Returns the node's handle. Each dependency must be a node of this graph.
  void *add(Work work, Nodes dependencies);
};

/// A stream's part in a capture, or where an event was recorded in one.
struct Capture {
  std::shared_ptr<Graph> graph;
  u64 id = 0;
  /// What the next node will depend on.
  Nodes last;

  explicit operator bool() const { return graph != nullptr; }
};

struct Stream {
  unsigned flags = 0;
  int priority = 0;
  /// A bit for each compute unit; empty for all. It changes nothing about how kernels run here.
  std::vector<u32> computeUnits;
  /// Guarded by Device::streamMutex.
  Capture capture;
};

struct Event {
  unsigned flags = 0;
  /// Guarded by Device::streamMutex.
  std::optional<std::chrono::steady_clock::time_point> time;
  std::shared_ptr<Stream> stream;
  Capture capture;
};

class Device {
public:
  /// Never destroyed: programs call HIP from their own static destructors.
  static Device &get();

  /// Reads the environment on first use; throws Status if it is wrong.
  const Options &options();
  const Chip &chip() { return *options().chip; }

  /// Null and the two implicit handles all name the default stream.
  std::shared_ptr<Stream> stream(const void *handle) const;
  /// Runs `work` now, or adds it to the graph that the stream is capturing.
  void submit(const void *stream, Work work);
  /// Runs a kernel, or a sample of it, and records its counts. Throws its Fault.
  void launch(const std::shared_ptr<const Program> &program, const LaunchShape &shape,
              std::span<const u8> arguments);
  /// Has later launches run only their samples, and at most `instructions` in all; with 0, run
  /// whole.
  void sample(u64 instructions);
  /// The counts since they were last taken.
  std::string takeCounts(bool json);
  /// The work that gives an event the time of day.
  Work stamp(const std::shared_ptr<Event> &event);
  /// Throws a fault of `stream`, or of any stream if that is null, and forgets it.
  void synchronize(const Stream *stream = nullptr);

  AddressSpace memory;
  Counts counts;
  Timeline timeline;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;
  std::mutex streamMutex;
  std::vector<std::shared_ptr<Stream>> capturing;
  u64 captures = 0;
  std::atomic<size_t> stackBytes = 1024;

private:
  void initialize();
  /// Whether launches run only their samples now.
  bool isSampling();
  void launchSamples(const std::shared_ptr<const Program> &program, const LaunchShape &shape,
                     std::span<const u8> arguments);
  void record(const std::shared_ptr<const Program> &program, const Dispatch &dispatch,
              const Profile &profile);

  std::once_flag once;
  std::optional<Options> chosen;
  /// Guards the next member, and so lets one launch be sampled at a time.
  std::mutex samplingMutex;
  /// What is left of the instructions that `sample` gave, if it gave any.
  std::optional<u64> samplingBudget;
  std::shared_ptr<Stream> defaultStream = std::make_shared<Stream>();
  std::map<std::shared_ptr<Stream>, hipError_t> faults;
};

hipError_t &lastError();

/// Runs `body` on the initialised device, and turns whatever it throws into a status.
hipError_t runCall(void (*body)(Device &, const void *), const void *closure);

template <typename Body>
hipError_t call(const Body &body) {
  return runCall(
      [](Device &device, const void *self) { (*static_cast<const Body *>(self))(device); }, &body);
}

inline void requireDevice(int ordinal) { require(ordinal == 0, hipErrorInvalidDevice); }

} // namespace tw::emulator::hip
