// Each side is rows of K small floats with one or two levels of scales. A scale for blocks of K
// multiplies the elements, and any other multiplies the sums.
#include "compiler/input/build/Bits.h"
#include "compiler/input/torch/SmallFloats.h"
#include "compiler/ir/SmallFloats.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

/// By the numbers of PyTorch's ScalingType and SwizzleType.
enum Recipe : uint8_t { TensorWise, RowWise, Block1x16, Block1x32, Block1x128, Block128x128 };
enum Swizzle : uint8_t { NoSwizzle, Swizzle32x4x4 };

struct Side {
  /// Rows of K elements.
  Value values;
  /// Of the sums.
  Values scales = {};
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

/// `scaleAt` gets an element's row and its place along K.
Value timesScales(Call &c, Value values, function_ref<Num(const Num &, const Num &)> scaleAt) {
  Type f32 = c.b.getF32Type();
  return c.generate(c.shapeOf(values), f32, [&](const Nums &at) {
    return c.read(values, at).to(f32) * scaleAt(at[0], at[1]).to(f32);
  });
}

/// MX and NVFP4. A swizzled tile holds 4 blocks of each of 128 rows, and rows that are 32 apart
/// share 16 bytes.
Value timesByteScales(Call &c, Value values, Value scales, int64_t block, int64_t swizzle) {
  constexpr int64_t tileRows = 128, tileBlocks = 4, nearRows = 32;
  if (!ir::isSmallFloat(elementOf(scales)) || (swizzle != NoSwizzle && swizzle != Swizzle32x4x4))
    reject("needs float8 scales that are row-major or in SWIZZLE_32_4_4");
  Num rows = c.size(values, 0), blocks = ceilDiv(c.size(values, 1), block);
  Num tilesInRow = ceilDiv(blocks, tileBlocks);
  Num padded = ceilDiv(rows, tileRows) * tilesInRow * (tileRows * tileBlocks);
  Value flat = c.flatten(scales);
  Num fits = equal(c.size(flat, 0), padded);
  // PyTorch wants room for whole tiles even where the scales are row-major.
  if (swizzle == NoSwizzle)
    fits = (fits & equal(blocks % tileBlocks, 0)) | equal(c.size(flat, 0), rows * blocks);
  c.require(fits, "one scale for each block of " + Twine(block) + " elements");
  return timesScales(c, values, [&](const Num &row, const Num &k) {
    Num column = k / block;
    if (swizzle == NoSwizzle)
      return c.read(flat, row * blocks + column);
    Num tile = row / tileRows * tilesInRow + column / tileBlocks;
    Num inTile = row % nearRows * (tileRows / nearRows) + row % tileRows / nearRows;
    return c.read(flat, (tile * tileRows + inTile) * tileBlocks + column % tileBlocks);
  });
}

/// DeepSeek's. Those of single rows are [rows, blocks]. Those of square tiles have the blocks
/// first, and may have too many.
Value timesFloatScales(Call &c, Value values, Value scales, bool isSquare, int64_t swizzle) {
  constexpr int64_t block = 128;
  if (!elementOf(scales).isF32() || rankOf(scales) != 2 || swizzle != NoSwizzle)
    reject("needs a matrix of f32 scales for blocks of 128");
  Num rows = c.size(values, 0), blocks = ceilDiv(c.size(values, 1), block);
  c.require(isSquare
                ? (c.size(scales, 0) >= blocks) & equal(c.size(scales, 1), ceilDiv(rows, block))
                : equal(c.size(scales, 0), rows) & equal(c.size(scales, 1), blocks),
            "one scale for each block of 128 elements");
  return timesScales(c, values, [&](const Num &row, const Num &k) {
    return c.read(scales, isSquare ? Nums{k / block, row / block} : Nums{row, k / block});
  });
}

/// `axis` is the result's dimension that the side's rows become.
void addScales(Call &c, Side &side, Value scales, int64_t axis, int64_t recipe, int64_t swizzle) {
  if (recipe == Block1x16 || recipe == Block1x32) {
    side.values = timesByteScales(c, side.values, scales, recipe == Block1x16 ? 16 : 32, swizzle);
    return;
  }
  if (recipe == Block1x128 || recipe == Block128x128) {
    side.values = timesFloatScales(c, side.values, scales, recipe == Block128x128, swizzle);
    return;
  }
  if ((recipe != TensorWise && recipe != RowWise) || !elementOf(scales).isF32())
    reject("needs f32 scales for each tensor or row, or scales for blocks");
  Shape shape{1, 1};
  if (recipe == RowWise)
    shape[axis] = c.size(side.values, 0);
  c.require(equal(productOf(c.shapeOf(scales)), shape[axis]),
            "a scale for each tensor or each row");
  side.scales.push_back(c.reshape(scales, shape));
}

Value multiply(Call &c, const Side &lhs, const Side &rhs, Value bias) {
  Type f32 = c.b.getF32Type();
  Shape shape{c.size(lhs.values, 0), c.size(rhs.values, 0)};
  Subscripts at = c.loops(0, 3);
  Values inputs{c.generic(3, {{lhs.values, {at[0], at[2]}}, {rhs.values, {at[1], at[2]}}},
                          {c.full(shape, f32, 0), c.loops(0, 2)},
                          [&](const Nums &v) { return v[2] + v[0].to(f32) * v[1].to(f32); })};
  llvm::append_range(inputs, lhs.scales);
  llvm::append_range(inputs, rhs.scales);
  if (bias)
    inputs.push_back(bias);
  return c.map(inputs, shape, c.element(), [&](const Nums &v) {
    Num scaled = productOf(ArrayRef(v).drop_back(bias ? 1 : 0));
    return bias ? scaled + v.back().to(f32) : scaled;
  });
}

} // namespace

Results scaledMatmul(Call &c) {
  // Whether and how it applies is up to each device's kernel.
  if (c.has(5) && ir::isSmallFloat(c.element()))
    reject("is not supported with a scale for its result");
  // Where blocks' scales lie depends on the device, so the Python package names their recipes.
  auto side = [&](Value x, Value scale, int64_t axis) {
    bool isSingle = llvm::all_of(typeOf(scale).getShape(), [](int64_t size) { return size == 1; });
    if (!isSingle && (rankOf(scale) != 2 || typeOf(scale).getDimSize(1 - axis) != 1))
      reject("needs a scale for each tensor or each row");
    Side made{elementsOf(c, x)};
    addScales(c, made, scale, axis, isSingle ? TensorWise : RowWise, NoSwizzle);
    return made;
  };
  Side lhs = side(c.tensor(0), c.tensor(2), 0),
       rhs = side(transposed(c, c.tensor(1)), c.tensor(3), 1);
  return multiply(c, lhs, rhs, c.tensorIfAny(4));
}

Results scaledMatmulByRecipe(Call &c) {
  SmallVector<int64_t> summed = c.has(10) ? c.integers(10) : SmallVector<int64_t>();
  if (!summed.empty() && (summed.size() != 2 || Call::wrapAxis(summed[0], 2) != 1 ||
                          Call::wrapAxis(summed[1], 2) != 0))
    reject("needs a `contraction_dim` of (1, 0)");
  // A side has its scales, their recipes and their swizzles in three lists.
  auto side = [&](Value x, unsigned lists, int64_t axis) {
    Values scales = c.tensors(lists);
    SmallVector<int64_t> recipes = c.integers(lists + 1), swizzles = c.integers(lists + 2);
    if (scales.empty() || recipes.size() != scales.size())
      reject("needs a recipe for each level of scales");
    swizzles.resize(scales.size(), NoSwizzle);
    Side made{elementsOf(c, x)};
    for (auto [level, recipe, swizzle] : llvm::zip_equal(scales, recipes, swizzles))
      addScales(c, made, level, axis, recipe, swizzle);
    return made;
  };
  Side lhs = side(c.tensor(0), 2, 0), rhs = side(transposed(c, c.tensor(1)), 5, 1);
  return multiply(c, lhs, rhs, c.tensorIfAny(8));
}

} // namespace tw::input::torch
