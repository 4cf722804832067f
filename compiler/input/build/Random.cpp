#include "compiler/input/build/Random.h"

#include "compiler/input/Rewriting.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace tw::input {
namespace {

constexpr int rounds = 10;
constexpr std::array<int64_t, 2> multipliers{0xD2511F53, 0xCD9E8D57};
constexpr std::array<int64_t, 2> keySteps{0x9E3779B9, 0xBB67AE85};

/// The 128 random bits of one element, as four i32.
class Block {
public:
  Block(Tensors &t, const Num &seed, const Num &position, int64_t stream)
      : i32(t.b.getI32Type()), i64(t.b.getI64Type()),
        words{low(position), high(position), low(stream), high(stream)} {
    for (Num &word : words)
      word = Num(t.b, word.as(i32, t.b));
    Nums key{low(seed), high(seed)};
    for (int round = 0; round < rounds; ++round) {
      Num first = words[0].zeroExtended(i64) * multipliers[0];
      Num second = words[2].zeroExtended(i64) * multipliers[1];
      words = {high(second) ^ words[1] ^ key[0], low(second), high(first) ^ words[3] ^ key[1],
               low(first)};
      key = {key[0] + keySteps[0], key[1] + keySteps[1]};
    }
  }

  /// Half `which` of the block, as an i64.
  Num half(size_t which) const {
    return words[2 * which + 1].zeroExtended(i64) << 32 | words[2 * which].zeroExtended(i64);
  }

  /// A multiple of 2^-bits in [0, 1), from that half.
  Num fraction(size_t which, int bits, Type type) const {
    Num top = bits < 32 ? logicalShiftRight(words[2 * which + 1], 32 - bits)
                        : logicalShiftRight(half(which), 64 - bits);
    return top.to(type) * std::ldexp(1.0, -bits);
  }

private:
  Num low(const Num &wide) const { return wide.to(i32); }
  Num high(const Num &wide) const { return logicalShiftRight(wide, 32).to(i32); }

  Type i32, i64;
  Nums words;
};

Value fromBlocks(Tensors &t, const Draw &draw, function_ref<Num(const Block &)> formula) {
  if (rankOf(draw.seed) != 0 || !elementOf(draw.seed).isSignlessInteger(64))
    reject("needs one 64-bit integer as its seed");
  return t.map(draw.seed, draw.shape, draw.element, [&](const Nums &seed) {
    Num position = 0;
    for (auto [index, size] : llvm::zip_equal(t.position(std::ssize(draw.shape)), draw.shape))
      position = position * size + index;
    return formula(Block(t, seed[0], position, draw.stream));
  });
}

int precisionOf(Type type) {
  auto real = dyn_cast<FloatType>(type);
  if (!real || real.getWidth() < 16)
    reject("is not supported on " + describe(type));
  return int(real.getFPMantissaWidth());
}

} // namespace

Value drawUniform(Tensors &t, const Draw &draw) {
  int bits = precisionOf(draw.element);
  return fromBlocks(t, draw, [&](const Block &block) {
    return block.fraction(0, bits, computeType(draw.element));
  });
}

/// The Box-Muller transform. In f32 its 31 bits reach 6.6 standard deviations.
Value drawNormal(Tensors &t, const Draw &draw) {
  Type type = computeType(draw.element);
  int bits = std::max(precisionOf(draw.element), 31);
  return fromBlocks(t, draw, [&](const Block &block) {
    Num positive = block.fraction(0, bits, type) + std::ldexp(1.0, -bits - 1);
    Num angle = block.fraction(1, precisionOf(type), type) * (2 * std::numbers::pi);
    return math("sqrt", -2.0 * math("log", positive)) * math("cos", angle);
  });
}

Value drawIntegers(Tensors &t, const Draw &draw, const Num &low, const Num &high) {
  t.require(low < high, "a lower bound that is below the upper one");
  return fromBlocks(t, draw, [&](const Block &block) {
    return low + Num::apply("arith.remui", "", {block.half(0), high - low});
  });
}

} // namespace tw::input
