// A module on a device, called with Python's values.
#pragma once

#include "python/native/Result.h"
#include "python/native/TorchMemory.h"

namespace tw::python {

/// Pairs of a scope and a path.
using ParameterFiles = std::vector<std::pair<std::string, std::string>>;

/// Where a call with GPU tensors runs.
struct CallSite {
  /// Without one, the device's own.
  std::optional<void *> stream;
  /// Null for the runtime's own allocator.
  const TorchMemory *memory;
  /// Whether all that is done with the arguments afterwards will be ordered after the stream.
  bool mayReturnEarly;
};

class LoadedModule {
public:
  /// `findParameter(scope, key)` gives an Operand's value, or None to leave it to the files.
  /// `findGather(bits, rank)` gives the module for a Gather, and keeps it alive.
  LoadedModule(format::ModuleT module, std::shared_ptr<SharedDevice> device,
               const ParameterFiles &files, const nb::callable &findParameter,
               nb::callable findGather);

  runtime::Program &program() { return *loaded; }
  runtime::Caller &caller() { return *calls; }
  /// Throws tw::UsageError unless the module runs on that GPU.
  void requireGpu(int ordinal) const;

  /// Calls the function at that position. The results are on the GPU if an argument is, and
  /// otherwise it waits for them.
  std::vector<Result> call(size_t position, const nb::list &arguments, const CallSite &site);

private:
  Operand operandOf(nb::handle value, const runtime::Type &wanted, bool isUpdated, Name name) const;
  std::vector<Result> run(runtime::Call &call, std::span<const Operand> arguments,
                          const CallSite &site);

  std::shared_ptr<SharedDevice> shared;
  nb::callable findGather;
  std::optional<runtime::Program> loaded;
  std::optional<runtime::Caller> calls;
};

/// `input 1 of @main`
std::string argumentName(const format::FunctionT &function, size_t index);

} // namespace tw::python
