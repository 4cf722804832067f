#include "python/native/Result.h"

namespace tw::python {

using runtime::Buffer;
using runtime::Element;
using runtime::Tensor;

namespace {

Tensor unpacked(const Tensor &tensor) {
  if (format::storageBits(tensor.element()) >= 8)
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

Result::Result(runtime::Type type, Buffer buffer, std::shared_ptr<SharedDevice> gpu)
    : type(std::move(type)), buffer(std::move(buffer)), gpu(std::move(gpu)) {}

Result::~Result() {
  if (gpu)
    gpu->retire(std::move(buffer));
}

std::pair<int, int> Result::device() const {
  return dlpackDevice(gpu ? gpu->device->gpuQueue() : std::nullopt);
}

Result Result::download() const {
  if (gpu) {
    // Whoever took the memory may have queued writes to it.
    gpu->device->synchronizeAll();
    return Result(gpu->device->download(buffer, type));
  }
  Tensor copy(type, {buffer.owner, reinterpret_cast<void *>(buffer.address)});
  copy.mutableBytes();
  return Result(copy);
}

template <typename Framework>
nb::object Result::as(nb::dlpack::dtype element, nb::handle owner) const {
  std::vector<size_t> shape(type.dims.begin(), type.dims.end());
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
