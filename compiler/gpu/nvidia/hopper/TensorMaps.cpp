#include "compiler/gpu/nvidia/hopper/TensorMaps.h"

#include "compiler/kernel/expr/Rewriter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu::nvidia {
namespace {

// The limits of cuTensorMapEncodeTiled.
constexpr size_t rankLimit = 5;
constexpr int64_t boxLimit = 256, stepLimit = 8, alignment = 16;

struct Dimension {
  Index index, size;
  bool isGuarded;
};

size_t divisionsIn(const Index &index) {
  size_t count = 0;
  index.walk([&](const Atom &atom) { count += atom.kind == Atom::Quotient; });
  return count;
}

/// The access's dimensions, with those joined that one loop was spread over. Nothing if it has a
/// guard that is not one of its bounds.
std::optional<SmallVector<Dimension>> dimensionsOf(Pool &pool, Expr access) {
  DenseSet<Expr> conditions;
  for (Expr part : postOrder(access->guard()))
    if (!part->is<arith::AndIOp>() && !part->isTrue())
      conditions.insert(part);
  SmallVector<Dimension> dimensions;
  for (auto [index, size] : llvm::zip_equal(access->indices, access->shape)) {
    dimensions.push_back({index, size, conditions.erase(pool.within(index, size))});
    if (size == 1 && index == 0)
      dimensions.pop_back();
    while (dimensions.size() > 1) {
      Dimension inner = dimensions.back(), &outer = dimensions[dimensions.size() - 2];
      Index joined = outer.index * inner.size + inner.index;
      if (inner.isGuarded || outer.isGuarded ||
          divisionsIn(joined) >= std::max(divisionsIn(outer.index), divisionsIn(inner.index)))
        break;
      outer = {joined, outer.size * inner.size, false};
      dimensions.pop_back();
    }
  }
  return conditions.empty() ? std::optional(dimensions) : std::nullopt;
}

bool isClipped(const TileSide &side, ArrayRef<Dimension> dimensions) {
  return side.clippedAt == 0 || side.loop.extent.exactDiv(side.clippedAt) ||
         llvm::any_of(dimensions, [&](const Dimension &dimension) {
           return dimension.index == side.loop.index() && dimension.size == side.loop.extent;
         });
}

} // namespace

std::optional<TmaAccess> tmaAccessOf(Pool &pool, Expr access, const TileSide &rows,
                                     const TileSide &columns) {
  if (!access->isAccess() || !access->data().empty() || storageBits(access->type) < 8 ||
      access->type.isInteger(1))
    return std::nullopt;
  std::optional<SmallVector<Dimension>> dimensions = dimensionsOf(pool, access);
  if (!dimensions || dimensions->size() < 2 || dimensions->size() > rankLimit ||
      !isClipped(rows, *dimensions) || !isClipped(columns, *dimensions))
    return std::nullopt;

  Rewriter atStart(pool), atElement(pool);
  Loops inTile{{LoopId::probe(3), rows.size}, {LoopId::probe(2), columns.size}};
  for (const auto &[side, position] : {std::pair(rows, inTile[0]), std::pair(columns, inTile[1])}) {
    LoopId anyTile = LoopId::probe(position.id.position() - 2);
    Index start = Index::loop(anyTile, side.loop.extent.ceilDiv(side.size)) * side.size;
    atStart.set(side.loop, start);
    atElement.set(side.loop, start + position.index());
  }

  int64_t bytes = storageBits(access->type) / 8;
  TmaAccess tma{{access->id, uint32_t(bytes), uint32_t(columns.size * bytes)}};
  Shape strides;
  Index stride = bytes, place, weight = 1;
  for (const Dimension &dimension : llvm::reverse(*dimensions)) {
    Index start = atStart(dimension.index), distance = atElement(dimension.index) - start;
    int64_t step = std::max<int64_t>(distance.alignment(), 1),
            span = distance.interval().high + step;
    bool isFirst = tma.indices.empty();
    bool isDigit = (distance.loops() & ~setOf(inTile)).none() && distance.isNonNegative();
    bool isWithinLimits =
        step <= stepLimit && span <= boxLimit && dimension.size.valueOr(1) <= INT32_MAX;
    // The fastest dimension must be the tile's columns.
    bool isAligned =
        isFirst ? distance == inTile[1].index() && start.alignment() * bytes % alignment == 0
                : stride.alignment() % alignment == 0;
    if (!isDigit || !isWithinLimits || !isAligned)
      return std::nullopt;
    place = place + *distance.exactDiv(step) * weight;
    weight = weight * (span / step);
    tma.map.box.push_back(span);
    tma.map.steps.push_back(step);
    tma.indices.push_back(dimension.index);
    tma.layout.push_back(dimension.size);
    if (!isFirst)
      strides.push_back(stride);
    stride = stride * dimension.size;
  }
  // TMA lays the box out densely, which must come to the tile's own row-major order.
  if (place != linearize(indicesOf(inTile), extentsOf(inTile)) || weight != tripCount(inTile))
    return std::nullopt;
  llvm::append_range(tma.layout, strides);
  return tma;
}

bool fitsCoordinates(const Kernel &kernel, const Loop &reduced, bool narrowIndices) {
  return narrowIndices || (tripCount(kernel.loops) + reduced.extent).isConstant();
}

Value addTensorMap(Emission &emission, const TmaAccess &tma) {
  ImplicitLocOpBuilder &b = emission.b;
  emission.info.tensorMaps.push_back(tma.map);
  llvm::append_range(emission.extraArguments, tma.layout);
  auto function = cast<LLVM::LLVMFuncOp>(b.getBlock()->getParentOp());
  NamedAttrList attributes;
  attributes.set(LLVM::LLVMDialect::getByValAttrName(),
                 TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128)));
  attributes.set(LLVM::LLVMDialect::getAlignAttrName(), b.getI64IntegerAttr(64));
  attributes.set(NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr());
  // `insertArgument` fails on a function without a result.
  SmallVector<DictionaryAttr> all;
  function.getAllArgAttrs(all);
  all.push_back(attributes.getDictionary(b.getContext()));
  Value map = function.front().addArgument(LLVM::LLVMPointerType::get(b.getContext()), b.getLoc());
  function.setFunctionType(
      LLVM::LLVMFunctionType::get(function.getFunctionType().getReturnType(),
                                  llvm::to_vector(function.front().getArgumentTypes())));
  function.setAllArgAttrs(all);
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  return map;
}

} // namespace tw::gpu::nvidia
