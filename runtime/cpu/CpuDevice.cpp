#include "runtime/cpu/CpuDevice.h"

#include "runtime/core/HostMemory.h"
#include "runtime/core/SharedLibrary.h"
#include "runtime/cpu/Features.h"
#include "runtime/cpu/Peak.h"
#include "support/Error.h"
#include "support/Machine.h"
#include "support/Text.h"

#include <chrono>
#include <cstring>

namespace tw::runtime {
namespace {

void *pointerTo(const Buffer &buffer) { return reinterpret_cast<void *>(buffer.address); }

Buffer lentBy(const Tensor &tensor) {
  return {tensor.storage(), reinterpret_cast<uintptr_t>(tensor.bytes().data()),
          tensor.bytes().size()};
}

/// Kernels take each element at its own alignment, and packed ones in 32-bit words. They may read a
/// buffer's padding, which cannot fault if it lies in the page of the last byte.
bool kernelsCanRead(const Buffer &buffer, Element element) {
  constexpr uint64_t smallestPage = 4096;
  int bits = format::storageBits(element);
  uint64_t padded = format::alignTo(buffer.bytes, format::bufferAlignment);
  return buffer.bytes != 0 && buffer.address % (bits < 8 ? 4 : bits / 8) == 0 &&
         buffer.address + padded <= format::alignTo(buffer.address + buffer.bytes, smallestPage);
}

class CpuExecutable : public Executable {
public:
  CpuExecutable(const format::ModuleT &module, TaskPool &pool) : pool(pool) {
    for (const auto &binary : module.binaries)
      libraries.push_back(SharedLibrary::fromImage(
          {reinterpret_cast<const char *>(binary->data.data()), binary->data.size()}));
    for (const auto &kernel : module.kernels) {
      CpuKernel &entry = kernels.emplace_back(CpuKernel{.scratchBytes = kernel->scratch_bytes});
      libraries[kernel->binary_index].require(kernel->name, entry.function);
      counters.push_back(reinterpret_cast<Counter *>(
          libraries[kernel->binary_index].find(kernel->name + ".work")));
    }
  }

  void launch(uint32_t kernelIndex, const Grid &grid, std::span<const uint64_t> arguments) {
    pool.run(kernels[kernelIndex], arguments.data(), grid[0]);
  }

  Work workOf(uint32_t kernelIndex, std::span<const uint64_t> arguments) override {
    uint64_t counts[3] = {};
    if (Counter *counter = counters[kernelIndex])
      counter(arguments.data(), counts);
    return {double(counts[0]), double(counts[1]), double(counts[2])};
  }

private:
  using Counter = void(const uint64_t *arguments, uint64_t *counts);

  TaskPool &pool;
  std::vector<SharedLibrary> libraries;
  std::vector<CpuKernel> kernels;
  std::vector<Counter *> counters;
};

class CpuTimeline : public Timeline {
public:
  void mark() override { marks.push_back(std::chrono::steady_clock::now()); }

  std::vector<double> collect() override {
    std::vector<double> intervals;
    for (size_t index = 1; index < marks.size(); ++index)
      intervals.push_back(
          std::chrono::duration<double, std::milli>(marks[index] - marks[index - 1]).count());
    marks.clear();
    return intervals;
  }

private:
  std::vector<std::chrono::steady_clock::time_point> marks;
};

MemorySource hostMemory() {
  return {[](uint64_t bytes) { return reinterpret_cast<uintptr_t>(obtainHostMemory(bytes)); },
          [](uint64_t address, uint64_t bytes) {
            releaseHostMemory(reinterpret_cast<void *>(address), bytes);
          },
          /*exactSizes=*/false, /*waits=*/false};
}

/// A launch has finished when it returns, so there is never anything to wait for.
class CpuDevice : public Device {
public:
  explicit CpuDevice(int threads) : threads(threads), pool(threads) {}

  std::string description() const override { return "cpu (" + counted(threads, "thread") + ")"; }

  std::unique_ptr<Executable> load(const format::ModuleT &module) override {
    if (module.target->name != "cpu")
      throw Error("", "code for " + excerpt(module.target->name) + " cannot run on the CPU");
    requireHostCanRun(*module.target);
    return std::make_unique<CpuExecutable>(module, pool);
  }

  std::shared_ptr<Queue> queueOn(std::optional<void *>, const Allocate &) override {
    return {std::shared_ptr<void>(), this};
  }

  bool canUse(const Buffer &buffer, Element element) const override {
    return kernelsCanRead(buffer, element);
  }

  void beginCall() override {
    allocator->beginCall();
    temporaries->beginCall();
  }
  Buffer allocate(uint64_t bytes) override { return allocator->allocate(bytes); }
  Buffer allocateTemporary(uint64_t bytes, Fit fit) override {
    return temporaries->allocate(bytes, fit);
  }
  Buffer allocateShared(uint64_t bytes) override {
    Buffer buffer = allocate(bytes);
    std::memset(pointerTo(buffer), 0, bytes);
    return buffer;
  }

  Buffer upload(const Tensor &tensor) override {
    Buffer lent = lentBy(tensor);
    return lent.bytes != 0 && lent.address % format::bufferAlignment == 0 ? lent : clone(lent);
  }

  Buffer borrow(const Tensor &tensor) override {
    Buffer lent = lentBy(tensor);
    return kernelsCanRead(lent, tensor.element()) ? lent : clone(lent);
  }

  Tensor download(const Buffer &buffer, const Type &type) override {
    return {type, std::shared_ptr<const void>(buffer.owner, pointerTo(buffer))};
  }

  void copy(const Buffer &to, const Buffer &from) override {
    if (from.bytes != 0)
      std::memcpy(pointerTo(to), pointerTo(from), from.bytes);
  }

  void launch(Executable &kernels, uint32_t kernelIndex, const Grid &grid,
              std::span<const uint64_t> arguments) override {
    static_cast<CpuExecutable &>(kernels).launch(kernelIndex, grid, arguments);
  }

  void synchronize() override {}
  Limit limitOf(const Work &work) override { return peak.limitOf(work); }
  std::unique_ptr<Timeline> timeline() override { return std::make_unique<CpuTimeline>(); }

private:
  int threads;
  TaskPool pool;
  Peak peak{pool, threads};
  std::shared_ptr<Allocator> allocator = std::make_shared<Allocator>(hostMemory());
  std::shared_ptr<Allocator> temporaries =
      std::make_shared<Allocator>(hostMemory(), /*isForTemporaries=*/true);
};

} // namespace

std::shared_ptr<Device> openCpu(int threads) {
  return std::make_shared<CpuDevice>(threads > 0 ? threads : usableCores());
}

} // namespace tw::runtime
