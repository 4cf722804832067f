#include "compiler/gpu/matmul/QuantisedMma.h"

#include "compiler/codegen/Evaluator.h"
#include "compiler/gpu/layout/StageLayout.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// Nothing unless the instruction has all that the operand needs.
std::optional<QuantisedMma::Operand> operandFor(Pool &pool, const Quantised &given, Type format,
                                                const MmaOperand &taken, ArrayRef<Loop> k) {
  QuantisedMma::Operand operand{format, given.storage, Loops(k), given.blockExponent(pool),
                                format != given.format};
  if (given.zeroPoint || given.outerScale ||
      (given.blockScale &&
       !(operand.scale && taken.scales && given.block % taken.scales->block == 0)))
    return std::nullopt;
  if (operand.bits() == 8)
    return operand;
  std::optional<Index> bytes = tripCount(k).exactDiv(2);
  if (!bytes)
    return std::nullopt;
  operand.k = {{k[0].id, *bytes}};
  operand.bytes = packedPairs(pool, given.storage, k, operand.k[0]);
  return operand;
}

/// Of the four conversions between the two flavours of fp8, only this one loses nothing. FNUZ has
/// no infinity for E5M2's, and its largest numbers are the others' NaNs.
Type otherFlavour(Type format) {
  return isa<Float8E4M3FNType>(format) ? Float8E4M3FNUZType::get(format.getContext()) : format;
}

/// The types to widen to, the better first. Every GPU converts to f16 in one instruction, but one
/// that flushes denormals is fast only for an f16 below 64 (Denormals.h).
std::array<Type, 2> halvesOf(const Chip &chip, Pool &pool) {
  Type half = Float16Type::get(pool.context), brain = BFloat16Type::get(pool.context);
  return chip.flushesHalves ? std::array{brain, half} : std::array{half, brain};
}

} // namespace

const MmaAtom *quantisedAtom(const Chip &chip, Type lhs, Type rhs, std::optional<int64_t> m) {
  auto found = llvm::find_if(chip.mmaAtoms, [&](const MmaAtom &atom) {
    return atom.waves() == 1 && m.value_or(atom.m) == atom.m && atom.a.type.is(lhs) &&
           atom.b.type.is(rhs);
  });
  return found == chip.mmaAtoms.end() ? nullptr : &*found;
}

std::optional<QuantisedMma> QuantisedMma::match(Pool &pool, const Chip &chip, Expr lhs, Expr rhs,
                                                ArrayRef<Loop> k) {
  std::optional<Quantised> a = matchQuantised(pool, lhs, k), b = matchQuantised(pool, rhs, k);
  if (!a || !b || !a->isFloat() || !b->isFloat())
    return std::nullopt;
  for (auto [aFormat, bFormat] : {std::pair(a->format, b->format),
                                  std::pair(otherFlavour(a->format), otherFlavour(b->format))}) {
    const MmaAtom *atom = quantisedAtom(chip, aFormat, bFormat);
    if (!atom)
      continue;
    std::optional<Operand> left = operandFor(pool, *a, aFormat, atom->a, k);
    std::optional<Operand> right = operandFor(pool, *b, bFormat, atom->b, k);
    if (left && right)
      return QuantisedMma{*left, *right};
  }
  return std::nullopt;
}

std::optional<BlockScaled> BlockScaled::match(Pool &pool, const Chip &chip, Expr lhs, Expr rhs,
                                              ArrayRef<Loop> k, int64_t bits) {
  std::optional<Quantised> a = matchQuantised(pool, lhs, k), b = matchQuantised(pool, rhs, k);
  auto suits = [&](const std::optional<Quantised> &side) {
    return side && side->isFloat() && storageBits(side->format) == 8 && !side->zeroPoint &&
           (!side->blockScale || side->block * bits >= lineChunks * chunkBytes * 8);
  };
  if (!suits(a) || !suits(b) || (!a->blockScale && !b->blockScale))
    return std::nullopt;
  auto elements = [&](const Quantised &side) {
    Expr value = Quantised{side.storage, side.format}.inner(pool);
    return bits == 8 ? value
                     : pool.resize(pool.resize(value, halvesOf(chip, pool)[0]), value->type);
  };
  auto scale = [&](const Quantised &side) {
    if (side.blockScale && side.outerScale)
      return pool.combine(Combiner::Mul, side.blockScale, side.outerScale);
    return side.blockScale ? side.blockScale : side.outerScale;
  };
  return BlockScaled{elements(*a), elements(*b), scale(*a), scale(*b)};
}

SmallFloats prepareSmallFloats(Kernel &kernel, Pool &pool, Contraction &c, const Chip &chip) {
  orderForBlocks(pool, c);
  factorOutScales(kernel, pool, c);
  if (std::optional<QuantisedMma> own = QuantisedMma::match(pool, chip, c.lhs, c.rhs, c.k))
    return {own};
  if (auto apart = BlockScaled::match(pool, chip, c.lhs, c.rhs, c.k, 8))
    if (auto own = QuantisedMma::match(pool, chip, apart->lhs, apart->rhs, c.k))
      return {own, apart};
  for (Type half : halvesOf(chip, pool))
    if (widenTo16Bits(kernel, pool, c, half))
      return {};
  return {std::nullopt, BlockScaled::match(pool, chip, c.lhs, c.rhs, c.k, 16)};
}

ByteChunks::ByteChunks(const Layout &layout, int64_t bits) {
  auto inBytes = [&](const Point &input) {
    Point element = layout.at(input);
    return Point{.row = element.row, .column = element.column * bits / 8};
  };
  std::vector<Point> lanes;
  for (int64_t lane = 1; lane < layout.inputSize(Dim::Lane); lane *= 2)
    lanes.push_back(inBytes({.lane = lane}));
  first = Layout::run(Dim::Item, Dim::Column, chunkBytes) ^ Layout::ofBits(Dim::Lane, lanes);
  for (int64_t item = 0; item < layout.inputSize(Dim::Item); item += chunkElements(bits))
    distances.push_back(inBytes({.item = item}).column);
}

// FNUZ's bias is greater by one, so the same bits are worth half. Only two kinds of byte change:
//
//   0x80, which is -0, becomes 0x00       0x7F and 0xFF, which are NaN, become 0x80
//
// This works on four bytes at once. No sum carries out of its byte, and each test ends in the top
// bit.
Value recodeAsFnuz(ImplicitLocOpBuilder &b, Value bytes) {
  auto type = VectorType::get(codegen::widthOf(bytes) / 4, b.getI32Type());
  auto words = [&](uint32_t word) -> Value {
    return arith::ConstantOp::create(b, DenseElementsAttr::get(type, APInt(32, word)));
  };
  auto eachByte = [&](uint32_t byte) { return words(byte * 0x01010101); };
  auto both = [&](Value x, Value y) -> Value { return arith::AndIOp::create(b, x, y); };
  auto sum = [&](Value x, Value y) -> Value { return arith::AddIOp::create(b, x, y); };

  Value given = LLVM::BitcastOp::create(b, type, bytes);
  Value magnitude = both(given, eachByte(0x7F));
  Value isNan = both(sum(magnitude, eachByte(0x01)), eachByte(0x80));
  Value isNotZero = both(sum(magnitude, eachByte(0x7F)), eachByte(0x80));
  // One more makes a NaN's magnitude 0x80.
  magnitude = sum(magnitude, arith::ShRUIOp::create(b, isNan, words(7)));
  Value recoded = arith::OrIOp::create(b, magnitude, both(given, isNotZero));
  return LLVM::BitcastOp::create(b, bytes.getType(), recoded);
}

} // namespace tw::gpu
