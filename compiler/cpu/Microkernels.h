// The embedded microkernels; ukernels/Mmt4d.cpp has their contract.
#pragma once

#include "llvm/IR/Module.h"

namespace tw::cpu {

struct Tile {
  int64_t rows, vectors;
};

/// The tiles that exist for an instruction set, such as `avx2`.
llvm::SmallVector<Tile> tilesOf(llvm::StringRef isa);
/// `kind` is f64, f32, f16, bf16 or i16: the type of the packed right operand.
std::string microkernelName(llvm::StringRef isa, llvm::StringRef kind, Tile tile);
/// Gives the microkernels that `module` declares their bodies, marked to be inlined.
void linkMicrokernels(llvm::Module &module, llvm::StringRef isa);

} // namespace tw::cpu
