// The CPU's kinds of plan, and the choices in them that a user may force.
#pragma once

#include "compiler/kernel/plan/Plan.h"

#include <array>

namespace tw::cpu {

/// Loops over the kernel's own space, in vectors or scalars. It suits any kernel.
struct LoopPlan {
  enum class Reduction : uint8_t {
    None,
    /// Lanes lie along the reductions of one row, and are combined at the end.
    Along,
    /// Each lane reduces a row of its own.
    Across,
    /// The same, with the short loop over a filter's taps written out.
    Unrolled,
    /// The same, for several neighbouring positions of a filter, which share their loads.
    Sliding
  };
  friend auto namesOf(Reduction) {
    return std::to_array<llvm::StringLiteral>({"none", "along", "across", "unrolled", "sliding"});
  }

  bool isVector = true;
  /// A codegen::Lanes, as text.
  std::string lanes = "none";
  Reduction reduction = Reduction::None;
  /// The unit of work is a chunk of this many steps of the last loop.
  int64_t chunk = 1, chunksPerTask = 1;
  /// Whether all other loops run before the next chunk is started.
  bool isChunkOutermost = false;

  static constexpr llvm::StringLiteral kind = "loops";
  llvm::StringRef path() const { return isVector ? "vector" : "plain"; }
  static void fields(auto &self, auto &&field) {
    field("lanes", self.lanes);
    field("reduce", self.reduction, Reduction::None);
    field("chunk", self.chunk);
    field("chunks_per_task", self.chunksPerTask);
    field("chunk_outermost", self.isChunkOutermost);
    field("vector", self.isVector, true);
  }
};

/// A matmul as packing and register tiles. matmul/Mmt4dPlan.cpp describes the blocking.
struct Mmt4dPlan {
  /// Who packs an operand.
  enum class Packing : uint8_t {
    /// Nobody: it is read where it lies.
    None,
    /// Each task, into its scratch memory.
    Task,
    /// A kernel that runs before this one.
    Kernel,
    /// Nobody: the register tile computes it from its source as it goes.
    Registers
  };
  friend auto namesOf(Packing) {
    return std::to_array<llvm::StringLiteral>({"none", "task", "kernel", "registers"});
  }
  /// What the epilogue works on: a tile in registers, a row in scratch memory, or a whole block,
  /// which it transposes.
  enum class Epilogue : uint8_t { Tile, Row, Block };
  friend auto namesOf(Epilogue) {
    return std::to_array<llvm::StringLiteral>({"tile", "row", "block"});
  }

  /// The register tile, and the terms of K in one of its steps.
  int64_t m0 = 1, n0 = 1, k0 = 1;
  /// The cache block.
  int64_t mc = 1, nc = 1, kc = 1;
  /// The last panels may have a row less, and the last column of tiles fewer vectors.
  int64_t shortPanels = 0, lastVectors = 0;
  /// The panels of m0 rows in a unit of work.
  int64_t taskPanels = 1;
  /// The widths of the operands' elements once they are packed.
  int64_t lhsBits = 32, rhsBits = 32;
  Packing packLhs = Packing::None, packRhs = Packing::None;
  /// The terms of K that lie side by side in an unpacked left operand; 0 if all do.
  int64_t run = 0;
  /// If not 0, a block of K is a run for each of a filter's taps, and the packed block has their
  /// steps interleaved, as the filter has.
  int64_t taps = 0;
  Epilogue epilogue = Epilogue::Row;
  bool prefetches = false;
  /// The right operand stays in the cache, so tiles fetch only the next chunk's rows.
  bool streamsRows = false;

  static constexpr llvm::StringLiteral kind = "mmt4d";
  llvm::StringRef path() const { return kind; }
  static void fields(auto &self, auto &&field) {
    field("m0", self.m0);
    field("n0", self.n0);
    field("k0", self.k0);
    field("mc", self.mc);
    field("nc", self.nc);
    field("kc", self.kc);
    field("short_panels", self.shortPanels);
    field("last_vectors", self.lastVectors);
    field("task_panels", self.taskPanels);
    field("lhs_bits", self.lhsBits);
    field("rhs_bits", self.rhsBits);
    field("pack_lhs", self.packLhs);
    field("pack_rhs", self.packRhs);
    field("run", self.run, 0);
    field("taps", self.taps, 0);
    field("epilogue", self.epilogue);
    field("prefetch", self.prefetches);
    field("stream_rows", self.streamsRows, false);
  }
};

/// A matmul of a few rows as dot products, with lanes along K.
struct DotsPlan {
  /// The rows and columns whose dot products are taken together.
  int64_t m0 = 1, columns = 1;
  /// The columns in a unit of work.
  int64_t strip = 1;
  /// The weights in each word that is loaded, or 1 if they are whole bytes.
  int64_t perWord = 1;
  /// The terms of K that share a scale.
  int64_t chunk = 0;

  static constexpr llvm::StringLiteral kind = "dots";
  llvm::StringRef path() const { return kind; }
  static void fields(auto &self, auto &&field) {
    field("m0", self.m0);
    field("columns", self.columns);
    field("strip", self.strip);
    field("per_word", self.perWord);
    field("chunk", self.chunk);
  }
};

/// Attention in one pass over the keys.
struct AttentionPlan {
  /// A task's queries, and the keys of a block.
  int64_t tileM = 1, tileN = 1;
  /// The elements of a key, and of a value, that a task holds at a time.
  int64_t tileK = 1, tileV = 1;
  int64_t lanes = 1;

  static constexpr llvm::StringLiteral kind = "attention";
  llvm::StringRef path() const { return kind; }
  static void fields(auto &self, auto &&field) {
    field("tile_m", self.tileM);
    field("tile_n", self.tileN);
    field("tile_k", self.tileK);
    field("tile_v", self.tileV);
    field("lanes", self.lanes);
  }
};

/// What the user has decided for the planners. Zero leaves a choice to them.
struct Forced {
  int64_t m0 = 0, n0 = 0, mc = 0, nc = 0, kc = 0, split = 0;

  static void fields(auto &self, auto &&field) {
    field("m0", self.m0);
    field("n0", self.n0);
    field("mc", self.mc);
    field("nc", self.nc);
    field("kc", self.kc);
    field("split", self.split);
  }
};

} // namespace tw::cpu
