// Work on one of a GPU's streams.
//
// A released buffer is reused without waiting for the kernels that used it. That is safe because an
// allocator serves a single stream, so whoever gets the memory next is ordered after them.
#pragma once

#include "runtime/gpu/GpuKernels.h"

namespace tw::runtime {

class GpuFence : public Fence {
public:
  explicit GpuFence(Driver driver);

  void record(void *stream) const;
  void wait() const override;
  /// The same for destructors, which leave a fault to be found by whoever uses the GPU next.
  void waitQuietly() const;
  void holdUp(void *stream) const override;

private:
  Driver driver;
  Handle event;
};

/// What the runtime keeps for a stream between calls. It is not the stream's owner, and may outlive
/// it, so it waits for its fence and never for the stream.
struct StreamState {
  /// `ownStream` is null unless the stream is the device's.
  StreamState(const Driver &driver, const Handle &ownStream);

  std::shared_ptr<GpuFence> fence;
  /// For calls without an allocator.
  std::shared_ptr<Allocator> allocator, temporaries;
};

class GpuQueue : public Queue {
public:
  /// `allocate` may be empty. A captured queue gives no memory back while it lives.
  GpuQueue(Driver driver, void *stream, std::shared_ptr<const StreamState> state,
           Allocate allocate = {}, bool isCaptured = false);
  GpuQueue(const GpuQueue &) = delete;
  ~GpuQueue() override;

  void beginCall() override;
  Buffer allocate(uint64_t bytes) override;
  Buffer allocateTemporary(uint64_t bytes, Fit fit) override;
  Buffer upload(const Tensor &tensor) override;
  Tensor download(const Buffer &buffer, const Type &type) override;
  void copy(const Buffer &to, const Buffer &from) override;
  void launch(Executable &kernels, uint32_t kernelIndex, const Grid &grid,
              std::span<const uint64_t> arguments) override;
  void synchronize() override;

  bool isCaptured() const override { return isUnderCapture; }
  void holdLaunches() override { isHolding = !isUnderCapture; }
  void releaseLaunches() override;
  void follow(const Fence &fence) override { fence.holdUp(stream); }
  std::shared_ptr<const Fence> finish() override;

private:
  Buffer obtain(std::shared_ptr<Allocator> StreamState::*own, uint64_t bytes, Fit fit);
  /// Queues the launches that are held.
  void flush();
  void refuseCapture(const char *need) const;

  Driver driver;
  void *stream;
  /// Null if there is a caller's allocator and the stream is captured.
  std::shared_ptr<const StreamState> state;
  Allocate callersAllocator;
  bool isUnderCapture;

  bool isHolding = false;
  GpuKernels *heldKernels = nullptr;
  Batch held;
  /// What was allocated while launches were held. Given back before they are queued, it could go to
  /// another thread, whose work would then run first.
  std::vector<std::shared_ptr<const void>> heldMemory;
};

} // namespace tw::runtime
