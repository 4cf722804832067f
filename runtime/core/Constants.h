// A program's constants and parameters, on its device.
#pragma once

#include "runtime/core/Device.h"
#include "runtime/core/Parameters.h"

namespace tw::runtime {

/// For each global, whether any function writes it.
std::vector<bool> findMutableGlobals(const format::ModuleT &module);

/// A parameter that the initializer loads once, and no function does, is read only at that moment
/// and is not kept. So a model whose weights are all packed is never in memory twice. What is
/// kept and never written is shared with the device's other modules.
class Constants {
public:
  /// Moves the module's data to the device. Its arguments must live until `finishLoading`.
  void startLoading(format::ModuleT &module, Device &device, const Parameters &parameters);
  /// What a global holds once the initializer has stored `value` in it. Sharing each weight as it
  /// is made keeps a second module from needing room for them all, even while it loads.
  Buffer keep(uint32_t globalIndex, const Buffer &value, Device &device) const;
  /// Call this after the initializer. It drops what no function loads, and replaces lent memory by
  /// copies, in `globals` too. Nothing refers to the caller's memory or files afterwards.
  void finishLoading(const format::ModuleT &module, Device &device,
                     std::span<Buffer *const> globals);

  Buffer operator[](uint32_t index) const {
    return readLate[index] ? readLate[index]() : buffers[index];
  }

private:
  std::vector<Buffer> buffers, lent;
  std::vector<std::function<Buffer()>> readLate;
  std::vector<bool> isMutable;
};

} // namespace tw::runtime
