// Running totals, sorting and searching. Each is a few plain kernels, or a loop on the host around
// one, so it is parallel on every target, takes dynamic sizes, and gives the same bits every time.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input {

/// Each element of `x`, which is of a compute type, combined with all before it along `axis`.
/// That takes about `block` combinations for each, and fewer kernels the greater it is.
mlir::Value scan(Tensors &t, mlir::Value x, int64_t axis, const Num &identity, Combine combine,
                 int64_t block = 16);

/// The indices that sort `x` along `axis`. Equal elements keep their order, and NaN is greatest.
mlir::Value sortedOrder(Tensors &t, mlir::Value x, int64_t axis, bool descending);

/// For each of `values`, how many elements of its row of `sorted` are less, or with `orEqual` not
/// greater, and for a NaN all. `sorted` is one row, or has the values' leading dimensions.
mlir::Value search(Tensors &t, mlir::Value sorted, mlir::Value values, bool orEqual);

} // namespace tw::input
