// Results as memory that Python owns.
#pragma once

#include "python/native/Operand.h"

namespace tw::python {

/// A device, as all the modules that run on it share it.
class SharedDevice {
public:
  explicit SharedDevice(std::shared_ptr<runtime::Device> device) : device(std::move(device)) {}

  /// Takes GPU memory that Python has dropped. Another library's stream may still be reading it.
  void retire(runtime::Buffer buffer);
  /// Waits for those streams, if there is such memory, and lets it be allocated again.
  void reclaim();

  const std::shared_ptr<runtime::Device> device;

private:
  std::mutex mutex;
  std::vector<runtime::Buffer> retired;
};

/// Values in memory that nothing else refers to. On a GPU, their work may still be queued.
class Result {
public:
  struct Producer {
    /// Null for host memory.
    std::shared_ptr<SharedDevice> gpu;
    /// Without one, the device's own.
    std::optional<void *> stream;
    /// Null if the stream was captured.
    std::shared_ptr<const runtime::Fence> fence;
  };

  /// Copies the tensor if it holds packed integers.
  explicit Result(const runtime::Tensor &tensor);
  Result(runtime::Type type, runtime::Buffer buffer, Producer producer);
  Result(Result &&) = default;
  ~Result();

  /// Whether NumPy can hold it.
  bool isOrdinary() const;
  std::pair<int, int> device() const;
  /// The stream whose work may use it at any time; nothing for host memory.
  std::optional<void *> stream() const;
  /// Lets the work that `consumer` is given from now on use it. For a stream that is not known, the
  /// host `waits`, or else that is left to the consumer.
  void shareWith(std::optional<void *> consumer, bool waits);
  /// A copy in host memory. Needs no GIL.
  Result download() const;
  /// Small floats in host memory, as f32.
  Result widened() const;

  /// The memory, which `owner` must keep alive. NumPy is given the bits of bf16 values.
  nb::object asNumpy(nb::handle owner) const;
  nb::object asDlpack(nb::handle owner) const;

  runtime::Type type;

private:
  template <typename Framework>
  nb::object as(nb::dlpack::dtype element, nb::handle owner) const;

  runtime::Buffer buffer;
  Producer producer;
  bool isSharedWithOthers = false;
};

} // namespace tw::python
