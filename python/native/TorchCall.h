// A module's one function, called with PyTorch's tensors and giving PyTorch's tensors.
//
// This is all that runs between PyTorch's wrappers and the runtime, for graphs with hundreds of
// weights, so it runs no Python code for a tensor that can be used where it lies. It reads tensors
// through DLPack's C exchange API, which makes no object for them.
#pragma once

#include "python/native/LoadedModule.h"

namespace tw::python {

class TorchCall {
public:
  /// A tensor's dimensions, from the slowest in memory to the fastest. Empty if it is row-major.
  using Order = std::vector<size_t>;
  /// For each of the function's arguments, its position among the values of a call.
  using Input = std::pair<size_t, Order>;
  /// For each result, a dtype such as `float32`, or an empty string for a Python number.
  using Output = std::pair<std::string, Order>;

  /// `hooks` is a `_torch.part.Hooks`. `module` and `memory` must outlive the call.
  TorchCall(LoadedModule &module, const TorchMemory &memory, std::vector<Input> inputs,
            const std::vector<Output> &outputs, nb::handle hooks);

  nb::list operator()(const nb::tuple &values) const;

private:
  class Arguments;

  /// False unless the tensor is dense in that order, on our device, and means what its memory
  /// holds.
  bool read(nb::handle value, std::span<const size_t> order, Arguments &arguments) const;
  void readArguments(const nb::tuple &values, Arguments &arguments) const;
  /// The results as the memory of tensors, and the numbers among them.
  std::vector<runtime::Value> run(const Arguments &arguments, std::optional<void *> stream,
                                  std::vector<runtime::Tensor> &numbers) const;
  nb::object tensorHandle(size_t index, const runtime::Value &value) const;

  LoadedModule &module;
  const format::FunctionT &function;
  const TorchMemory &memory;
  /// False if the tensors are on the host and the module is on a GPU.
  const bool isResident;
  std::vector<Input> inputs;
  /// By result. A number has no dtype.
  std::vector<std::optional<int32_t>> dtypes;
  std::vector<Order> orders;

  nb::object tensorType, trustedType, isNegative, currentStream, makeDense, writeBack, adopt;
  int (*describe)(void *tensor, nb::dlpack::dltensor *description) = nullptr;
};

} // namespace tw::python
