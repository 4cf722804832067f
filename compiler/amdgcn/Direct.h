// The direct backend: from a `gpu.module` in the LLVM dialect to an AMD code object, without LLVM's
// code generator. Its settings are attributes on a kernel or on any op around it.
#pragma once

#include "compiler/ir/Pass.h"

namespace tw::amdgcn {

/// `gfx90a`, `gfx942` or `gfx950`. Without it, the chip is that of the module's `#rocdl.target`.
constexpr llvm::StringLiteral chipAttrName = "amdgcn.chip";
/// 0 leaves out the optimisations and the scheduler, 1 the scheduler, and 2 unrolling.
constexpr llvm::StringLiteral optLevelAttrName = "amdgcn.opt_level";
/// Caps the vector registers, and the scalar ones.
constexpr llvm::StringLiteral maxRegistersAttrName = "amdgcn.max_registers";
constexpr int kFewestRegisters = 16;
/// The ways in which a kernel may state its workgroup's exact size.
constexpr llvm::StringLiteral requiredSizeAttrNames[] = {
    "gpu.known_block_size", "reqd_work_group_size", "rocdl.reqd_work_group_size"};

/// The attribute of that name on `op` or on the nearest op around it.
mlir::Attribute settingOf(mlir::Operation *op, llvm::StringRef name);
bool isKernel(mlir::Operation *op);

void registerDialects(mlir::DialectRegistry &registry);
/// The stages as passes, in order. The last replaces each `gpu.module` by a `gpu.binary`.
std::vector<const PassInfo *> passes();

struct CodeObject {
  std::string bytes, assembly;
};
/// Runs the same stages on all kernels of a `gpu.module`, without writing the IR between them.
CodeObject compile(mlir::Operation *container);

} // namespace tw::amdgcn
