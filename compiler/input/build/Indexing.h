// Gathers and scatters: accesses whose indices are data. An index outside its tensor is clamped, as
// everywhere, but one into a dimension without elements is an error. Where the source language has
// more errors, a rule calls assertIndices first.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input {

enum class NegativeIndices : uint8_t { Fail, CountFromEnd };

/// Fails the call if one of `indices` is out of range for `size`, unless the access, whose shape is
/// `accessed`, has no elements. `what` names that size in the message.
void assertIndices(Tensors &t, mlir::Value indices, const Num &size, NegativeIndices negatives,
                   const Shape &accessed, const llvm::Twine &what);

/// Gathers along `axis`, whose place in the result the dimensions of `indices` take.
mlir::Value take(Tensors &t, mlir::Value x, int64_t axis, mlir::Value indices);

/// `x` at each position of `indices`, but along `axis` at the index that is found there.
mlir::Value takeAlong(Tensors &t, mlir::Value x, int64_t axis, mlir::Value indices);

/// For each dimension of `x`, a vector with the indices of the elements that are not zero.
Values placesOfNonzero(Tensors &t, mlir::Value x);

/// What a scatter does with the values for one place. Without `combine`, any one of them wins.
struct Merge {
  Combine combine = nullptr;
  /// Whether the element that was there is combined with them.
  bool includesOld = true;
};

/// `x` with `values` written into it. The last dimension of `coordinates` lists a place's indices
/// along `axes`. The values have its other dimensions first, and then those of `x` that are not
/// among `axes`. Values that meet are combined in a fixed order, with no atomics.
mlir::Value scatter(Tensors &t, mlir::Value x, llvm::ArrayRef<int64_t> axes,
                    mlir::Value coordinates, mlir::Value values, const Merge &merge);

} // namespace tw::input
