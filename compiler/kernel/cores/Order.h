// A scan or a sort as a kernel's core. Each is a node that runs over a whole row, and gives the
// result at one position of it. This is a running sum:
//
//   kernel.run "d0 < 8, d1 < 77" ... {
//     %sum = kernel.scan over "r0 < 77" to "d1" ... { ... %in["d0, r0"] ... }
//     kernel.store %sum to %out["d0, d1"] of "8, 77"
//   }
//
// So it is an expression like any other: producers fuse into its terms or keys, and consumers into
// the stores. But nothing evaluates it position by position, which would take quadratic time. A
// target gives such a kernel a plan that computes all the positions of a row together, and fusion
// keeps it in the form that allows this. Scan.h and Sort.h have what planners share.
#pragma once

#include "compiler/kernel/Kernel.h"

namespace tw::kernel {

struct Order {
  /// The kernel's only loop node, a Scan or a Sort.
  Expr node;
  /// The kernel's loops that count, row-major, through the node's position. None if that is fixed.
  Loops positions;
  /// The kernel's other loops.
  Loops rows;

  /// The terms or keys of a row.
  Index length() const { return tripCount(node->loops); }
  /// The results of a row. Fewer than its length make a sort a top-k.
  Index count() const { return tripCount(positions); }
  /// A parallel loop that is not one of the rows, nor one of `taken`.
  Loop spareLoop(const Index &extent, llvm::ArrayRef<Loop> taken = {}) const;
};

/// Whether the kernel has a Scan or a Sort, in whatever form.
bool holdsOrder(const Kernel &kernel);
std::optional<Order> matchOrder(const Kernel &kernel);
/// Throws a Refusal for any other kernel.
Order orderOf(const Kernel &kernel);

/// Whether neighbouring rows lie closer in memory than the elements of one do. The loop that steps
/// from one such row to the next then becomes the last of the kernel's rows.
bool arrangeAcrossRows(Kernel &kernel);

/// A new buffer, with `length` elements for each of a kernel's rows.
struct RowBuffer {
  /// With `isAcross`, neighbouring rows lie side by side, and otherwise each row is contiguous.
  RowBuffer(Pool &pool, const Order &order, mlir::Type element, const Index &length,
            bool isAcross = false);

  /// `position` may hold Data atoms, which stand for `data`.
  Expr load(const Index &position, llvm::ArrayRef<Expr> data = {}, Expr guard = nullptr) const;
  Expr store(Expr value, const Index &position, llvm::ArrayRef<Expr> data = {},
             Expr guard = nullptr) const;
  /// The position that data operand 0 gives.
  Index anywhere() const { return Index::data(0, length); }

  Pool *pool;
  Output output;
  Index length;

private:
  /// Indices or sizes in the buffer's order.
  Shape arranged(Shape ofRows, const Index &alongRow) const;

  Shape row;
  bool isAcross;
};

/// A kernel that does part of the work of `whole`: it makes `stores`, to `buffers`, for each row
/// and each point of `loops`.
Kernel stepOf(const Kernel &whole, const Order &order, llvm::ArrayRef<Loop> loops,
              llvm::ArrayRef<RowBuffer> buffers, llvm::ArrayRef<Expr> stores);

} // namespace tw::kernel
