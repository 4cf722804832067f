// The embedded microkernels: ukernels/Tiles.def lists them, and ukernels/Mmt4d.cpp has their
// contract.
#pragma once

#include "compiler/cpu/Cpu.h"

#include "llvm/IR/Module.h"

namespace tw::cpu {

struct Tile {
  int64_t rows, vectors;
};

enum class Stored : uint8_t { U8, I8, I16, I32, BF16, F16, F32, F64 };

/// A row of Tiles.def.
struct Kind {
  llvm::StringLiteral registers, name, feature;
  Stored lhs, rhs, accumulator;
  int64_t depth;
};

/// The kinds that the CPU has, fastest first, and the tiles that each exists for.
llvm::SmallVector<const Kind *> kindsOf(const Cpu &cpu);
llvm::SmallVector<Tile> tilesOf(const Cpu &cpu);
std::string microkernelName(const Kind &kind, Tile tile);
/// The tile in such a name. Throws an Error if the CPU has no such microkernel.
Tile tileOf(llvm::StringRef name, const Cpu &cpu);
/// Gives the microkernels that `module` declares their bodies, marked to be inlined.
void linkMicrokernels(llvm::Module &module, const Cpu &cpu);

} // namespace tw::cpu
