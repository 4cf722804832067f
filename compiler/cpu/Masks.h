// Workarounds for what LLVM's x86 code generator makes of masks whose bits it can see.
#pragma once

namespace llvm {
class Module;
}

namespace tw::cpu {

/// `x86-constant-mask`, for AVX and AVX2. Cuts each masked load of 32-bit or 64-bit elements into
/// registers, and hides the mask of each.
///
/// Without mask registers, only a lane's sign bit counts, and LLVM lets the others take any value.
/// If one register's part of a wider mask then folds to a constant, LLVM takes its lanes for set,
/// and loads the whole register. Stores, gathers and scatters have no such rule.
void hideLoadMasks(llvm::Module &module);

/// `x86-narrowing-store`, for AVX-512. Hides which lanes a masked store of integers writes. The
/// mask may become a constant only in the code generator, so no store is left out.
void hideStoreMasks(llvm::Module &module);

} // namespace tw::cpu
