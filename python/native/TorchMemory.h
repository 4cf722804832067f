// PyTorch's allocator, through the C functions that PyTorch keeps stable for AOTInductor's
// libraries. They are found when the program runs, so the package is built without PyTorch.
#pragma once

#include "runtime/core/Queue.h"
#include "runtime/core/SharedLibrary.h"

#include <stdexcept>

namespace tw::python {

/// Python sees it as torch.OutOfMemoryError, which programs catch to try a smaller batch.
struct TorchOutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// No member needs the GIL.
class TorchMemory {
public:
  /// `library` is the file of `torch._C`. Without a `gpu`, the memory is the host's.
  TorchMemory(const std::string &library, std::optional<int> gpu);

  /// On a GPU the memory belongs to the thread's current stream.
  runtime::Buffer allocate(uint64_t bytes) const;
  runtime::Allocate allocator() const {
    return [this](uint64_t bytes) { return allocate(bytes); };
  }

  /// PyTorch's number for a dtype such as `float32`.
  int32_t dtypeNamed(const std::string &name) const;
  /// A new `AtenTensorHandle` for a tensor whose storage is `buffer`, which `allocate` gave. It is
  /// no view, and PyTorch treats it as any tensor that it made itself.
  void *tensorIn(const runtime::Buffer &buffer, int32_t dtype, std::span<const int64_t> sizes,
                 std::span<const int64_t> strides) const;

  const std::optional<int> gpu;

private:
  int32_t constant(const std::string &name) const;

  runtime::SharedLibrary library;
  int32_t deviceType, byteType;
  // Each returns 0 for success.
  int32_t (*emptyStrided)(int64_t rank, const int64_t *sizes, const int64_t *strides, int32_t dtype,
                          int32_t deviceType, int32_t deviceIndex, void **tensor) = nullptr;
  int32_t (*allocateFromPool)(void *pool, int64_t offset, int32_t dtype, int64_t rank,
                              const int64_t *sizes, const int64_t *strides,
                              void **tensor) = nullptr;
  int32_t (*getData)(void *tensor, void **data) = nullptr;
  int32_t (*deleteTensor)(void *tensor) = nullptr;
};

} // namespace tw::python
