// A matrix instruction as a row of a chip's table, and the fragment that emitters build from it.
#pragma once

#include "compiler/gpu/layout/Layout.h"

#include "mlir/IR/Types.h"

namespace tw::gpu {

/// An element type, as MLIR spells it.
struct Element {
  llvm::StringLiteral name;
  int64_t bits;

  bool is(mlir::Type type) const;
};
inline constexpr Element f16{"f16", 16}, bf16{"bf16", 16}, f32{"f32", 32}, f64{"f64", 64};
inline constexpr Element i8{"i8", 8}, i32{"i32", 32};
inline constexpr Element e4m3{"f8E4M3FN", 8}, e5m2{"f8E5M2", 8};
inline constexpr Element e4m3fnuz{"f8E4M3FNUZ", 8}, e5m2fnuz{"f8E5M2FNUZ", 8};
inline constexpr Element e2m1{"f4E2M1FN", 4}, e8m0{"f8E8M0FNU", 8};

/// The scales of a block-scaled operand, as in the MX formats.
struct MmaScales {
  Element type;
  /// The elements along K that share one.
  int64_t block;
  /// From Item and Lane to the operand's Row, and the block's number as the Column.
  Layout layout;
};

struct MmaOperand {
  Element type;
  /// From Item, Lane and Wave to Row and Column. Nothing for an operand that the instruction reads
  /// from shared memory.
  std::optional<Layout> layout;
  std::optional<MmaScales> scales = std::nullopt;
};

/// C[m][n] += A[m][k] * B[n][k]. Both A and B have K as their Column.
struct MmaAtom {
  /// As the assembly spells it, and as the vendor's dialect does. If the instruction has several
  /// widths, `{0}` stands for N.
  llvm::StringLiteral mnemonic, intrinsic;
  int64_t m, n, k;
  MmaOperand a, b, c;
  /// Multiply-adds in a cycle of one compute unit.
  int64_t rate;
  /// If not zero, N may be any multiple of `n` up to this. C's items then repeat along N.
  int64_t widestN = 0;

  /// How many waves execute one instruction together.
  int64_t waves() const { return c.layout->inputSize(Dim::Wave); }
};

/// What a wave multiplies at once: each lane gives one chunk (CopyAtom.h) of each operand, which is
/// one read of shared memory. That is a `simt.mma`, and may take several instructions:
///
///   v_mfma_f32_16x16x16_f16 has half a chunk in each lane, so two follow each other along K.
///   mma.sync.m16n8k16 has a chunk of A and half a chunk of B, so two lie side by side along N.
///
/// The exception is an instruction that takes more than a chunk of an operand from each lane.
struct Fragment {
  static Fragment of(const MmaAtom &atom);
  /// For types without an instruction: each lane forms the outer product of its two chunks.
  static Fragment ofOuterProducts(int64_t waveSize, int64_t elementBits);

  /// Null for plain multiply-adds.
  const MmaAtom *atom;
  int64_t m, n, k;
  Layout lhs, rhs, accumulator;

  /// A lane's share of the accumulator.
  int64_t items() const { return accumulator.inputSize(Dim::Item); }
};

} // namespace tw::gpu
