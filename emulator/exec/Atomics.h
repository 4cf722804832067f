// The read-modify-write operations of LDS and of memory.
#pragma once

#include "emulator/base/Bits.h"

#include <optional>
#include <string_view>

namespace tw::emulator {

struct AtomicOperation {
  /// The new value. Only compare-and-swap, mskor and wrap have a second operand.
  u64 (*apply)(u64 old, u64 data, u64 second) = nullptr;
  unsigned bytes = 4;

  /// `name` is what follows `_atomic_` in a mnemonic, such as `smin_x2` or `pk_add_f16`.
  static std::optional<AtomicOperation> forMemory(std::string_view name);
  /// `name` is what follows `ds_`, without `_rtn`.
  static std::optional<AtomicOperation> forLds(std::string_view name);

  /// Returns the old value. `address` must be aligned to `bytes`.
  u64 update(u8 *address, u64 data, u64 second) const;
};

} // namespace tw::emulator
