#include "python/native/Result.h"

#include "python/native/Gil.h"
#include "runtime/core/SmallFloats.h"

namespace tw::python {

using runtime::Buffer;
using runtime::Element;
using runtime::Tensor;

namespace {

Tensor unpacked(const Tensor &tensor) {
  if (format::storageBits(tensor.element()) >= 8 || format::isFloat(tensor.element()))
    return tensor;
  runtime::Type type = tensor.type();
  type.element = Element::I8;
  Tensor bytes(type);
  std::byte *to = bytes.mutableBytes().data();
  for (int64_t index = 0; index < tensor.count(); ++index)
    to[index] = std::byte(tensor.integer(index));
  return bytes;
}

} // namespace

void SharedDevice::retire(Buffer buffer) {
  std::lock_guard lock(mutex);
  retired.push_back(std::move(buffer));
}

void SharedDevice::reclaim() {
  std::vector<Buffer> waiting;
  {
    std::lock_guard lock(mutex);
    waiting.swap(retired);
  }
  if (!waiting.empty())
    device->synchronizeAll();
}

Result::Result(const Tensor &tensor) {
  Tensor whole = unpacked(tensor);
  type = whole.type();
  buffer = {whole.storage(), reinterpret_cast<uintptr_t>(whole.bytes().data()),
            whole.bytes().size()};
}

Result::Result(runtime::Type type, Buffer buffer, Producer producer)
    : type(std::move(type)), buffer(std::move(buffer)), producer(std::move(producer)) {}

Result::~Result() {
  if (producer.gpu && isSharedWithOthers)
    producer.gpu->retire(std::move(buffer));
}

bool Result::isOrdinary() const {
  return !producer.gpu && type.element != Element::BF16 && !runtime::isSmallFloat(type.element);
}

std::pair<int, int> Result::device() const {
  return dlpackDevice(producer.gpu ? producer.gpu->device->gpuIdentity() : std::nullopt);
}

std::optional<void *> Result::stream() const {
  if (!producer.gpu)
    return {};
  return producer.stream.value_or(producer.gpu->device->gpuIdentity()->stream);
}

void Result::shareWith(std::optional<void *> consumer, bool waits) {
  if (!producer.gpu || consumer == stream())
    return;
  isSharedWithOthers = true;
  if (producer.fence && consumer)
    producer.fence->holdUp(*consumer);
  else if (producer.fence && waits)
    withoutGil([&] { producer.fence->wait(); });
}

Result Result::download() const {
  if (producer.gpu) {
    runtime::Device &gpu = *producer.gpu->device;
    // Others may have queued writes to it, and a captured graph may be replayed on any stream.
    if (isSharedWithOthers || !producer.fence)
      gpu.synchronizeAll();
    return Result(gpu.queueOn(producer.stream, {})->download(buffer, type));
  }
  Tensor copy(type, {buffer.owner, reinterpret_cast<void *>(buffer.address)});
  copy.mutableBytes();
  return Result(copy);
}

Result Result::widened() const {
  Tensor narrow(type, {buffer.owner, reinterpret_cast<void *>(buffer.address)});
  Tensor wide(format::tensorType(Element::F32, type.dims));
  std::vector<float> numbers(size_t{1} << format::bitWidth(type.element));
  for (size_t bits = 0; bits < numbers.size(); ++bits)
    numbers[bits] = static_cast<float>(runtime::floatFromBits(type.element, bits));
  auto *to = reinterpret_cast<float *>(wide.mutableBytes().data());
  for (int64_t index = 0; index < narrow.count(); ++index)
    to[index] = numbers[narrow.bits(index)];
  return Result(wide);
}

template <typename Framework>
nb::object Result::as(nb::dlpack::dtype element, nb::handle owner) const {
  std::vector<size_t> shape(type.dims.begin(), type.dims.end());
  if (element.lanes > 1) {
    if (shape.empty() || shape.back() % element.lanes != 0)
      throw nb::buffer_error("DLPack takes float4 in pairs, so the last size must be even");
    shape.back() /= element.lanes;
  }
  auto [kind, ordinal] = device();
  return nb::ndarray<Framework>(reinterpret_cast<void *>(buffer.address), shape.size(),
                                shape.data(), owner, nullptr, element, kind, ordinal)
      .cast(nb::rv_policy::reference);
}

nb::object Result::asNumpy(nb::handle owner) const {
  return as<nb::numpy>(type.element == Element::BF16 ? nb::dtype<uint16_t>() : dlpackType(type),
                       owner);
}

nb::object Result::asDlpack(nb::handle owner) const {
  return as<nb::array_api>(dlpackType(type), owner);
}

} // namespace tw::python
