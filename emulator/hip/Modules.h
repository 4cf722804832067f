// Loaded code objects, their kernels, and launching them.
#pragma once

#include "emulator/hip/Device.h"

namespace tw::emulator::hip {

class Function {
public:
  Function(const CodeObject &object, const Kernel &kernel) : object(object), kernel(kernel) {}

  /// Decodes on first use.
  const Program &program();

  const CodeObject &object;
  const Kernel &kernel;

private:
  std::once_flag once;
  std::unique_ptr<Program> decoded;
};

/// While it lives, its segments are device memory.
class Module {
public:
  explicit Module(CodeObject loaded);
  ~Module();

  /// These throw Status if there is no such name.
  Function &function(const std::string &name);
  std::span<u8> variable(const std::string &name) const;

  const CodeObject object;
  std::map<std::string, Function> functions;
};

/// Prints why an image does not load, and throws Status.
std::shared_ptr<Module> loadModule(Device &device, const void *image);

/// A kernel by its module handle, or by the host stub of a program built by hipcc. The result keeps
/// its module alive.
std::shared_ptr<Function> findFunction(Device &device, const void *handle);
std::shared_ptr<Function> findRegisteredFunction(Device &device, const void *stub);

/// Checks a launch and copies its arguments, which are either one pointer for each or HIP's `extra`
/// list. `shape.grid` counts work-items.
Work launchWork(Device &device, const std::shared_ptr<Function> &function, LaunchShape shape,
                void **arguments, void **extra);

LaunchShape shapeOf(Dim3 workgroups, Dim3 workgroup, size_t sharedBytes);

} // namespace tw::emulator::hip
