// A chip is a table: its budgets, its matrix and copy instructions, and its costs. Shared code asks
// the table, and never which vendor it has.
#pragma once

#include "compiler/gpu/cost/Costs.h"
#include "compiler/gpu/layout/CopyAtom.h"
#include "compiler/gpu/layout/MmaAtom.h"

namespace tw::gpu {

/// A workgroup's share of a matmul, and how its waves divide it.
struct TileShape {
  int64_t m, n, wavesM, wavesN;
};

struct CopyAtoms {
  CopyAtom globalLoad, sharedRead;
  /// From global straight to shared memory.
  std::optional<CopyAtom> async = std::nullopt, tensor = std::nullopt;
  /// For a matrix instruction's operands, in place of `sharedRead`.
  std::optional<CopyAtom> matrixRead = std::nullopt, transposingRead = std::nullopt;

  /// Null if no read transposes elements of that size.
  const CopyAtom *transposing(int64_t elementBits) const {
    return transposingRead && transposingRead->transposedBits == elementBits ? &*transposingRead
                                                                             : nullptr;
  }
};

struct Chip {
  llvm::StringLiteral name;
  /// Its family, the cards that have it and other chips that its plans suit, in lower case.
  std::vector<llvm::StringLiteral> aliases;
  int64_t waveSize;
  int64_t computeUnits;
  /// The parts of a compute unit, each of which runs waves of its own.
  int64_t simds;
  /// Workgroups go to these in turn, and each has a cache of its own.
  int64_t chiplets;
  /// What one workgroup may take, and what a compute unit has.
  int64_t sharedBytes, unitSharedBytes;
  /// The most workgroups along a grid's x axis, and the most threads in them all.
  int64_t gridWorkgroups = INT32_MAX, gridThreads = kernel::Interval::unbounded;
  /// Banks of four bytes.
  int64_t sharedBanks;
  /// The fewest bytes along K that a matmul's stage should hold of each row.
  int64_t leastStepBytes;
  /// 32-bit registers of one thread, and of a compute unit.
  int64_t threadRegisters, unitRegisters;
  /// Those of a thread's registers that any instruction can use. The others suit accumulators only.
  int64_t generalRegisters;
  /// Whether its matrix instructions flush f16 and bf16 denormals; see matmul/Denormals.h.
  bool flushesHalves = false;
  /// Whether it has instructions that convert to and from bf16.
  bool convertsBf16 = false;
  /// The most workgroups that can read each other's shared memory.
  int64_t largestCluster = 1;
  CopyAtoms copies;
  /// Planners take the first for a type, unless another is forced.
  std::vector<MmaAtom> mmaAtoms;
  std::vector<TileShape> tiles;
  Costs costs;

  /// The first instruction of a single wave for such operands, without scales, and with that M if
  /// one is given. Null if there is none.
  const MmaAtom *mmaFor(mlir::Type element, std::optional<int64_t> m = std::nullopt) const;
  /// The same for an instruction that a plan names. Throws an Error if the chip lacks it.
  const MmaAtom &plannedMma(mlir::Type element, int64_t m) const;
  /// The first among the instructions that several waves execute together.
  const MmaAtom *warpgroupMmaFor(mlir::Type element) const;
  /// The instruction that a `simt.mma` with such operands and accumulators stands for, or null.
  const MmaAtom *mmaOf(mlir::Type element, int64_t accumulatorItems) const;
};

/// The chip of that name or alias, or null.
const Chip *findChip(llvm::ArrayRef<Chip> chips, llvm::StringRef name);

} // namespace tw::gpu
