// A chip is a table: its budgets, and its matrix instructions with their lane layouts.
#pragma once

#include "compiler/kernel/index/Index.h"

#include "mlir/IR/Types.h"
#include "llvm/ADT/StringRef.h"

namespace tw::gpu {

/// Each lane of a wave gives a matrix op one chunk of each operand.
inline constexpr int64_t chunkBytes = 16;
/// The rows of a matrix op's operands, and the sides of its result.
inline constexpr int64_t matrixSide = 16;

/// Where in the result a lane's item lies: the row of the left operand, and of the right one.
using ResultLayout = std::pair<kernel::Index, kernel::Index> (*)(const kernel::Index &lane,
                                                                 const kernel::Index &item);

struct MatrixInstruction {
  /// The operands' type: f16, bf16, i8, f32 or f64.
  llvm::StringLiteral element;
  /// As the assembly spells it, and as the vendor's lowering does.
  llvm::StringLiteral mnemonic, op;
  /// The terms of the sum that one instruction takes. A matrix op may be several.
  int64_t depth;
  ResultLayout result;
  /// Multiply-adds in a cycle of one compute unit.
  int64_t rate;
};

/// A workgroup's share of a product, and how its waves divide it.
struct TileShape {
  int64_t m, n, wavesM, wavesN;
};

struct Chip {
  llvm::StringLiteral name;
  /// Its family, its products and other chips that its plans suit, in lower case.
  std::vector<llvm::StringLiteral> aliases;
  int64_t waveSize;
  int64_t computeUnits;
  /// Workgroups go to these in turn, and each has a cache of its own.
  int64_t chiplets;
  /// What one workgroup may take, and what a compute unit has.
  int64_t sharedBytes, unitSharedBytes;
  /// The most workgroups along a grid's x axis, and the most threads in them all.
  int64_t gridWorkgroups = INT32_MAX, gridThreads = kernel::Interval::unbounded;
  /// Banks of four bytes.
  int64_t sharedBanks = 32;
  /// 32-bit registers of one thread, and of a compute unit.
  int64_t threadRegisters, unitRegisters;
  /// Whether operands reach registers through `simt.load_matrices`, which can transpose. Otherwise
  /// lane l reads chunk l/16 of row l%16.
  bool loadsMatrices;
  /// Whether global memory is accessed by a shared base and a range-checked offset.
  bool hasBufferAccess;
  bool copiesToShared;
  /// Whether its matrix instructions flush f16 and bf16 denormals; see Denormals.h.
  bool flushesHalves = false;
  /// Whether it has instructions that convert to and from bf16.
  bool convertsBf16 = false;
  /// The most workgroups that can read each other's shared memory.
  int64_t largestCluster = 1;
  std::vector<MatrixInstruction> instructions;
  std::vector<TileShape> tiles;

  /// Null if operands of that type have none.
  const MatrixInstruction *instructionFor(mlir::Type element) const;
};

/// The chip of that name or alias, or null.
const Chip *findChip(llvm::ArrayRef<Chip> chips, llvm::StringRef name);

} // namespace tw::gpu
