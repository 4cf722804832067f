#include "compiler/input/torch/SmallFloats.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/build/Bits.h"
#include "compiler/ir/SmallFloats.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

Num bitcast(ImplicitLocOpBuilder &b, Value value, Type type) {
  return {b, arith::BitcastOp::create(b, type, value)};
}

/// PyTorch rounds to the nearest power of two, and ties up. Below 2^-126 the exponent's field is 0,
/// which stands for 2^-127, so the middle lies at three quarters of the fraction.
Value nearestPowerOfTwo(ImplicitLocOpBuilder &b, const Num &x, Type e8m0) {
  constexpr int64_t fractionBits = 23, quarter = 1 << (fractionBits - 2), special = 0xFF;
  Num magnitude = bitcast(b, x.as(b.getF32Type(), b), b.getI32Type()) & INT32_MAX;
  Num exponent = magnitude >> fractionBits;
  Num rounded = (magnitude + select(equal(exponent, 0), quarter, 2 * quarter)) >> fractionBits;
  Value byte = select(equal(exponent, special), special, rounded).as(b.getI8Type(), b);
  return arith::BitcastOp::create(b, e8m0, byte);
}

/// Unlike `arith.truncf`, PyTorch goes through f32, saturates E4M3FN, and sets every bit of an
/// E5M2's NaN.
Value narrowed(ImplicitLocOpBuilder &b, const Num &x, Type type) {
  if (isa<Float8E8M0FNUType>(type))
    return nearestPowerOfTwo(b, x, type);
  if (isa<Float8E4M3FNType>(type)) {
    constexpr double largest = 448;
    return select(x > largest, largest, select(x < -largest, -largest, x)).as(type, b);
  }
  Value small = x.as(type, b);
  if (!isa<Float8E5M2Type>(type))
    return small;
  Num bits = bitcast(b, small, b.getI8Type());
  return arith::BitcastOp::create(b, type, select(isNan(x), bits | 1, bits).as(b.getI8Type(), b));
}

/// By the numbers of PyTorch's ScalingType and SwizzleType.
enum Recipe : uint8_t { TensorWise = 0, RowWise = 1, BlockWise1x32 = 3 };
enum Swizzle : uint8_t { NoSwizzle = 0, Swizzle32x4x4 = 1 };
constexpr int64_t mxBlock = 32;

/// One side of a scaled matmul.
struct Side {
  /// Rows of K elements.
  Value values;
  /// Of the sum, or null.
  Value scale;
};

/// `x` has K last.
Value elementsOf(Call &c, Value x) {
  if (rankOf(x) != 2)
    reject("needs two matrices");
  if (elementOf(x).isUnsignedInteger(8))
    return reinterpret(c, x, {c.size(x, 0), c.size(x, 1) * 2}, c.b.getType<Float4E2M1FNType>());
  if (!ir::isSmallFloat(elementOf(x)))
    reject("needs matrices of float8 or float4");
  return x;
}

Value transposed(Call &c, Value x) { return rankOf(x) == 2 ? c.permute(x, {1, 0}) : x; }

/// A swizzled tile holds 4 blocks of each of 128 rows. Rows that are 32 apart share 16 bytes.
Value timesBlockScales(Call &c, Value values, Value scales, int64_t swizzle) {
  constexpr int64_t tileRows = 128, tileBlocks = 4, nearRows = 32;
  if (!isa<Float8E8M0FNUType>(elementOf(scales)) ||
      (swizzle != NoSwizzle && swizzle != Swizzle32x4x4))
    reject("needs float8_e8m0fnu scales that are row-major or in SWIZZLE_32_4_4");
  Num rows = c.size(values, 0), blocks = ceilDiv(c.size(values, 1), mxBlock);
  Num tilesInRow = ceilDiv(blocks, tileBlocks);
  Num count = swizzle == NoSwizzle ? rows * blocks
                                   : ceilDiv(rows, tileRows) * tilesInRow * (tileRows * tileBlocks);
  Value flat = c.flatten(scales);
  c.require(equal(c.size(flat, 0), count), "one scale for each block of 32 elements");
  Type f32 = c.b.getF32Type();
  return c.generate(c.shapeOf(values), f32, [&](const Nums &at) {
    Num row = at[0], block = at[1] / mxBlock, place = row * blocks + block;
    if (swizzle != NoSwizzle) {
      Num tile = row / tileRows * tilesInRow + block / tileBlocks;
      Num inTile = row % nearRows * (tileRows / nearRows) + row % tileRows / nearRows;
      place = (tile * tileRows + inTile) * tileBlocks + block % tileBlocks;
    }
    return c.read(values, at).to(f32) * c.read(flat, place).to(f32);
  });
}

/// `axis` is the result's dimension that the rows of `x` become.
Side sideOf(Call &c, Value x, Value scale, int64_t axis, int64_t recipe, int64_t swizzle) {
  Value values = elementsOf(c, x);
  if (recipe == BlockWise1x32)
    return {timesBlockScales(c, values, scale, swizzle)};
  if ((recipe != TensorWise && recipe != RowWise) || !elementOf(scale).isF32())
    reject("needs f32 scales for each tensor or row, or MX scales");
  Shape shape{1, 1};
  if (recipe == RowWise)
    shape[axis] = c.size(values, 0);
  c.require(equal(productOf(c.shapeOf(scale)), shape[axis]), "a scale for each tensor or each row");
  return {values, c.reshape(scale, shape)};
}

Value multiply(Call &c, const Side &lhs, const Side &rhs, Value bias) {
  Type f32 = c.b.getF32Type();
  Shape shape{c.size(lhs.values, 0), c.size(rhs.values, 0)};
  Subscripts at = c.loops(0, 3);
  Value sums = c.generic(3, {{lhs.values, {at[0], at[2]}}, {rhs.values, {at[1], at[2]}}},
                         {c.full(shape, f32, 0), c.loops(0, 2)},
                         [&](const Nums &v) { return v[2] + v[0].to(f32) * v[1].to(f32); });
  Values inputs{sums};
  llvm::copy_if(Values{lhs.scale, rhs.scale, bias}, std::back_inserter(inputs),
                [](Value input) { return bool(input); });
  return c.map(inputs, shape, c.element(), [&](const Nums &v) {
    Num scaled = productOf(ArrayRef(v).drop_back(bias ? 1 : 0));
    return bias ? scaled + v.back().to(f32) : scaled;
  });
}

} // namespace

void narrowAsPyTorch(Operation *previous, Operation *op) {
  if (llvm::none_of(op->getResultTypes(), ir::isSmallFloat))
    return;
  std::vector<Operation *> made;
  for (Operation *root = op->getPrevNode(); root != previous; root = root->getPrevNode())
    llvm::append_range(made, opsIn(root));
  for (Operation *cast : made) {
    if (!isa<arith::TruncFOp, arith::SIToFPOp, arith::UIToFPOp>(cast) ||
        !ir::isSmallFloat(cast->getResult(0).getType()))
      continue;
    auto b = before(cast);
    Value single = isa<arith::TruncFOp>(cast) ? Num(b, cast->getOperand(0)).as(b.getF32Type(), b)
                                              : createNamed(b, cast->getName().getStringRef(),
                                                            cast->getOperand(0), b.getF32Type());
    replace(cast, narrowed(b, Num(b, single), cast->getResult(0).getType()));
  }
}

Results scaledMatmul(Call &c) {
  // Whether and how it applies is up to each device's kernel.
  if (c.has(5) && ir::isSmallFloat(c.element()))
    reject("is not supported with a scale for its result");
  // Where blocks' scales lie depends on the device.
  auto recipeOf = [&](Value scale, int64_t axisOfK) {
    if (llvm::all_of(typeOf(scale).getShape(), [](int64_t size) { return size == 1; }))
      return TensorWise;
    if (rankOf(scale) != 2 || typeOf(scale).getDimSize(axisOfK) != 1)
      reject("needs a scale for each tensor or each row");
    return RowWise;
  };
  Side lhs = sideOf(c, c.tensor(0), c.tensor(2), 0, recipeOf(c.tensor(2), 1), NoSwizzle);
  Side rhs =
      sideOf(c, transposed(c, c.tensor(1)), c.tensor(3), 1, recipeOf(c.tensor(3), 0), NoSwizzle);
  return multiply(c, lhs, rhs, c.tensorIfAny(4));
}

Results scaledMatmulByRecipe(Call &c) {
  if (c.has(10) && !c.integers(10).empty())
    reject("is not supported with `contraction_dim`");
  // A side has its scales, their recipes and their swizzles in three lists.
  auto side = [&](Value x, unsigned lists, int64_t axis) {
    Values scales = c.tensors(lists);
    SmallVector<int64_t> recipes = c.integers(lists + 1), swizzles = c.integers(lists + 2);
    if (scales.size() != 1 || recipes.size() != 1)
      reject("needs one level of scales");
    return sideOf(c, x, scales[0], axis, recipes[0], swizzles.empty() ? NoSwizzle : swizzles[0]);
  };
  Side lhs = side(c.tensor(0), 2, 0), rhs = side(transposed(c, c.tensor(1)), 5, 1);
  return multiply(c, lhs, rhs, c.tensorIfAny(8));
}

} // namespace tw::input::torch
