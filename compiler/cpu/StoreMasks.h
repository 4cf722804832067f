// The workaround `x86-narrowing-store`.
#pragma once

namespace llvm {
class Module;
}

namespace tw::cpu {

/// Keeps the code generator from seeing which lanes a masked store of integers writes. The mask may
/// become a constant only there, or after a wide store is split, so no store is left out.
void hideStoreMasks(llvm::Module &module);

} // namespace tw::cpu
