#include "runtime/gpu/GpuQueue.h"

#include "support/Error.h"
#include "support/Text.h"

#include <utility>

namespace tw::runtime {
namespace {

/// Both APIs use this number.
constexpr int outOfMemory = 2;
/// A loop's launches start to run before it has ended.
constexpr size_t mostHeldLaunches = 4096;

MemorySource memoryOf(const Driver &driver, const std::shared_ptr<GpuFence> &fence,
                      const Handle &ownStream) {
  auto obtain = [driver](uint64_t bytes) {
    uint64_t address = 0;
    int status = CurrentGpu(*driver)->allocate(&address, bytes);
    if (status == outOfMemory)
      throw Error("", "out of memory: cannot allocate " + bytesText(bytes) + " on " +
                          driver->description());
    driver->check(status, "cannot allocate " + bytesText(bytes));
    return address;
  };
  // A block that this very call released is behind no fence yet, but freeing waits for the GPU.
  auto giveBack = [driver, fence, ownStream](uint64_t address, uint64_t) {
    CurrentGpu gpu(*driver);
    if (ownStream)
      gpu->synchronizeStream(ownStream.get());
    else
      fence->waitQuietly();
    gpu->free(address);
  };
  return {obtain, giveBack, /*exactSizes=*/true};
}

} // namespace

GpuFence::GpuFence(Driver gpu)
    : driver(std::move(gpu)), event(createEvent(driver, /*isTimed=*/false)) {}

void GpuFence::record(void *stream) const {
  driver->check(CurrentGpu(*driver)->recordEvent(event.get(), stream), "a kernel failed");
}

void GpuFence::wait() const {
  driver->check(CurrentGpu(*driver)->synchronizeEvent(event.get()), "a kernel failed");
}

void GpuFence::waitQuietly() const { CurrentGpu(*driver)->synchronizeEvent(event.get()); }

void GpuFence::holdUp(void *stream) const {
  // A graph cannot wait for work from before its capture.
  if (driver->isCaptured(stream))
    return waitQuietly();
  driver->check(CurrentGpu(*driver)->waitForEvent(stream, event.get(), 0),
                "cannot order one stream after another");
}

StreamState::StreamState(const Driver &driver, const Handle &ownStream)
    : fence(std::make_shared<GpuFence>(driver)),
      allocator(std::make_shared<Allocator>(memoryOf(driver, fence, ownStream))),
      temporaries(std::make_shared<Allocator>(memoryOf(driver, fence, ownStream),
                                              /*isForTemporaries=*/true)) {}

GpuQueue::GpuQueue(Driver driver, void *stream, std::shared_ptr<const StreamState> given,
                   Allocate allocate, bool isCaptured)
    : driver(std::move(driver)), stream(stream), state(std::move(given)),
      callersAllocator(std::move(allocate)), isUnderCapture(isCaptured) {
  if (isUnderCapture && state) {
    state->allocator->pin();
    state->temporaries->pin();
  }
}

GpuQueue::~GpuQueue() {
  if (isUnderCapture && state) {
    state->allocator->unpin();
    state->temporaries->unpin();
  }
}

void GpuQueue::beginCall() {
  if (callersAllocator)
    return;
  state->allocator->beginCall();
  state->temporaries->beginCall();
}

Buffer GpuQueue::allocate(uint64_t bytes) {
  return obtain(&StreamState::allocator, bytes, Fit::Close);
}

Buffer GpuQueue::allocateTemporary(uint64_t bytes, Fit fit) {
  return obtain(&StreamState::temporaries, bytes, fit);
}

Buffer GpuQueue::obtain(std::shared_ptr<Allocator> StreamState::*own, uint64_t bytes, Fit fit) {
  Buffer buffer = callersAllocator ? allocatePadded(callersAllocator, bytes)
                                   : (*state.*own)->allocate(bytes, fit);
  if (!isHolding)
    return buffer;
  heldMemory.push_back(buffer.owner);
  return buffer.countedApart();
}

Buffer GpuQueue::upload(const Tensor &tensor) {
  refuseCapture("copy a value from the host");
  Buffer buffer = allocate(tensor.bytes().size());
  if (buffer.bytes != 0)
    driver->check(CurrentGpu(*driver)->copyToDevice(buffer.address, tensor.bytes().data(),
                                                    buffer.bytes, stream),
                  "cannot copy to the GPU");
  synchronize();
  return buffer;
}

Tensor GpuQueue::download(const Buffer &buffer, const Type &type) {
  refuseCapture("bring a value to the host");
  Tensor tensor(type);
  // Waiting first tells a kernel's fault from the copy's.
  synchronize();
  if (std::span<std::byte> bytes = tensor.mutableBytes(); !bytes.empty())
    driver->check(
        CurrentGpu(*driver)->copyToHost(bytes.data(), buffer.address, bytes.size(), stream),
        "cannot copy from the GPU");
  synchronize();
  return tensor;
}

void GpuQueue::copy(const Buffer &to, const Buffer &from) {
  if (from.bytes == 0)
    return;
  flush();
  driver->check(CurrentGpu(*driver)->copyOnDevice(to.address, from.address, from.bytes, stream),
                "cannot copy on the GPU");
}

void GpuQueue::launch(Executable &executable, uint32_t kernelIndex, const Grid &grid,
                      std::span<const uint64_t> arguments) {
  auto &kernels = static_cast<GpuKernels &>(executable);
  Launch launch{kernelIndex, kernels.gridFor(kernelIndex, grid), arguments};
  if (!isHolding)
    return kernels.launch(stream, launch);
  heldKernels = &kernels;
  held.add(launch);
  if (held.size() == mostHeldLaunches)
    flush();
}

void GpuQueue::synchronize() {
  refuseCapture("wait for the GPU");
  flush();
  driver->check(CurrentGpu(*driver)->synchronizeStream(stream), "a kernel failed");
}

void GpuQueue::flush() {
  if (!heldKernels)
    return;
  std::exchange(heldKernels, nullptr)
      ->replays.submit(std::exchange(held, {}), stream, state->fence);
  std::erase_if(heldMemory, [](const auto &owner) { return owner.use_count() == 1; });
}

void GpuQueue::releaseLaunches() {
  if (!isHolding)
    return;
  isHolding = false;
  flush();
  heldMemory.clear();
}

std::shared_ptr<const Fence> GpuQueue::finish() {
  if (isUnderCapture)
    return nullptr;
  releaseLaunches();
  state->fence->record(stream);
  return state->fence;
}

void GpuQueue::refuseCapture(const char *need) const {
  if (isUnderCapture)
    throw Error("", std::string("the call has to ") + need +
                        ", which cannot be done while its stream is captured in a graph");
}

} // namespace tw::runtime
