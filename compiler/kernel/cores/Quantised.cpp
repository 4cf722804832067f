#include "compiler/kernel/cores/Quantised.h"

#include "compiler/ir/SmallFloats.h"
#include "compiler/kernel/expr/Floats.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
namespace {

constexpr int64_t largestBlock = 128;

Type f32In(Pool &pool) { return Float32Type::get(pool.context); }

Expr times(Pool &pool, Expr value, Expr scale) {
  return value && scale ? pool.combine(Combiner::Mul, value, scale) : value ? value : scale;
}

/// The small float that `expr` widens, or null.
Expr smallFloatUnder(Expr expr) {
  bool widens = expr->is<arith::ExtFOp>() && ir::isSmallFloat(expr->operands[0]->type);
  return widens && expr->operands[0]->is<arith::BitcastOp>() ? expr->operands[0] : nullptr;
}

class Matcher {
public:
  Matcher(Pool &pool, LoopSet k) : pool(pool), k(k) {}

  std::optional<Quantised> match(Expr value) {
    if (value->type.isF64() || --budget < 0)
      return std::nullopt;
    if (isCast(value))
      return match(value->operands[0]);
    if (Expr small = smallFloatUnder(value); small && !isa<Float8E8M0FNUType>(small->type))
      return Quantised{small->operands[0], small->type};
    if (value->is<arith::SIToFPOp, arith::UIToFPOp>())
      return matchInteger(value);
    if (value->is<arith::MulFOp>())
      return matchScaled(value->operands[0], value->operands[1]);
    if (value->is<arith::SubFOp>())
      return matchShifted(value->operands[0], value->operands[1]);
    if (value->is<arith::SelectOp>() && value->operands[2]->isZero())
      return matchPadded(value->operands[0], value->operands[1]);
    return std::nullopt;
  }

private:
  std::optional<Quantised> matchInteger(Expr conversion) {
    auto [storage, isUnsigned] = narrowed(conversion->operands[0]);
    bool readsUnsigned = conversion->is<arith::UIToFPOp>();
    unsigned bits = storage->type.getIntOrFloatBitWidth();
    if (bits > 8 || (readsUnsigned && conversion->operands[0]->is<arith::ExtSIOp>()))
      return std::nullopt;
    auto sign = readsUnsigned || isUnsigned ? IntegerType::Unsigned : IntegerType::Signed;
    return Quantised{storage, IntegerType::get(pool.context, bits, sign)};
  }

  /// A scale may be a small float too, but has fewer elements than what it scales.
  std::optional<Quantised> matchScaled(Expr value, Expr scale) {
    if (value->varies != scale->varies && (value->varies & ~scale->varies).none())
      std::swap(value, scale);
    std::optional<Quantised> found = match(value);
    if (!found) {
      found = match(scale);
      scale = value;
    }
    if (!found || (scale->varies & ~found->storage->varies).any())
      return std::nullopt;
    Expr &own = (scale->varies & k).any() ? found->blockScale : found->outerScale;
    own = times(pool, own, pool.resize(scale, f32In(pool)));
    return found;
  }

  std::optional<Quantised> matchShifted(Expr value, Expr zeroPoint) {
    std::optional<Quantised> found = match(value);
    if (!found || found->zeroPoint || found->blockScale || found->outerScale)
      return std::nullopt;
    found->zeroPoint = pool.resize(zeroPoint, f32In(pool));
    return found;
  }

  /// Padding has no bit set, and a scale of 1, since one that is computed from masked loads might
  /// not be finite.
  std::optional<Quantised> matchPadded(Expr isInside, Expr value) {
    std::optional<Quantised> found = match(value);
    if (!found || found->zeroPoint)
      return std::nullopt;
    found->storage = pool.select(isInside, found->storage, pool.zero(found->storage->type));
    auto padded = [&](Expr scale) {
      return pool.select(isInside, scale, pool.real(scale->type, 1));
    };
    if (found->blockScale)
      found->blockScale = padded(found->blockScale);
    if (found->outerScale && (found->outerScale->varies & isInside->varies).any())
      found->blockScale =
          times(pool, found->blockScale, padded(std::exchange(found->outerScale, nullptr)));
    return found;
  }

  Pool &pool;
  LoopSet k;
  /// Products may share their factors, level after level.
  int budget = 32;
};

int64_t blockOf(Pool &pool, Expr scale, ArrayRef<Loop> k) {
  constexpr LoopId anyBlock = LoopId::probe(0), inBlock = LoopId::probe(1);
  int64_t block = largestBlock;
  for (; block > 1; block /= 2) {
    Index first = Index::loop(anyBlock, tripCount(k).ceilDiv(block)) * block;
    if (!Rewriter(pool).set(k, first + Index::loop(inBlock, block))(scale)->varies[inBlock])
      break;
  }
  return block;
}

Expr exponentOf(Pool &pool, Expr scale) {
  scale = uncast(scale);
  if (scale->is<arith::SelectOp>() && numberOf(scale->operands[2]) == 1) {
    Expr chosen = exponentOf(pool, scale->operands[1]);
    return chosen
               ? pool.select(scale->operands[0], chosen, pool.integer(chosen->type, unitExponent))
               : nullptr;
  }
  Expr small = smallFloatUnder(scale);
  return small && isa<Float8E8M0FNUType>(small->type) ? small->operands[0] : nullptr;
}

/// Makes the contraction's sum that of `lhs` times `rhs`, followed by `scale` if there is one.
void replaceSum(Kernel &kernel, Pool &pool, Contraction &c, Expr lhs, Expr rhs,
                Expr scale = nullptr) {
  Expr sum = pool.reduce(Combiner::Add, c.k, pool.combine(Combiner::Mul, lhs, rhs));
  kernel.stores = Rewriter(pool).replace(c.accumulator, times(pool, sum, scale))(kernel.stores);
  c.accumulator = sum;
  c.lhs = lhs;
  c.rhs = rhs;
}

/// An E2M1 times an E4M3 has six significant bits, and lies within f16's normal range.
bool isNvfp4(const Quantised &operand) {
  Expr scale = uncast(operand.blockScale);
  if (scale->is<arith::SelectOp>() && numberOf(scale->operands[2]) == 1)
    scale = uncast(scale->operands[1]);
  Expr small = smallFloatUnder(scale);
  return isa<Float4E2M1FNType>(operand.format) && small && isa<Float8E4M3FNType>(small->type);
}

/// `operand` as a widening of a `half`, or null if that would round it.
Expr throughHalf(Pool &pool, Expr operand, Type half, ArrayRef<Loop> k) {
  if (narrowed(operand).value->type == half)
    return operand;
  std::optional<Quantised> found = matchQuantised(pool, operand, k);
  if (!found || found->zeroPoint || found->outerScale)
    return nullptr;
  // Any power of two needs bf16's range.
  if (found->blockScale && !isNvfp4(*found) && !(half.isBF16() && found->blockExponent(pool)))
    return nullptr;
  return pool.resize(pool.resize(found->inner(pool), half), operand->type);
}

/// The distance of a shift, which the pool does not fold.
std::optional<int64_t> constantOf(Expr expr) {
  if (expr->is<arith::TruncIOp>())
    return constantOf(expr->operands[0]);
  if (expr->kind != Node::Constant)
    return std::nullopt;
  return cast<IntegerAttr>(expr->attribute).getValue().getSExtValue();
}

/// The byte of which `nibble` is the four bits from `place`, or null.
Expr byteAround(Expr nibble, int64_t place) {
  if (!nibble->is<arith::TruncIOp>() || !nibble->operands[0]->type.isInteger(8))
    return nullptr;
  Expr byte = nibble->operands[0];
  if (byte->is<arith::ShRUIOp>() && constantOf(byte->operands[1]) == place)
    return byte->operands[0];
  return place == 0 ? byte : nullptr;
}

/// Where the two were taken from one byte, this gives that byte back.
Expr joined(Pool &pool, Expr low, Expr high) {
  Type byte = pool.intType(8);
  if (low->isZero() && high->isZero())
    return pool.zero(byte);
  if (low->is<arith::SelectOp>() && high->is<arith::SelectOp>() &&
      low->operands[0] == high->operands[0])
    return pool.select(low->operands[0], joined(pool, low->operands[1], high->operands[1]),
                       joined(pool, low->operands[2], high->operands[2]));
  if (Expr whole = byteAround(low, 0); whole && whole == byteAround(high, 4))
    return whole;
  if (low->kind == Node::Load && high->kind == Node::Load && low->id == high->id &&
      low->operands == high->operands && high->offset() == low->offset() + 1)
    if (std::optional<Index> offset = low->offset().exactDiv(2))
      return pool.load(low->id, byte, {product(low->shape).ceilDiv(2)}, {*offset}, low->guard(),
                       low->data());
  Expr shifted =
      pool.op<arith::ShLIOp>(byte, {pool.resize(high, byte, false), pool.integer(byte, 4)});
  return pool.combine(Combiner::Or, pool.resize(low, byte, false), shifted);
}

} // namespace

Expr Quantised::inner(Pool &pool) const {
  Type f32 = f32In(pool);
  Expr value = isFloat() ? pool.op<arith::ExtFOp>(f32, pool.op<arith::BitcastOp>(format, storage))
               : format.isUnsignedInteger() ? pool.op<arith::UIToFPOp>(f32, storage)
                                            : pool.op<arith::SIToFPOp>(f32, storage);
  if (zeroPoint)
    value = pool.op<arith::SubFOp>(f32, {value, zeroPoint});
  return times(pool, value, blockScale);
}

Expr Quantised::blockExponent(Pool &pool) const {
  return blockScale ? exponentOf(pool, blockScale) : nullptr;
}

std::optional<Quantised> matchQuantised(Pool &pool, Expr operand, ArrayRef<Loop> k) {
  std::optional<Quantised> found = Matcher(pool, setOf(k)).match(operand);
  if (found && found->blockScale)
    found->block = blockOf(pool, found->blockScale, k);
  return found;
}

bool hasSmallFloats(const Contraction &c) {
  return c.accumulator->type.isF32() && llvm::any_of(postOrder({c.lhs, c.rhs}), smallFloatUnder);
}

void orderForBlocks(Pool &pool, Contraction &c) {
  for (Expr operand : {c.lhs, c.rhs}) {
    std::optional<Quantised> found = matchQuantised(pool, operand, c.k);
    Exprs loads = found ? loadsOf(found->storage) : Exprs();
    if (loads.empty() || (!found->blockScale && storageBits(found->format) == 8))
      continue;
    Index offset = largestLoad(loads, c.k)->offset();
    auto rank = [&](const Loop &loop) {
      constexpr int64_t far = Interval::unbounded;
      bool stepsBlocks = found->blockScale && found->blockScale->varies[loop.id];
      return std::tuple(stepsBlocks, offset.stride(loop.id).value_or(far).valueOr(far), loop.id);
    };
    llvm::sort(c.k, [&](const Loop &a, const Loop &b) { return rank(a) > rank(b); });
    return;
  }
}

void factorOutScales(Kernel &kernel, Pool &pool, Contraction &c) {
  Expr scale = nullptr;
  auto unscaled = [&](Expr operand) {
    std::optional<Quantised> found = matchQuantised(pool, operand, c.k);
    // What is left must still fit 16 bits, if the operand did.
    if (!found || !found->outerScale || found->zeroPoint ||
        (found->blockScale && !found->blockExponent(pool)))
      return operand;
    scale = times(pool, scale, found->outerScale);
    return found->inner(pool);
  };
  Expr lhs = unscaled(c.lhs), rhs = unscaled(c.rhs);
  if (scale)
    replaceSum(kernel, pool, c, lhs, rhs, scale);
}

bool widenTo16Bits(Kernel &kernel, Pool &pool, Contraction &c, Type half) {
  Expr lhs = throughHalf(pool, c.lhs, half, c.k), rhs = throughHalf(pool, c.rhs, half, c.k);
  if (lhs && rhs)
    replaceSum(kernel, pool, c, lhs, rhs);
  return lhs && rhs;
}

Expr packedPairs(Pool &pool, Expr storage, ArrayRef<Loop> k, const Loop &bytes) {
  auto at = [&](int64_t half) { return Rewriter(pool).set(k, bytes.index() * 2 + half)(storage); };
  return joined(pool, at(0), at(1));
}

} // namespace tw::kernel
