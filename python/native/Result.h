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

/// Finished values in memory that nothing else refers to.
class Result {
public:
  /// Copies the tensor if its elements are packed.
  explicit Result(const runtime::Tensor &tensor);
  Result(runtime::Type type, runtime::Buffer buffer, std::shared_ptr<SharedDevice> gpu);
  Result(Result &&) = default;
  ~Result();

  /// Whether NumPy can hold it.
  bool isOrdinary() const { return !gpu && type.element != runtime::Element::BF16; }
  std::pair<int, int> device() const;
  /// A copy in host memory. Needs no GIL.
  Result download() const;

  /// The memory, which `owner` must keep alive. NumPy is given the bits of bf16 values.
  nb::object asNumpy(nb::handle owner) const;
  nb::object asDlpack(nb::handle owner) const;

  runtime::Type type;

private:
  template <typename Framework>
  nb::object as(nb::dlpack::dtype element, nb::handle owner) const;

  runtime::Buffer buffer;
  /// Null for host memory.
  std::shared_ptr<SharedDevice> gpu;
};

} // namespace tw::python
