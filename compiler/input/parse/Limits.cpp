#include "compiler/input/parse/Limits.h"

#include "compiler/input/Rewriting.h"

using namespace mlir;

namespace tw::input {
namespace {

class Checker {
public:
  void check(Operation *op, unsigned depth) {
    Location location = op->getLoc();
    if (depth > maxRegionDepth)
      throw Refusal(location, "regions nest more than " + Twine(maxRegionDepth) + " deep");
    for (Type type : op->getResultTypes())
      require(location, type);
    require(location, op->getAttrDictionary());
    for (Region &region : op->getRegions()) {
      if (llvm::hasNItemsOrMore(region, maxBlocksInRegion + 1))
        throw Refusal(location, "a region has more than " + Twine(maxBlocksInRegion) + " blocks");
      for (Block &block : region) {
        for (Type type : block.getArgumentTypes())
          require(location, type);
        for (Operation &nested : block)
          check(&nested, depth + !isa<ModuleOp>(op));
      }
    }
  }

private:
  template <typename T>
  void require(Location location, T element) {
    visit(element, 0);
    if (!fault.empty())
      throw Refusal(location, fault);
  }

  /// Bytecode has no brackets to count, so depth is measured again here.
  template <typename T>
  unsigned visit(T element, unsigned depth) {
    if (!element || !fault.empty())
      return 0;
    unsigned height = heights.lookup(element.getAsOpaquePointer());
    if (depth + height > 2 * maxBracketDepth) {
      fault = "attributes and types nest more than " + std::to_string(maxBracketDepth) + " deep";
      return 0;
    }
    if (height)
      return height;
    auto inner = [&](auto part) { height = std::max(height, visit(part, depth + 1)); };
    element.walkImmediateSubElements(inner, inner);
    if (fault.empty())
      inspect(element);
    return heights[element.getAsOpaquePointer()] = height + 1;
  }

  void inspect(Type type) {
    auto shaped = dyn_cast<ShapedType>(type);
    if (!shaped || !shaped.hasRank())
      return;
    if (shaped.getRank() > maxRank) {
      fault = llvm::formatv("rank {0} is above the limit of {1}", shaped.getRank(), maxRank);
      return;
    }
    uint64_t count = 1;
    for (int64_t size : shaped.getShape())
      if (size != 0 && !ShapedType::isDynamic(size))
        count = llvm::SaturatingMultiply<uint64_t>(count, size);
    if (count > uint64_t{1} << maxElementsLog2)
      fault = llvm::formatv("{0} has more than 2^{1} elements", describe(type), maxElementsLog2);
  }

  void inspect(Attribute attribute) {
    if (auto map = dyn_cast<AffineMapAttr>(attribute)) {
      for (AffineExpr result : map.getValue().getResults())
        result.walk([&](AffineExpr part) {
          auto kind = part.getKind();
          if (kind != AffineExprKind::Mod && kind != AffineExprKind::FloorDiv &&
              kind != AffineExprKind::CeilDiv)
            return;
          auto divisor = dyn_cast<AffineConstantExpr>(cast<AffineBinaryOpExpr>(part).getRHS());
          if (divisor && divisor.getValue() <= 0)
            fault = "an affine map divides by a number that is not positive";
        });
    } else if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attribute)) {
      inspect(dense.getType());
      bool splat = false;
      if (fault.empty() &&
          (!dense.getType().hasStaticShape() ||
           !DenseElementsAttr::isValidRawBuffer(dense.getType(), dense.getRawData(), splat)))
        fault = "a constant's data does not fit its type";
    }
  }

  DenseMap<const void *, unsigned> heights;
  std::string fault;
};

} // namespace

void checkLimits(ModuleOp module) { Checker().check(module, 0); }

} // namespace tw::input
