// Inline PTX, for the instructions whose operands are lists of registers.
#pragma once

#include "compiler/codegen/Evaluator.h"

namespace tw::gpu::nvidia {

enum class Effects { None, Memory };

/// `$0`, `$1`... name the results and then the operands. Each of the first `tied` operands shares
/// its register with the result at the same position.
codegen::Values ptx(mlir::ImplicitLocOpBuilder &b, const llvm::Twine &text, mlir::TypeRange results,
                    mlir::ValueRange operands, Effects effects = Effects::Memory, size_t tied = 0);

/// `$first,...` for `count` operands.
std::string operandList(size_t first, size_t count);

codegen::Values lanesOf(mlir::ImplicitLocOpBuilder &b, mlir::Value vector);
/// A vector's bytes as i32s.
codegen::Values wordsOf(mlir::ImplicitLocOpBuilder &b, mlir::Value vector);
/// A vector of `type` with the bytes of `parts`.
mlir::Value vectorFrom(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange parts, mlir::Type type);
/// A pointer to shared memory as PTX's 32-bit address.
mlir::Value sharedAddress(mlir::ImplicitLocOpBuilder &b, mlir::Value pointer);

/// The runtime may start an sm_90 kernel before the one ahead of it has ended, and this waits for
/// that one. A kernel that has it nowhere gets it first of all.
void awaitPreviousKernel(mlir::ImplicitLocOpBuilder &b);
bool awaitsPreviousKernel(mlir::Operation *function);
/// LLVM and ptxas feel free to move a load of read-only data anywhere, even ahead of that wait.
void keepLoadsBehindWait(std::string &text);

} // namespace tw::gpu::nvidia
