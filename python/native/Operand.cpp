#include "python/native/Operand.h"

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

constexpr Element wholeElements[] = {
    Element::I1,     Element::I8,         Element::I16,        Element::I32,      Element::I64,
    Element::F16,    Element::BF16,       Element::F32,        Element::F64,      Element::F8E4M3FN,
    Element::F8E5M2, Element::F8E4M3FNUZ, Element::F8E5M2FNUZ, Element::F8E8M0FNU};
constexpr nb::dlpack::dtype float4Pair{uint8_t(dtype_code::Float4_E2M1FN), 4, 2};

dtype_code codeOf(const Type &type) {
  switch (type.element) {
  case Element::I1:
    return dtype_code::Bool;
  case Element::BF16:
    return dtype_code::Bfloat;
  case Element::F8E4M3FN:
    return dtype_code::Float8_E4M3FN;
  case Element::F8E5M2:
    return dtype_code::Float8_E5M2;
  case Element::F8E4M3FNUZ:
    return dtype_code::Float8_E4M3FNUZ;
  case Element::F8E5M2FNUZ:
    return dtype_code::Float8_E5M2FNUZ;
  case Element::F8E8M0FNU:
    return dtype_code::Float8_E8M0FNU;
  default:
    if (format::isFloat(type.element))
      return dtype_code::Float;
    return type.is_unsigned ? dtype_code::UInt : dtype_code::Int;
  }
}

bool isPacked(const Type &type) { return format::storageBits(type.element) < 8; }

[[noreturn]] void refuse(const Name &name, const Type &wanted, const std::string &given) {
  throw UsageError(name() + " must be " + format::typeText(wanted) + ", but is " + given);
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

std::pair<int, int> dlpackDevice(const std::optional<runtime::GpuIdentity> &gpu) {
  if (!gpu)
    return {nb::device::cpu::value, 0};
  return {gpu->isCuda ? nb::device::cuda::value : nb::device::rocm::value, gpu->ordinal};
}

nb::dlpack::dtype dlpackType(const Type &type) {
  if (type.element == Element::F4E2M1FN)
    return float4Pair;
  return {uint8_t(codeOf(type)), uint8_t(std::max(8, format::storageBits(type.element))), 1};
}

std::optional<Element> elementOf(nb::dlpack::dtype given) {
  static const auto known = [] {
    std::array<nb::dlpack::dtype, std::size(wholeElements)> types;
    std::ranges::transform(wholeElements, types.begin(),
                           [](Element element) { return dlpackType(format::scalarType(element)); });
    return types;
  }();
  if (given == float4Pair)
    return Element::I8;
  if (given.code == uint8_t(dtype_code::UInt))
    given.code = uint8_t(dtype_code::Int);
  const auto *found = std::find(known.begin(), known.end(), given);
  if (found == known.end())
    return {};
  return wholeElements[found - known.begin()];
}

bool isGpuMemory(int kind) {
  return kind != nb::device::cpu::value && kind != nb::device::cuda_host::value &&
         kind != nb::device::rocm_host::value;
}

Tensor readNumber(nb::handle value, const Type &wanted, const Name &name) {
  bool isFloat = format::isFloat(wanted.element);
  if (!PyLong_Check(value.ptr()) && !PyFloat_Check(value.ptr()))
    refuse(name, wanted, "a " + std::string(nb::inst_name(value).c_str()));
  if (!wanted.dims.empty() || (!isFloat && PyFloat_Check(value.ptr())))
    refuse(name, wanted, PyFloat_Check(value.ptr()) ? "a Python float" : "a Python int");
  Tensor scalar(wanted);
  int bits = format::bitWidth(wanted.element);
  if (double real = 0; isFloat && nb::try_cast(value, real))
    scalar.setFloat(0, real);
  else if (int64_t whole = 0; !isFloat && nb::try_cast(value, whole) && fitsIn(whole, bits))
    scalar.setBits(0, whole);
  else if (uint64_t large = 0; !isFloat && bits == 64 && nb::try_cast(value, large))
    scalar.setBits(0, large);
  else
    refuse(name, wanted, "out of its range");
  return scalar;
}

runtime::LentTensor Placed::lend() const {
  if (resident.owner)
    return {tensor.element(), tensor.dims(), reinterpret_cast<void *>(resident.address),
            runtime::Memory::Device};
  return {tensor.element(), tensor.dims(), tensor.bytes().data(), runtime::Memory::Host};
}

Operand::Operand(nb::handle value, const Type &wanted, bool isUpdated, Name name)
    : wanted(wanted), name(std::move(name)) {
  if (!isUpdated && (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()))) {
    number = readNumber(value, wanted, this->name);
    return;
  }
  bool isBits = PyTuple_Check(value.ptr());
  readArray(isBits ? nb::object(value[0]) : nb::borrow(value), isUpdated);
  readType(isBits ? format::elementNamed(nb::str(value[1]).c_str()) : std::nullopt);
  if (isUpdated && ((isPacked(wanted) && !holdsPairs) || !isDense()))
    throw UsageError(this->name() + " is written, so it must be dense and row-major, with elements "
                                    "of whole bytes");
}

void Operand::readArray(nb::handle value, bool isUpdated) {
  if (isUpdated) {
    nb::ndarray<> writable;
    if (!nb::try_cast(value, writable, /*convert=*/false) || !writable.is_valid())
      throw UsageError(name() + " is written, but this " + nb::inst_name(value).c_str() +
                       " is read-only, or no array");
    array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(value, array, /*convert=*/false) || !array.is_valid()) {
    refuse("a " + std::string(nb::inst_name(value).c_str()) + " that DLPack cannot share");
  }
}

void Operand::readType(std::optional<Element> named) {
  type.dims.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
  type.is_unsigned = array.dtype().code == uint8_t(dtype_code::UInt) && !named;
  std::optional<Element> element = named ? named : elementOf(array.dtype());
  if (!element)
    refuse("an array of a type that Tilewright lacks");
  type.element = *element;
  holdsPairs = array.dtype() == float4Pair && wanted.element != Element::I8 && array.ndim() > 0;
  Type meant = meantType();
  bool isSmallInteger = isPacked(wanted) && !format::isFloat(wanted.element);
  if (isSmallInteger && meant.element == Element::I8)
    meant.element = wanted.element;
  if (!runtime::fits(meant, wanted))
    refuse(format::typeText(meantType()));
  // ml_dtypes gives each f4E2M1FN a byte.
  if (isPacked(type))
    type.element = Element::I8;
}

Type Operand::meantType() const {
  Type meant = type;
  if (holdsPairs) {
    meant.element = Element::F4E2M1FN;
    meant.dims.back() *= 2;
  }
  return meant;
}

bool Operand::isOnGpu() const { return !number && isGpuMemory(array.device_type()); }

bool Operand::isDense() const {
  if (array.size() == 0)
    return true;
  int64_t expected = 1;
  for (size_t axis = array.ndim(); axis-- != 0; expected *= type.dims[axis])
    if (type.dims[axis] != 1 && array.stride(axis) != expected)
      return false;
  return true;
}

void Operand::prepareFor(const runtime::Device &device, const Gather &findGather) {
  if (!isOnGpu())
    return;
  auto [kind, ordinal] = dlpackDevice(device.gpuIdentity());
  int given = array.device_type() == nb::device::cuda_managed::value ? nb::device::cuda::value
                                                                     : array.device_type();
  if (given != kind || array.device_id() != ordinal)
    throw UsageError(name() + " is in the memory of GPU " + std::to_string(array.device_id()) +
                     ", but the module runs on " + device.description() +
                     (given == kind ? ", which is GPU " + std::to_string(ordinal) : ""));
  if (!isDense())
    gatherer = &findGather(int(array.itemsize()) * 8, array.ndim());
}

Placed Operand::place(runtime::Queue &queue) const {
  if (number)
    return {*number};
  // The Operand keeps the memory alive, since dropping a Python object needs the GIL.
  Buffer lent = runtime::lentMemory(reinterpret_cast<uintptr_t>(array.data()),
                                    array.size() * array.itemsize());
  Tensor tensor(type, {lent.owner, array.data()});
  if (isOnGpu()) {
    Buffer dense = gatherer ? gatherOnGpu(queue) : lent;
    if (holdsPairs || !isPacked(wanted))
      return {Tensor(meantType(), {lent.owner, array.data()}), dense};
    tensor = queue.download(dense, type);
  } else if (!isDense()) {
    tensor = gather(tensor.bytes().data());
  }
  if (holdsPairs)
    return {tensor.withType(meantType())};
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

/// The program gets all the memory from the lowest element to the highest, from an aligned start.
Buffer Operand::gatherOnGpu(runtime::Queue &queue) const {
  auto bytes = int64_t(array.itemsize());
  auto first = reinterpret_cast<intptr_t>(array.data());
  intptr_t lowest = first, highest = first;
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    int64_t reach = (type.dims[axis] - 1) * array.stride(axis) * bytes;
    (reach < 0 ? lowest : highest) += reach;
  }
  lowest -= lowest % int64_t{format::bufferAlignment};
  int64_t count = (highest - lowest) / bytes + 1;

  std::vector<runtime::Value> arguments{{runtime::lentMemory(lowest, count * bytes), {count}},
                                        {{}, {(first - lowest) / bytes}}};
  for (int64_t size : type.dims)
    arguments.push_back({{}, {size}});
  for (size_t axis = 0; axis < array.ndim(); ++axis)
    arguments.push_back({{}, {array.stride(axis)}});
  runtime::Frame frame{.queue = &queue};
  gatherer->invoke(gatherer->function(""), arguments, frame);
  return frame.results.front().buffer;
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

void Operand::refuse(const std::string &given) const { python::refuse(name, wanted, given); }

} // namespace tw::python
