#include "python/native/TorchMemory.h"

#include "support/Error.h"
#include "support/Text.h"

namespace tw::python {

using runtime::Buffer;

/// PyTorch calls AMD's GPUs `cuda` too.
TorchMemory::TorchMemory(const std::string &path, std::optional<int> gpu)
    : gpu(gpu), library(runtime::SharedLibrary::openDriver(path)),
      deviceType(constant(gpu ? "device_type_cuda" : "device_type_cpu")),
      byteType(dtypeNamed("uint8")) {
  library.require("aoti_torch_empty_strided", emptyStrided);
  library.require("aoti_torch__alloc_from_pool", allocateFromPool);
  library.require("aoti_torch_get_data_ptr", getData);
  library.require("aoti_torch_delete_tensor_object", deleteTensor);
}

Buffer TorchMemory::allocate(uint64_t bytes) const {
  int64_t size = bytes, stride = 1;
  void *tensor = nullptr, *data = nullptr;
  if (emptyStrided(1, &size, &stride, byteType, deviceType, gpu.value_or(0), &tensor) != 0) {
    std::string cause = "out of memory: PyTorch cannot allocate " + bytesText(bytes);
    if (gpu)
      throw TorchOutOfMemory(cause + " on GPU " + std::to_string(*gpu));
    throw Error("", cause);
  }
  std::shared_ptr<void> owner(tensor, deleteTensor);
  if (getData(tensor, &data) != 0 || !data)
    throw Error("", "PyTorch made a tensor without memory; is a mode such as FakeTensorMode on?");
  return {std::move(owner), reinterpret_cast<uintptr_t>(data), bytes, /*writable=*/true};
}

int32_t TorchMemory::dtypeNamed(const std::string &name) const { return constant("dtype_" + name); }

void *TorchMemory::tensorIn(const Buffer &buffer, int32_t dtype, std::span<const int64_t> sizes,
                            std::span<const int64_t> strides) const {
  void *tensor = nullptr;
  if (allocateFromPool(const_cast<void *>(buffer.owner.get()), /*offset=*/0, dtype,
                       std::ssize(sizes), sizes.data(), strides.data(), &tensor) != 0)
    throw InternalError("PyTorch refused a result's sizes or strides");
  return tensor;
}

int32_t TorchMemory::constant(const std::string &name) const {
  int32_t (*get)() = nullptr;
  library.require("aoti_torch_" + name, get);
  return get();
}

} // namespace tw::python
