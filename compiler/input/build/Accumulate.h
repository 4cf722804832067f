// Scatters whose values are combined where they meet, such as PyTorch's `index_add`.
#pragma once

#include "compiler/input/build/Indexing.h"

namespace tw::input {

/// `scatter`, for a `merge` that has a `combine`. That must be associative and commutative, apart
/// from rounding.
mlir::Value accumulate(Tensors &t, mlir::Value x, llvm::ArrayRef<int64_t> axes,
                       mlir::Value coordinates, mlir::Value values, const Merge &merge);

} // namespace tw::input
