#include "python/native/Operand.h"

#include "runtime/core/Program.h"
#include "support/Error.h"
#include "support/Text.h"

#include <cstring>

namespace tw::python {

using nb::dlpack::dtype_code;
using runtime::Buffer;
using runtime::Element;
using runtime::Tensor;
using runtime::Type;

namespace {

constexpr Element wholeElements[] = {Element::I1,   Element::I8,  Element::I16,
                                     Element::I32,  Element::I64, Element::F16,
                                     Element::BF16, Element::F32, Element::F64};

bool isPacked(const Type &type) { return format::storageBits(type.element) < 8; }

/// The Operand keeps the memory alive, since dropping a Python object needs the GIL.
std::shared_ptr<const void> unowned(const void *data) {
  static const char nothing = 0;
  return {data ? data : &nothing, [](const void *) {}};
}

/// Whether it is in the signed or in the unsigned range of that many bits.
bool fitsIn(int64_t value, int bits) {
  return runtime::signExtend(value, bits) == value ||
         runtime::zeroExtend(value, bits) == uint64_t(value);
}

template <size_t Bytes>
void copyRow(std::byte *to, const std::byte *from, int64_t count, int64_t stride) {
  if (stride == 1) {
    std::memcpy(to, from, count * Bytes);
    return;
  }
  for (int64_t index = 0; index < count; ++index)
    std::memcpy(to + index * Bytes, from + index * stride * int64_t(Bytes), Bytes);
}

} // namespace

std::pair<int, int> dlpackDevice(const std::optional<runtime::GpuQueue> &gpu) {
  if (!gpu)
    return {nb::device::cpu::value, 0};
  return {gpu->isCuda ? nb::device::cuda::value : nb::device::rocm::value, gpu->ordinal};
}

nb::dlpack::dtype dlpackType(const Type &type) {
  dtype_code code = type.element == Element::I1     ? dtype_code::Bool
                    : type.element == Element::BF16 ? dtype_code::Bfloat
                    : format::isFloat(type.element) ? dtype_code::Float
                    : type.is_unsigned              ? dtype_code::UInt
                                                    : dtype_code::Int;
  return {uint8_t(code), uint8_t(std::max(8, format::storageBits(type.element))), 1};
}

Operand::Operand(nb::handle value, const Type &wanted, std::function<std::string()> name)
    : wanted(wanted), name(std::move(name)) {
  if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr())) {
    number = readNumber(value);
    return;
  }
  bool isBf16 = PyTuple_Check(value.ptr());
  if (!nb::try_cast(isBf16 ? nb::object(value[0]) : nb::borrow(value), array, /*convert=*/false) ||
      !array.is_valid())
    refuse("a " + std::string(nb::inst_name(value).c_str()) + " that DLPack cannot share");
  readType(isBf16);
}

Tensor Operand::readNumber(nb::handle value) const {
  bool isFloat = format::isFloat(wanted.element);
  if (!wanted.dims.empty() || (!isFloat && PyFloat_Check(value.ptr())))
    refuse(PyFloat_Check(value.ptr()) ? "a Python float" : "a Python int");
  Tensor scalar(wanted);
  int bits = format::bitWidth(wanted.element);
  if (double real = 0; isFloat && nb::try_cast(value, real))
    scalar.setFloat(0, real);
  else if (int64_t whole = 0; !isFloat && nb::try_cast(value, whole) && fitsIn(whole, bits))
    scalar.setBits(0, whole);
  else if (uint64_t large = 0; !isFloat && bits == 64 && nb::try_cast(value, large))
    scalar.setBits(0, large);
  else
    refuse("out of its range");
  return scalar;
}

void Operand::readType(bool isBf16) {
  type.dims.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
  type.is_unsigned = array.dtype().code == uint8_t(dtype_code::UInt) && !isBf16;
  const Element *found = std::ranges::find_if(wholeElements, [&](Element element) {
    type.element = element;
    return isBf16 ? element == Element::BF16 : dlpackType(type) == array.dtype();
  });
  if (found == std::end(wholeElements))
    refuse("an array of a type that Tilewright lacks");
  Type meant = type;
  if (isPacked(wanted) && type.element == Element::I8)
    meant.element = wanted.element;
  if (!runtime::fits(meant, wanted))
    refuse(format::typeText(type));
}

bool Operand::isOnGpu() const {
  int kind = array.device_type();
  return !number && kind != nb::device::cpu::value && kind != nb::device::cuda_host::value &&
         kind != nb::device::rocm_host::value;
}

bool Operand::isDense() const {
  int64_t expected = 1;
  for (size_t axis = array.ndim(); axis-- != 0; expected *= type.dims[axis])
    if (type.dims[axis] != 1 && array.stride(axis) != expected)
      return false;
  return true;
}

Placed Operand::place(runtime::Device &device) const {
  if (number)
    return {*number};
  auto [kind, ordinal] = dlpackDevice(device.gpuQueue());
  int given = array.device_type() == nb::device::cuda_managed::value ? nb::device::cuda::value
                                                                     : array.device_type();
  if (isOnGpu() && (given != kind || array.device_id() != ordinal))
    throw UsageError(name() + " is in the memory of GPU " + std::to_string(array.device_id()) +
                     ", but the module runs on " + device.description() +
                     (given == kind ? ", which is GPU " + std::to_string(ordinal) : ""));

  Tensor tensor(type, unowned(array.data()));
  bool inPlace = isDense() || tensor.count() == 0;
  if (isOnGpu() && inPlace && !isPacked(wanted) && !format::livesInRegister(wanted)) {
    Buffer lent{tensor.storage(), reinterpret_cast<uintptr_t>(array.data()), tensor.bytes().size()};
    bool isReadable = lent.bytes != 0 && lent.address % format::bufferAlignment == 0;
    return {tensor, isReadable ? lent : device.clone(lent)};
  }
  if (isOnGpu() && tensor.count() != 0)
    tensor = gatherFrom(device);
  else if (!inPlace)
    tensor = gather(tensor.bytes().data());
  return {isPacked(wanted) ? pack(tensor) : tensor};
}

Tensor Operand::gather(const std::byte *first) const {
  Tensor dense(type);
  std::byte *to = dense.mutableBytes().data();
  auto bytes = int64_t(array.itemsize());
  auto copy = bytes == 1   ? copyRow<1>
              : bytes == 2 ? copyRow<2>
              : bytes == 4 ? copyRow<4>
                           : copyRow<8>;
  size_t outer = std::max<size_t>(array.ndim(), 1) - 1;
  int64_t length = array.ndim() ? type.dims[outer] : 1,
          step = array.ndim() ? array.stride(outer) : 1;
  std::vector<int64_t> position(outer);
  for (int64_t done = 0, offset = 0; done < dense.count(); done += length) {
    copy(to + done * bytes, first + offset * bytes, length, step);
    for (size_t axis = outer; axis-- != 0;) {
      offset += array.stride(axis);
      if (++position[axis] < type.dims[axis])
        break;
      offset -= array.stride(axis) * std::exchange(position[axis], 0);
    }
  }
  return dense;
}

/// Brings everything from the lowest element to the highest to the host.
Tensor Operand::gatherFrom(runtime::Device &device) const {
  auto bytes = int64_t(array.itemsize());
  int64_t before = 0, span = bytes;
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    int64_t reach = (type.dims[axis] - 1) * array.stride(axis) * bytes;
    before -= std::min<int64_t>(reach, 0);
    span += std::abs(reach);
  }
  Buffer all{nullptr, reinterpret_cast<uintptr_t>(array.data()) - before, uint64_t(span)};
  return gather(device.download(all, format::tensorType(Element::I8, {span})).bytes().data() +
                before);
}

Tensor Operand::pack(const Tensor &bytes) const {
  Tensor packed(format::tensorType(wanted.element, type.dims));
  for (int64_t index = 0; index < bytes.count(); ++index) {
    int64_t value = bytes.integer(index);
    if (!fitsIn(value, format::bitWidth(wanted.element)))
      refuse("an array that holds " + std::to_string(value));
    packed.setBits(index, value);
  }
  return packed;
}

void Operand::refuse(const std::string &given) const {
  throw UsageError(name() + " must be " + format::typeText(wanted) + ", but is " + given);
}

} // namespace tw::python
