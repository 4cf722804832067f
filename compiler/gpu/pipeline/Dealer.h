// Deals instructions out between matrix instructions, which leave a wave most of its issue slots.
// With two streams of other work:
//
//   matrix   0 1 2 3 4 5 6 7
//   reads    r   r   r                   due in the first three quarters
//   loads      l       l                 due evenly
//
// The order is fixed by `simt.keep_order`, so the kernel must be a scheduled one (simt/Simt.h).
#pragma once

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <functional>
#include <vector>

namespace tw::gpu {

class Dealer {
public:
  explicit Dealer(mlir::ImplicitLocOpBuilder &b) : b(b) {}

  /// `emit` is due once that share of the next `deal`'s matrix instructions has been issued. Those
  /// that are due together keep their order.
  void add(double due, std::function<void()> emit) { pieces.push_back({due, std::move(emit)}); }
  /// Calls `multiply` with each number below `count`, and emits all that was added between them.
  void deal(size_t count, llvm::function_ref<void(size_t)> multiply);
  /// Emits all that was added, in the order of adding.
  void flush();

private:
  struct Piece {
    double due;
    std::function<void()> emit;
  };

  mlir::ImplicitLocOpBuilder &b;
  std::vector<Piece> pieces;
};

} // namespace tw::gpu
