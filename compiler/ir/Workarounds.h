// Faults of the toolchain that the compiler steps around. Each has a row in Workarounds.cpp, a
// switch (`--no-workaround=NAME`) and a reproducer, tests/compiler/workarounds/NAME.mlir, whose
// test fails once the fault is gone.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tw {

enum class Workaround : uint8_t {
  AmdgpuBarrierWait,
  AmdgpuSunkLoad,
  AmdgpuPowSign,
  AmdgpuTanh,
  AmdgpuF64Sine,
  PtxasHighProduct,
  PtxasPackedAdd,
  X86ConstantMask,
  X86HalfMinnum,
  X86NarrowingStore
};

struct WorkaroundInfo {
  Workaround id;
  llvm::StringLiteral name;
  /// Where the fault has been seen.
  llvm::StringLiteral versions;
  std::vector<llvm::StringLiteral> targets;
  llvm::StringLiteral fault;
};

llvm::ArrayRef<WorkaroundInfo> workarounds();

void disableWorkarounds(mlir::ModuleOp module, llvm::ArrayRef<std::string> names);

/// False if the workaround is switched off for a module around `op`.
bool worksAround(Workaround fault, mlir::Operation *op);

} // namespace tw
