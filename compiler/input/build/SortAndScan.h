// Sorts, scans and searches along one axis. Each gives the same bits every time.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input {

struct Sorted {
  mlir::Value values;
  /// Of i64: where along the axis each value was.
  mlir::Value indices;
};

/// A `tw.sort` of elements of any type. Equal ones keep their order, and NaN is greatest.
Sorted sort(Tensors &t, mlir::Value x, int64_t axis, bool descending);

/// The first `k` results of that sort.
Sorted topK(Tensors &t, mlir::Value x, int64_t axis, const Num &k, bool descending);

using CombineTuples = llvm::function_ref<Nums(const Nums &earlier, const Nums &later)>;

/// A `tw.scan`: each tuple of the inputs, which are of compute types, combined with all before it.
Values scan(Tensors &t, llvm::ArrayRef<mlir::Value> inputs, int64_t axis, const Nums &identities,
            CombineTuples combine);
mlir::Value scan(Tensors &t, mlir::Value x, int64_t axis, const Num &identity, Combine combine);

/// For each of `values`, how many elements of its row of `sorted` are less, or with `orEqual` not
/// greater, and for a NaN all. `sorted` is one row, or has the values' leading dimensions.
mlir::Value search(Tensors &t, mlir::Value sorted, mlir::Value values, bool orEqual);

} // namespace tw::input
