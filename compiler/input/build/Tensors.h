// The builder: the few tensor operations that the rules of every front end are written in. Each
// emits linalg and tensor ops, and takes static and dynamic sizes alike.
//
//   Tensors t(op);
//   Value scaled = t.map({x, scale}, f32, [](const Nums &v) { return v[0] * v[1]; });
//
// It knows no source language: type promotion, negative axes and the like belong to the rules.
// Operands that do not fit are rejected, so a rule runs under runRule (Reject.h).
#pragma once

#include "compiler/input/build/Num.h"

namespace tw::input {

using Shape = Nums;
using Axes = llvm::SmallVector<int64_t>;
using Values = llvm::SmallVector<mlir::Value, 4>;
using Subscripts = llvm::SmallVector<mlir::AffineExpr>;
using Formula = llvm::function_ref<Num(const Nums &)>;
using Combine = Num (*)(const Num &, const Num &);

inline mlir::RankedTensorType typeOf(mlir::Value tensor) {
  return mlir::cast<mlir::RankedTensorType>(tensor.getType());
}
inline int64_t rankOf(mlir::Value tensor) { return typeOf(tensor).getRank(); }
inline mlir::Type elementOf(mlir::Value tensor) { return typeOf(tensor).getElementType(); }
/// first, first + 1, ..., end - 1
Axes axesBetween(int64_t first, int64_t end);

/// An operand of a generic, and where the loops read it.
struct Access {
  mlir::Value tensor;
  Subscripts at;
};

class Tensors {
public:
  explicit Tensors(mlir::Operation *before) : b(before->getLoc(), before) {}
  Tensors(const Tensors &) = delete;

  Num size(mlir::Value x, int64_t axis);
  Shape shapeOf(mlir::Value x);
  /// Checked now if both are known, and otherwise at run time.
  void require(const Num &condition, const llvm::Twine &what);

  /// Requires that `x` has elements along `axis`, unless a result of `shape` has none to read.
  void requireReadable(mlir::Value x, int64_t axis, const Shape &shape);

  /// The loops first, first + 1, ..., end - 1.
  Subscripts loops(int64_t first, int64_t end);
  /// `x` read along the last of `at`, and at 0 where its size is 1.
  Access broadcast(mlir::Value x, llvm::ArrayRef<mlir::AffineExpr> at);
  /// Only a static size of 1 broadcasts. A dynamic one must equal the others at run time.
  Shape broadcastShape(llvm::ArrayRef<Shape> shapes);
  Shape broadcastShape(llvm::ArrayRef<mlir::Value> inputs);

  /// `body` gets the inputs and then the output. Loops that the output lacks are reductions.
  mlir::Value generic(int64_t loopCount, llvm::ArrayRef<Access> inputs, const Access &output,
                      Formula body);
  /// In a body: the positions of the first `count` loops, and any element of any tensor.
  Nums position(int64_t count);
  Num read(mlir::Value x, llvm::ArrayRef<Num> at);

  /// `formula` of the inputs, which are broadcast and come in their compute types.
  mlir::Value map(llvm::ArrayRef<mlir::Value> inputs, mlir::Type element, Formula formula);
  mlir::Value map(llvm::ArrayRef<mlir::Value> inputs, const Shape &shape, mlir::Type element,
                  Formula formula);
  /// `formula` of each element of `x`, in the type that it is stored in.
  mlir::Value mapStored(mlir::Value x, mlir::Type element,
                        llvm::function_ref<Num(const Num &)> formula);
  /// `formula` of each position.
  mlir::Value generate(const Shape &shape, mlir::Type element, Formula formula);
  /// Combines `term` of the inputs along `axes`, which stay with size 1.
  mlir::Value reduce(llvm::ArrayRef<mlir::Value> inputs, llvm::ArrayRef<int64_t> axes,
                     mlir::Type element, const Num &identity, Combine combine, Formula term);

  /// Applies `step` to the state, of tensors and numbers, for as long as `test` holds.
  Values repeat(const Values &state, llvm::function_ref<Num(const Values &)> test,
                llvm::function_ref<Values(const Values &)> step);
  /// One of two tensors of the same shape. Only that one is computed.
  mlir::Value branch(const Num &condition, llvm::function_ref<mlir::Value()> whenTrue,
                     llvm::function_ref<mlir::Value()> whenFalse);
  /// Applies `step` to `x` with the distances 1, 2, 4 and so on, below `limit`.
  mlir::Value doubling(mlir::Value x, const Num &limit,
                       llvm::function_ref<mlir::Value(mlir::Value, const Num &)> step);

  mlir::Value empty(const Shape &shape, mlir::Type element);
  mlir::Value full(const Shape &shape, mlir::Type element, const Num &value);
  /// Converts as Num::as does. A float that its integer type cannot hold gives any value.
  mlir::Value castElements(mlir::Value x, mlir::Type element);
  mlir::Value expand(mlir::Value x, const Shape &shape);
  mlir::Value reshape(mlir::Value x, const Shape &shape);
  mlir::Value flatten(mlir::Value x) { return reshape(x, {productOf(shapeOf(x))}); }
  /// A tensor of rank 0 gets a dimension, and others stay as they are.
  mlir::Value asVector(mlir::Value x) { return rankOf(x) ? x : unsqueeze(x, 0); }
  /// Without `axes`, whose sizes are 1.
  mlir::Value squeeze(mlir::Value x, llvm::ArrayRef<int64_t> axes);
  /// With `count` sizes of 1 before `axis`.
  mlir::Value unsqueeze(mlir::Value x, int64_t axis, int64_t count = 1);
  mlir::Value permute(mlir::Value x, llvm::ArrayRef<int64_t> order);
  mlir::Value slice(mlir::Value x, int64_t axis, const Num &start, const Num &count,
                    const Num &step = 1);
  /// `whole` with `part`, of the same element type, at these offsets and steps.
  mlir::Value insert(mlir::Value part, mlir::Value whole, const Nums &offsets, const Nums &steps);
  /// Pads the last axes. A negative literal cuts elements off.
  mlir::Value pad(mlir::Value x, Nums low, Nums high, const Num &value);
  mlir::Value concat(llvm::ArrayRef<mlir::Value> parts, int64_t axis);
  mlir::Value cast(mlir::Value x, mlir::RankedTensorType type);

  mlir::ImplicitLocOpBuilder b;

private:
  llvm::SmallVector<mlir::OpFoldResult> folded(llvm::ArrayRef<Num> sizes);
};

} // namespace tw::input
