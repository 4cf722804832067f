// Python's arrays and numbers as the runtime's tensors.
#pragma once

#include "runtime/core/Device.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace tw::python {

namespace nb = nanobind;

/// DLPack's type and number of the GPU, or of the host if there is none.
std::pair<int, int> dlpackDevice(const std::optional<runtime::GpuQueue> &gpu);
/// Elements smaller than a byte cross the border as bytes.
nb::dlpack::dtype dlpackType(const runtime::Type &type);

/// An operand's value for a device: `tensor`, or if `resident` has an owner, that with its type.
struct Placed {
  runtime::Tensor tensor;
  runtime::Buffer resident;
};

/// An argument or a parameter. It is made and destroyed under the GIL, and in between keeps the
/// caller's memory alive.
class Operand {
public:
  /// `value` is an int, a float, a DLPack tensor or capsule, or a tuple that holds an array of the
  /// bits of bf16 values. `name` is called for messages alone.
  Operand(nb::handle value, const runtime::Type &wanted, std::function<std::string()> name);

  bool isOnGpu() const;
  /// Copies only what is not dense, or has to be packed. Needs no GIL.
  Placed place(runtime::Device &device) const;

private:
  runtime::Tensor readNumber(nb::handle value) const;
  void readType(bool isBf16);
  runtime::Tensor gather(const std::byte *first) const;
  runtime::Tensor gatherFrom(runtime::Device &device) const;
  runtime::Tensor pack(const runtime::Tensor &bytes) const;
  bool isDense() const;
  [[noreturn]] void refuse(const std::string &given) const;

  const runtime::Type &wanted;
  std::function<std::string()> name;
  std::optional<runtime::Tensor> number;
  nb::ndarray<nb::ro> array;
  runtime::Type type;
};

} // namespace tw::python
