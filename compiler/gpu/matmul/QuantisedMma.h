// Matrix instructions that multiply small floats as they are stored.
//
// Their operands go through shared memory as plain bytes, so an operand of 4 bits has half as many
// columns there as it has elements along K. A lane gives 32 elements to AMD's f8f6f4 instructions:
// one chunk of fp4, or two chunks of fp8. It also gives each side one scale, of a block that other
// lanes may hold, so scales have stages of their own (pipeline/ScaleStager.h).
#pragma once

#include "compiler/gpu/Chip.h"
#include "compiler/kernel/cores/Quantised.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tw::gpu {

/// The first of the chip's instructions for these two small floats, with that M if one is given.
const MmaAtom *quantisedAtom(const Chip &chip, mlir::Type lhs, mlir::Type rhs,
                             std::optional<int64_t> m = std::nullopt);

struct QuantisedMma {
  struct Operand {
    /// As the instruction reads it.
    mlir::Type format;
    /// What is staged, and the loops that count its bytes along K.
    kernel::Expr bytes;
    kernel::Loops k;
    /// The E8M0 of an element's block, over the matmul's own K. Null if there is none.
    kernel::Expr scale = nullptr;
    /// Whether `bytes` are E4M3FN, and must go through `recodeAsFnuz`.
    bool isRecoded = false;

    int64_t bits() const { return kernel::storageBits(format); }
    /// What an element takes in a stage, with its share of a scale.
    double stagedBytes(const MmaOperand &taken) const {
      return double(bits()) / 8 + (scale ? 1 / double(taken.scales->block) : 0);
    }
  };

  /// Nothing unless one of the chip's instructions gives exactly these operands' products.
  static std::optional<QuantisedMma> match(kernel::Pool &pool, const Chip &chip, kernel::Expr lhs,
                                           kernel::Expr rhs, llvm::ArrayRef<kernel::Loop> k);

  const MmaAtom *atom(const Chip &chip, std::optional<int64_t> m = std::nullopt) const {
    return quantisedAtom(chip, lhs.format, rhs.format, m);
  }
  /// The instruction's sums must be multiplied by two to this power.
  int exponent() const { return lhs.isRecoded + rhs.isRecoded; }

  Operand lhs, rhs;
};

/// fp8 operands, apart from scales that are applied to each step's sums (SumScales.h).
struct BlockScaled {
  /// Nothing unless a scale varies along K, and none does within a step. The elements are to be
  /// staged in `bits` bits, which is 8 or 16.
  static std::optional<BlockScaled> match(kernel::Pool &pool, const Chip &chip, kernel::Expr lhs,
                                          kernel::Expr rhs, llvm::ArrayRef<kernel::Loop> k,
                                          int64_t bits);

  /// All are f32. A scale may be null.
  kernel::Expr lhs, rhs, lhsScale, rhsScale;
};

struct SmallFloats {
  /// Set if an instruction takes the elements as they are.
  std::optional<QuantisedMma> quantised;
  std::optional<BlockScaled> blockScaled = std::nullopt;
};
/// Rewrites a matmul of small floats for the chip, and updates `matmul`. If no instruction takes
/// the operands as they are, they become 16 bits wide where that is exact.
SmallFloats prepareSmallFloats(kernel::Kernel &kernel, kernel::Pool &pool,
                               kernel::Contraction &matmul, const Chip &chip);

/// How a lane's share of a fragment's operand lies in a stage of bytes.
struct ByteChunks {
  /// `layout` is that of the operand, whose elements have `bits` bits.
  ByteChunks(const Layout &layout, int64_t bits);

  /// That of the first chunk, with bytes as the Items and Columns.
  Layout first;
  /// How many bytes along K each chunk lies from the first.
  llvm::SmallVector<int64_t, 2> distances;
};

/// A vector of E4M3FN bytes as the E4M3FNUZ of half their values.
mlir::Value recodeAsFnuz(mlir::ImplicitLocOpBuilder &b, mlir::Value bytes);

} // namespace tw::gpu
