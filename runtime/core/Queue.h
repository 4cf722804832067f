// Where a call's work goes and its memory comes from: a device's own stream, or its caller's.
#pragma once

#include "runtime/core/Allocator.h"
#include "runtime/core/Tensor.h"

#include <array>

namespace tw::runtime {

/// Workgroups along x, y and z; on the CPU, tasks.
using Grid = std::array<int64_t, 3>;

/// What a launch must at least do.
struct Work {
  /// Operations in matmuls and convolutions, and as many f32 ones as would take the same
  /// instructions.
  double flops = 0, f32Flops = 0;
  double bytes = 0;
};

/// A module's kernels, loaded on a device that must outlive them.
class Executable {
public:
  virtual ~Executable() = default;
  /// Zero where the module does not say.
  virtual Work workOf(uint32_t kernelIndex, std::span<const uint64_t> arguments) { return {}; }
};

/// The end of the latest call on one of a GPU's streams.
class Fence {
public:
  virtual ~Fence() = default;
  virtual void wait() const = 0;
  /// Makes the work that `stream` is given from now on wait, and not the host.
  virtual void holdUp(void *stream) const = 0;
};

/// A caller's allocator. It is asked for positive multiples of format::bufferAlignment. A buffer
/// may be released while queued work still uses it, so only later work on the same stream may get
/// its memory. PyTorch's allocator and `cudaMallocAsync` are of that kind.
using Allocate = std::function<Buffer(uint64_t bytes)>;

/// Work runs in order, and may finish after the member that queued it has returned. Every member
/// throws tw::Error for a device fault or memory that cannot be had.
class Queue {
public:
  virtual ~Queue() = default;

  /// Tells the allocators where one call's needs end and the next one's begin.
  virtual void beginCall() {}
  virtual Buffer allocate(uint64_t bytes) = 0;
  /// Memory that the call itself releases.
  virtual Buffer allocateTemporary(uint64_t bytes, Fit fit) { return allocate(bytes); }

  /// Shares the tensor's memory where the device can use it in place.
  virtual Buffer upload(const Tensor &tensor) = 0;
  /// The same for a tensor that is read for one call, where a copy costs more than a poor
  /// alignment.
  virtual Buffer borrow(const Tensor &tensor) { return upload(tensor); }
  /// The start of `buffer` as a tensor, once all queued work is done. It may share the memory.
  virtual Tensor download(const Buffer &buffer, const Type &type) = 0;
  /// Copies all of `from` to the start of `to`.
  virtual void copy(const Buffer &to, const Buffer &from) = 0;
  /// A new buffer with the same bytes.
  Buffer clone(const Buffer &buffer);

  /// `kernels` are on this queue's device, and every size of the grid is positive.
  virtual void launch(Executable &kernels, uint32_t kernelIndex, const Grid &grid,
                      std::span<const uint64_t> arguments) = 0;
  virtual void synchronize() = 0;

  // The rest matters only to the queues of Device::queueOn, and only on a GPU.

  /// Whether the caller is recording the stream as a graph. Nothing can be waited for then.
  virtual bool isCaptured() const { return false; }
  /// Lets launches be collected, so that a run of them can go to the GPU as one graph. Until they
  /// have, the queue keeps what it allocates from going back to the allocator.
  virtual void holdLaunches() {}
  /// Queues what has been held, and holds no more.
  virtual void releaseLaunches() {}
  /// Orders the work from now on after another stream's.
  virtual void follow(const Fence &fence) {}
  /// Ends a call. Null on the CPU and under capture.
  virtual std::shared_ptr<const Fence> finish() { return nullptr; }
};

/// Asks a caller's allocator for a buffer and its padding.
Buffer allocatePadded(const Allocate &allocate, uint64_t bytes);

} // namespace tw::runtime
