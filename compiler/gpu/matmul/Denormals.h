// gfx90a's f16 and bf16 matrix instructions take denormal operands for zero, and flush denormal
// results. A kernel uses them all the same, on operands that cannot meet either:
//
//   f16    Operands are multiplied by 2^10 on their way in, which makes the smallest denormal
//          normal, and the results are scaled back. That is exact unless an operand is 64 or more.
//          It then becomes infinite, and so do its accumulators, or NaN.
//   bf16   If no operand but zero is below 2^-56, every product is a multiple of 2^-126, and so
//          is every sum. The kernel keeps the least operand that it has seen.
//
// At the end of K, a workgroup that has seen any other operand drops its results, and starts again
// with the f32 instruction, which keeps denormals and runs at a quarter of the rate.
#pragma once

#include "compiler/gpu/Emission.h"

namespace tw::gpu {

/// For any other chip or type it changes nothing, and emits nothing.
class DenormalGuard {
public:
  /// `watchesAccumulators`: whether each operand is multiplied into the accumulators that `finish`
  /// gets, so that those show an overflow.
  DenormalGuard(Emission &emission, mlir::Type operand, bool watchesAccumulators);

  /// Whether the 16-bit instructions are in use and would flush.
  bool isOn() const { return state == State::On; }
  /// Whether this is the second attempt, in which operands must be widened.
  bool isRedoing() const { return state == State::Redoing; }
  /// Admitted operands are this power of two too large.
  int exponent() const;

  /// Fetched operands as the instruction may take them.
  codegen::Values admit(mlir::ValueRange fetched);
  /// The same in two steps, for operands that the evaluator is to place.
  kernel::Expr scaled(kernel::Expr operand) const;
  void watch(mlir::Value scaledOperands);
  /// `operands` in the type that the instruction of this attempt takes.
  mlir::Value widened(mlir::Value operands) const;

  /// A loop that admits operands carries what was seen of them: `pack` appends it to the loop's own
  /// values, and `unpack` takes it off.
  codegen::Values pack(mlir::ValueRange values) const;
  codegen::Values unpack(mlir::ValueRange carried);

  /// Gives `results`, or what `redo` does if an operand was unsafe or one of `accumulators` is not
  /// finite. `shared` is memory that the kernel is done with. `redo` must start with a barrier.
  codegen::Values finish(mlir::ValueRange results, mlir::ValueRange accumulators,
                         kernel::BufferId shared, llvm::function_ref<codegen::Values()> redo);

private:
  enum class State : uint8_t { Off, On, Redoing };

  mlir::Value splat(mlir::TypedAttr value, int64_t width) const;
  mlir::Value isSpoiled(mlir::ValueRange accumulators);
  mlir::Value inAnyThread(mlir::Value condition, kernel::BufferId shared);

  Emission &emission;
  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  mlir::Type operand;
  State state;
  /// A pair. For f16, NaN after an infinite operand; for bf16, the least of `2 * bits - 1`.
  mlir::Value seen;
};

/// `value` times a power of two.
mlir::Value scaleBy(codegen::Evaluator &e, mlir::Value value, int exponent);

} // namespace tw::gpu
