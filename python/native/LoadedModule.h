// A module on a device, called with Python's values.
#pragma once

#include "python/native/Result.h"
#include "runtime/core/Replayer.h"

#include <deque>

namespace tw::python {

/// Pairs of a scope and a path.
using ParameterFiles = std::vector<std::pair<std::string, std::string>>;

class LoadedModule {
public:
  /// `findParameter(scope, key)` gives an Operand's value, or None to leave it to the files.
  LoadedModule(format::ModuleT module, std::shared_ptr<SharedDevice> device,
               const ParameterFiles &files, const nb::callable &findParameter);

  /// Calls the function at that position and waits for it. The results are on the GPU if an
  /// argument is.
  std::vector<Result> call(size_t position, const nb::list &arguments);

private:
  std::vector<Result> run(size_t position, std::span<const Operand> arguments);
  Result takeResult(const format::PortT &port, runtime::Value value, bool staysOnGpu);

  std::shared_ptr<SharedDevice> shared;
  std::optional<runtime::Program> program;
  struct Callee {
    Callee(runtime::Program &program, const format::FunctionT &function);
    runtime::Replayer replayer;
    bool setsGlobal;
  };
  std::deque<Callee> callees;
};

} // namespace tw::python
