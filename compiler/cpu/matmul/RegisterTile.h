// The accumulators of one tile of a matmul, as values: by a microkernel, or by generated code.
#pragma once

#include "compiler/cpu/matmul/Microkernels.h"
#include "compiler/cpu/ukernels/Prefetches.h"

namespace tw::cpu {

class RegisterTile {
public:
  /// Where each row of the left operand starts, and the elements between its steps.
  struct Rows {
    codegen::Values pointers;
    kernel::Index step;
  };
  /// Memory to prefetch meanwhile, the bytes between a pass's prefetches, and those between passes.
  struct Ahead {
    mlir::Value address, apart, step;
  };

  /// The evaluator must be in the function's first block. `instruction` names the microkernel, or
  /// is empty for generated code.
  RegisterTile(codegen::Evaluator &e, const Cpu &cpu, llvm::StringRef instruction,
               mlir::Type accumulatorType);

  /// Adds `steps` steps to `accumulators`, which are vectors, row by row. `columns` gives the right
  /// operand's vectors at a step.
  codegen::Values multiply(mlir::ValueRange accumulators, const Rows &rows,
                           const kernel::Index &steps,
                           llvm::function_ref<codegen::Values(const kernel::Index &)> columns);
  /// The same for a right operand in memory. `isOrdinary` matters only if flushesDenormals().
  codegen::Values multiply(mlir::ValueRange accumulators, const Rows &rows,
                           const kernel::Index &steps, mlir::Value rhs, mlir::Value rhsStep,
                           const Ahead &ahead, mlir::Value isOrdinary);

  int64_t prefetches() const { return prefetchesPerPass(vectorBytes, whole.vectors); }
  /// Whether the microkernel may be used only on values that pass isOrdinary.
  bool flushesDenormals() const { return llvm::StringRef(instruction).contains("bf16dot"); }
  /// Whether no sum of products of these `count` bf16 values, and others that pass, is denormal.
  mlir::Value isOrdinary(mlir::Value values, const kernel::Index &count);

private:
  codegen::Values call(llvm::StringRef name, mlir::ValueRange accumulators, size_t rows,
                       llvm::ArrayRef<mlir::Value> arguments);

  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  mlir::Type accumulatorType;
  int64_t vectorBytes, lanes;
  std::string instruction;
  /// The microkernel's tile, and its first two arguments, which inlining turns into registers.
  Tile whole{1, 1};
  mlir::Value tileMemory, rowsMemory;
};

} // namespace tw::cpu
