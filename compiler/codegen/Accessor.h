// One load or store of the Evaluator, over all its lanes.
//
// The algebra gives each lane's offset. Lanes whose offsets differ by constants and that share a
// guard form runs, each one memory access, and shuffles put the lanes in order. That covers
// contiguous, strided, reversed, broadcast and transposed accesses alike.
#pragma once

#include "compiler/codegen/Evaluator.h"

namespace tw::codegen {

class Accessor {
public:
  Accessor(Evaluator &evaluator, kernel::Expr access);
  Evaluator::Placed load();
  void store(mlir::Value value);

private:
  struct Run {
    kernel::Index offset;
    kernel::Expr guard;
    int64_t length;
    /// Each lane that it serves, and that lane's place in it.
    llvm::SmallVector<std::pair<int64_t, int64_t>> lanes;
  };

  kernel::Expr unpackSubByte() const;
  bool needsMask() const;
  bool hasDataPerLane() const;
  std::vector<Run> findRuns() const;
  void cutIntoRuns(const kernel::Index &base, kernel::Expr guard,
                   llvm::SmallVector<std::pair<int64_t, int64_t>> places,
                   std::vector<Run> &runs) const;
  std::optional<SplitAddress> splitAddress(const Run &run);
  unsigned alignmentOf(const Run &run) const;
  mlir::Value pointerAt(mlir::Value offset);
  mlir::Value zeros(int64_t length);
  mlir::Value loadIf(mlir::Value guard, mlir::Value pointer, int64_t length, unsigned alignment);
  mlir::Value loadTransposed(llvm::ArrayRef<Run> runs);
  mlir::Value loadRuns();
  mlir::Value loadLanes();
  void storeRuns(mlir::Value value);
  void storeLanes(mlir::Value value);

  Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  kernel::Expr access;
  kernel::Index offset;
  /// The type in memory.
  mlir::Type element;
  int64_t width;
  unsigned bytes;
};

} // namespace tw::codegen
