// A kernel is faster if its indices fit 32 bits and its rows start on 16-byte boundaries. Where
// that depends on run-time sizes it is compiled twice, and the host picks.
#pragma once

#include "compiler/kernel/Kernel.h"

#include <map>

namespace tw::gpu {

/// The role of a Detour's kernels. Each has a single version, with 32-bit indices.
inline constexpr llvm::StringLiteral detourRole = "odd_sizes";

struct Version {
  /// Symbols that are multiples of these powers of two. In the kernel that `apply` returns, they
  /// stand for the quotient.
  std::map<unsigned, int64_t> multiples;
  bool narrowIndices = false;
  /// Zero for the sizes that it suits.
  kernel::Index mismatch;

  kernel::Kernel apply(kernel::Kernel kernel, kernel::Pool &pool) const;
  /// An index of that kernel in terms of the original symbols.
  kernel::Index restore(const kernel::Index &index) const;
};

/// The last one suits all sizes.
std::vector<Version> versionsOf(const kernel::Kernel &kernel, bool specialize);
/// Zero for the sizes at which 32-bit indices do. Nothing if there are none.
std::optional<kernel::Index> excessOverNarrow(const kernel::Kernel &kernel);
/// The version that planners assume.
Version usualVersion(const kernel::Kernel &kernel);

} // namespace tw::gpu
