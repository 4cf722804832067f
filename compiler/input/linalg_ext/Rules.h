// A rule lowers one `iree_linalg_ext` op. The ops have no verifiers, so each accessor rejects what
// does not fit.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input::linalg_ext {

/// The operands are the `ins`, then the `outs`, and then any `index_base`.
inline constexpr llvm::StringLiteral inputCountAttrName = "input_count",
                                     outputCountAttrName = "output_count";

class Call : public Tensors {
public:
  explicit Call(mlir::Operation *op);

  /// Null if there are fewer.
  mlir::Value inputIfAny(size_t i) const { return i < ins.size() ? input(i) : nullptr; }
  mlir::Value input(size_t i) const { return tensorOf(ins, i); }
  mlir::Value output(size_t i) const { return tensorOf(outs, i); }
  /// The `dimension`, which `x` must have.
  int64_t axisOf(mlir::Value x) const;
  bool flag(llvm::StringRef name) const;
  /// Requires that `x` has these sizes.
  void requireShape(mlir::Value x, const Shape &shape);

  /// The region, which must take these types and yield one `result`.
  mlir::Block &body(mlir::TypeRange arguments, mlir::Type result) const;
  /// Copies the region's ops to the builder's place. Returns the copy of `wanted`, or by default of
  /// what the region yields.
  Num apply(const Nums &arguments, mlir::Value wanted = nullptr);

  mlir::Operation *const op;
  mlir::ValueRange ins, outs;
  /// What `iree_linalg_ext.index` gives in the region, for each loop.
  Nums loopPositions;

private:
  static mlir::Value tensorOf(mlir::ValueRange group, size_t i);
};

inline mlir::Value yieldedBy(mlir::Block &body) { return body.back().getOperand(0); }
/// Whether the program gave the tensor no values.
bool isUninitialised(mlir::Value x);

Values lowerArgCompare(Call &c);
Values lowerAttention(Call &c);
Values lowerGather(Call &c);
Values lowerOnlineAttention(Call &c);
Values lowerScan(Call &c);
Values lowerScatter(Call &c);
Values lowerSort(Call &c);
Values lowerTopK(Call &c);

} // namespace tw::input::linalg_ext
