// Workarounds for LLVM's AMDGPU code generator, applied to the optimised module.
#pragma once

namespace llvm {
class Module;
}

namespace tw::gpu::amd {

/// `amdgpu-sunk-load`. Machine sinking moves a load past all that is not a store, and neither a
/// barrier nor a fence counts as one. Empty assembly that clobbers memory does.
void keepLoadsBeforeBarriers(llvm::Module &module);

/// `amdgpu-zero-minus`. Instruction selection takes `0 - x` for a negated operand, which is -0 and
/// not +0 for a zero. This hides the constant.
void hideZeroMinuends(llvm::Module &module);

} // namespace tw::gpu::amd
