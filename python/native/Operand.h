// Python's arrays and numbers as the runtime's tensors.
#pragma once

#include "runtime/core/Caller.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace tw::python {

namespace nb = nanobind;

/// DLPack's type and number of the GPU, or of the host if there is none.
std::pair<int, int> dlpackDevice(const std::optional<runtime::GpuIdentity> &gpu);
/// Integers smaller than a byte cross the border as bytes, and f4E2M1FN in pairs, as in PyTorch.
nb::dlpack::dtype dlpackType(const runtime::Type &type);

/// Signedness is dropped, and a pair of f4E2M1FN is a byte.
std::optional<runtime::Element> elementOf(nb::dlpack::dtype type);
bool isGpuMemory(int dlpackDeviceType);

/// Called for messages alone.
using Name = std::function<std::string()>;

/// A Python int or float as a scalar of that type.
runtime::Tensor readNumber(nb::handle value, const runtime::Type &wanted, const Name &name);

/// Gives the program that makes a GPU's strided tensor dense, for elements of that many bits:
/// `(memory: tensor<?>, offset, sizes..., strides...) -> tensor<?x...>`, all counted in elements.
using Gather = std::function<runtime::Program &(int bits, size_t rank)>;

/// An operand's value for a device: `tensor`, or if `resident` has an owner, that with its type.
struct Placed {
  runtime::Tensor tensor;
  runtime::Buffer resident;

  runtime::LentTensor lend() const;
};

/// An argument or a parameter. It is made and destroyed under the GIL, and in between keeps the
/// caller's memory alive.
class Operand {
public:
  /// `value` is an int, a float, a DLPack tensor or capsule, or a tuple of an array of floats'
  /// bits and their type's name. One that `isUpdated` must be writable and dense.
  Operand(nb::handle value, const runtime::Type &wanted, bool isUpdated, Name name);

  bool isOnGpu() const;
  /// Refuses another GPU's tensor, and finds what `place` needs.
  void prepareFor(const runtime::Device &device, const Gather &findGather);
  /// Copies only what is not dense, or has to be packed. Needs no GIL.
  Placed place(runtime::Queue &queue) const;

private:
  void readArray(nb::handle value, bool isUpdated);
  void readType(std::optional<runtime::Element> named);
  runtime::Tensor gather(const std::byte *first) const;
  runtime::Buffer gatherOnGpu(runtime::Queue &queue) const;
  runtime::Tensor pack(const runtime::Tensor &bytes) const;
  runtime::Type meantType() const;
  bool isDense() const;
  [[noreturn]] void refuse(const std::string &given) const;

  const runtime::Type &wanted;
  Name name;
  std::optional<runtime::Tensor> number;
  nb::ndarray<nb::ro> array;
  /// That of `array`'s own elements.
  runtime::Type type;
  /// Whether each of those is two of the wanted f4E2M1FN.
  bool holdsPairs = false;
  runtime::Program *gatherer = nullptr;
};

} // namespace tw::python
