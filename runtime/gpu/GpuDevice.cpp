// All work, copies included, goes through one stream. That order is what makes it safe to reuse a
// released buffer without waiting for the kernels that used it.
#include "runtime/gpu/GpuDevice.h"

#include "support/Error.h"
#include "support/Text.h"

namespace tw::runtime {
namespace {

// Both APIs use these numbers.
constexpr int outOfMemory = 2;
constexpr unsigned nonBlockingStream = 1;
/// The capture mode that allows allocations.
constexpr int relaxedCapture = 2;

using Driver = std::shared_ptr<const GpuDriver>;
using Handle = std::shared_ptr<void>;

Handle own(const Driver &driver, void *handle, int (*destroy)(void *)) {
  return {handle, [driver, destroy](void *owned) {
            CurrentGpu gpu(*driver);
            destroy(owned);
          }};
}

Handle createStream(const Driver &driver) {
  void *created = nullptr;
  CurrentGpu gpu(*driver);
  driver->check(gpu->createStream(&created, nonBlockingStream), "cannot create a stream");
  return own(driver, created, gpu->destroyStream);
}

/// While a thread records a graph, its work goes to another stream and takes other memory.
struct Capture {
  Handle stream;
  std::shared_ptr<Allocator> allocator;
};
thread_local const Capture *capturing = nullptr;

/// A driver and its stream.
struct Queue {
  explicit Queue(Driver gpu) : driver(std::move(gpu)), stream(createStream(driver)) {}

  /// For launches and clones.
  void *current() const { return (capturing ? capturing->stream : stream).get(); }
  [[nodiscard]] CurrentGpu enter() const { return CurrentGpu(*driver); }
  void wait() const { driver->check(enter()->synchronizeStream(stream.get()), "a kernel failed"); }

  Driver driver;
  Handle stream;
};

class GpuExecutable : public Executable {
public:
  GpuExecutable(const format::ModuleT &module, Queue owner)
      : queue(std::move(owner)), mayStartEarly(module.target->name == "sm_90") {
    const GpuDriver &driver = *queue.driver;
    CurrentGpu gpu = queue.enter();
    for (const auto &binary : module.binaries)
      modules.push_back(own(queue.driver, driver.loadModule(binary->data), gpu->unloadModule));
    for (const auto &kernel : module.kernels) {
      Kernel &entry = kernels.emplace_back(Kernel{kernel->name, kernel->shared_bytes});
      std::ranges::copy(kernel->workgroup_size, entry.size.begin());
      if (std::ranges::count(entry.size, 0) != 0)
        throw Error("", "the kernel " + kernel->name + " has an empty workgroup");
      for (const auto &map : kernel->tensor_maps) {
        entry.maps.push_back(*map);
        entry.layoutArguments += 2 * map->box.size() - 1;
      }
      entry.largestGrid = driver.largestGrid(entry.size);
      driver.check(gpu->getFunction(&entry.function, modules[kernel->binary_index].get(),
                                    kernel->name.c_str()),
                   "cannot find the kernel " + kernel->name);
      driver.prepareFunction(entry.function, *kernel);
      if (kernel->persistent_cluster != 0)
        entry.mostWorkgroups = driver.residentWorkgroups(entry.function, *kernel);
    }
  }
  GpuExecutable(const GpuExecutable &) = delete;
  ~GpuExecutable() override { queue.enter()->synchronizeStream(queue.stream.get()); }

  void launch(uint32_t kernelIndex, const Grid &whole,
              std::span<const uint64_t> arguments) override {
    const Kernel &kernel = kernels[kernelIndex];
    Grid grid{std::min(whole[0], kernel.mostWorkgroups), whole[1], whole[2]};
    for (size_t axis = 0; axis < grid.size(); ++axis)
      if (grid[axis] > kernel.largestGrid[axis])
        throw Error("", "the kernel " + kernel.name + " needs " + std::to_string(grid[axis]) +
                            " workgroups along " + "xyz"[axis] + ", and the GPU allows " +
                            std::to_string(kernel.largestGrid[axis]));
    CurrentGpu gpu = queue.enter();
    thread_local std::vector<void *> pointers;
    pointers.clear();
    std::span<const uint64_t> layouts = arguments.last(kernel.layoutArguments);
    for (const uint64_t &argument : arguments.first(arguments.size() - layouts.size()))
      pointers.push_back(const_cast<uint64_t *>(&argument));
    std::vector<EncodedTensorMap> maps;
    maps.reserve(kernel.maps.size());
    for (const format::TensorMapT &map : kernel.maps) {
      size_t count = 2 * map.box.size() - 1;
      maps.push_back(queue.driver->encode(map, arguments[map.argument], layouts.first(count)));
      pointers.push_back(&maps.back());
      layouts = layouts.subspan(count);
    }
    if (int status =
            queue.driver->launch({kernel.function,
                                  {unsigned(grid[0]), unsigned(grid[1]), unsigned(grid[2])},
                                  kernel.size,
                                  kernel.sharedBytes,
                                  queue.current(),
                                  pointers.data(),
                                  mayStartEarly}))
      queue.driver->check(status, "the kernel " + kernel.name + ", or one before it, failed");
  }

private:
  struct Kernel {
    std::string name;
    unsigned sharedBytes;
    WorkgroupSize size{1, 1, 1};
    Grid largestGrid{};
    /// Along x. A persistent kernel's workgroups do the work of the rest.
    int64_t mostWorkgroups = INT64_MAX;
    void *function = nullptr;
    std::vector<format::TensorMapT> maps;
    size_t layoutArguments = 0;
  };

  Queue queue;
  bool mayStartEarly;
  std::vector<Handle> modules;
  std::vector<Kernel> kernels;
};

class GpuTimeline : public Timeline {
public:
  explicit GpuTimeline(Queue queue) : queue(std::move(queue)) {}

  void mark() override {
    CurrentGpu gpu = queue.enter();
    if (used == events.size()) {
      void *event = nullptr;
      queue.driver->check(gpu->createEvent(&event, 0), "cannot create an event");
      events.push_back(own(queue.driver, event, gpu->destroyEvent));
    }
    queue.driver->check(gpu->recordEvent(events[used++].get(), queue.stream.get()),
                        "cannot record an event");
  }

  std::vector<double> collect() override {
    queue.wait();
    std::vector<double> intervals;
    for (size_t index = 1; index < used; ++index) {
      float milliseconds = 0;
      queue.driver->check(
          queue.enter()->elapsedTime(&milliseconds, events[index - 1].get(), events[index].get()),
          "cannot read an event");
      intervals.push_back(milliseconds);
    }
    used = 0;
    return intervals;
  }

private:
  Queue queue;
  std::vector<Handle> events;
  size_t used = 0;
};

MemorySource memoryOf(const Queue &queue) {
  auto obtain = [queue](uint64_t bytes) {
    uint64_t address = 0;
    int status = queue.enter()->allocate(&address, bytes);
    if (status == outOfMemory)
      throw Error("", "out of memory: cannot allocate " + bytesText(bytes) + " on " +
                          queue.driver->description());
    queue.driver->check(status, "cannot allocate " + bytesText(bytes));
    return address;
  };
  auto giveBack = [queue](uint64_t address, uint64_t) {
    CurrentGpu gpu = queue.enter();
    gpu->synchronizeStream(queue.stream.get());
    gpu->free(address);
  };
  return {obtain, giveBack, /*exactSizes=*/true};
}

class GpuDevice : public Device {
public:
  explicit GpuDevice(Driver gpu)
      : driver(std::move(gpu)), queue(driver),
        allocator(std::make_shared<Allocator>(memoryOf(queue))) {}

  std::string description() const override { return driver->description(); }
  bool isEmulated() const override { return driver->isEmulated(); }
  std::string counts(bool json) override { return driver->counts(json); }
  void sample(uint64_t instructions) override { driver->sample(instructions); }

  std::unique_ptr<Executable> load(const format::ModuleT &module) override {
    if (!driver->runs(module.target->name))
      throw Error("",
                  "code for " + excerpt(module.target->name) + " cannot run on " + description());
    return std::make_unique<GpuExecutable>(module, queue);
  }

  void beginCall() override {
    if (!capturing)
      allocator->beginCall();
  }

  Buffer allocate(uint64_t bytes) override {
    return (capturing ? capturing->allocator : allocator)->allocate(bytes);
  }

  Buffer upload(const Tensor &tensor) override {
    Buffer buffer = allocate(tensor.bytes().size());
    if (buffer.bytes != 0)
      driver->check(queue.enter()->copyToDevice(buffer.address, tensor.bytes().data(), buffer.bytes,
                                                stream()),
                    "cannot copy to the GPU");
    queue.wait();
    return buffer;
  }

  Tensor download(const Buffer &buffer, const Type &type) override {
    Tensor tensor(type);
    // Waiting first tells a kernel's fault from the copy's.
    queue.wait();
    if (std::span<std::byte> bytes = tensor.mutableBytes(); !bytes.empty())
      driver->check(queue.enter()->copyToHost(bytes.data(), buffer.address, bytes.size(), stream()),
                    "cannot copy from the GPU");
    queue.wait();
    return tensor;
  }

  void copy(const Buffer &to, const Buffer &from) override {
    if (from.bytes != 0)
      driver->check(queue.enter()->copyOnDevice(to.address, from.address, from.bytes, stream()),
                    "cannot copy on the GPU");
  }

  void synchronize() override { queue.wait(); }
  void synchronizeAll() override {
    driver->check(queue.enter()->synchronizeDevice(), "a kernel failed");
  }

  std::optional<GpuQueue> gpuQueue() const override {
    if (isEmulated())
      return {};
    return GpuQueue{driver->isCuda(), driver->ordinal(), queue.stream.get()};
  }

  std::unique_ptr<Timeline> timeline() override { return std::make_unique<GpuTimeline>(queue); }

  std::function<void()> record(const std::function<void()> &work) override {
    CurrentGpu gpu = queue.enter();
    if (!gpu->beginCapture)
      return {};
    // The graph holds bare addresses, so it gets memory that nothing else is given.
    Capture apart{createStream(driver), std::make_shared<Allocator>(memoryOf(queue))};
    apart.allocator->pin();
    Handle pin(nullptr, [allocator = apart.allocator](void *) { allocator->unpin(); });
    Handle graph = capture(work, apart);
    void *created = nullptr;
    driver->check(gpu->instantiateGraph(&created, graph.get(), 0), "cannot instantiate a graph");
    return [queue = queue, pin, executable = own(driver, created, gpu->destroyGraphExecutable)] {
      queue.driver->check(queue.enter()->launchGraph(executable.get(), queue.stream.get()),
                          "a graph failed");
    };
  }

private:
  void *stream() const { return queue.current(); }

  Handle capture(const std::function<void()> &work, const Capture &apart) {
    Handle restore(nullptr, [](void *) { capturing = nullptr; });
    capturing = &apart;
    CurrentGpu gpu = queue.enter();
    driver->check(gpu->beginCapture(stream(), relaxedCapture), "cannot record a graph");
    void *graph = nullptr;
    try {
      work();
    } catch (...) {
      if (gpu->endCapture(stream(), &graph) == 0)
        gpu->destroyGraph(graph);
      throw;
    }
    driver->check(gpu->endCapture(stream(), &graph), "cannot record a graph");
    return own(driver, graph, gpu->destroyGraph);
  }

  Driver driver;
  Queue queue;
  std::shared_ptr<Allocator> allocator;
};

} // namespace

EncodedTensorMap GpuDriver::encode(const format::TensorMapT &, uint64_t,
                                   std::span<const uint64_t>) const {
  throw Error("", "the module needs tensor maps, which " + description() + " lacks");
}

int GpuDriver::launch(const GpuLaunch &request) const {
  return functions.launch(request.function, request.grid[0], request.grid[1], request.grid[2],
                          request.size[0], request.size[1], request.size[2], request.sharedBytes,
                          request.stream, request.arguments, nullptr);
}

void GpuDriver::check(int status, std::string_view failure) const {
  if (status != 0)
    throw Error("", std::string(failure) + ": " + errorText(status));
}

void selectGpu(GpuDriver &driver, const std::string &target, std::optional<int> ordinal) {
  int count = driver.deviceCount();
  if (count == 0 || ordinal >= count)
    throw Error("", "the driver sees " + counted(count, "GPU"));
  std::vector<std::string> seen;
  for (int index = ordinal.value_or(0); index <= ordinal.value_or(count - 1); ++index) {
    driver.select(index);
    if (driver.runs(target))
      return;
    seen.push_back(driver.description());
  }
  throw Error("", "found only " + join(seen, ", "));
}

std::vector<std::string> describeGpus(GpuDriver &driver) {
  std::vector<std::string> descriptions;
  for (int index = 0, count = driver.deviceCount(); index < count; ++index) {
    driver.select(index);
    descriptions.push_back(driver.description());
  }
  return descriptions;
}

std::shared_ptr<Device> makeGpuDevice(std::shared_ptr<const GpuDriver> driver) {
  return std::make_shared<GpuDevice>(std::move(driver));
}

} // namespace tw::runtime
