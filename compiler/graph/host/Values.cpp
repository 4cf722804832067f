#include "compiler/graph/host/Values.h"

#include "compiler/ir/Tw.h"
#include "compiler/kernel/expr/Expr.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::format;

namespace tw::graph {
namespace {

Element elementOf(Type type) {
  using enum Element;
  if (type.isIndex())
    return Index;
  const std::pair<bool, Element> candidates[] = {
      {type.isInteger(1), I1},   {type.isInteger(2), I2},   {type.isInteger(4), I4},
      {type.isInteger(8), I8},   {type.isInteger(16), I16}, {type.isInteger(32), I32},
      {type.isInteger(64), I64}, {type.isF16(), F16},       {type.isBF16(), BF16},
      {type.isF32(), F32},       {type.isF64(), F64}};
  for (auto [matches, element] : candidates)
    if (matches)
      return element;
  throw Error("", llvm::formatv("values of type {0} cannot be stored", type));
}

} // namespace

std::unique_ptr<ValueTypeT> valueTypeOf(Type type) {
  auto result = std::make_unique<ValueTypeT>();
  result->element = elementOf(getElementTypeOrSelf(type));
  result->is_unsigned = getElementTypeOrSelf(type).isUnsignedInteger();
  result->scalar = !isa<ShapedType>(type);
  if (!result->scalar)
    for (int64_t size : cast<ShapedType>(type).getShape())
      result->dims.push_back(ShapedType::isDynamic(size) ? -1 : size);
  return result;
}

std::unique_ptr<ConstantT> constantOf(Attribute value, Type type) {
  auto constant = std::make_unique<ConstantT>();
  constant->type = valueTypeOf(type);
  if (auto parameter = dyn_cast<ir::ParameterAttr>(value)) {
    constant->scope = parameter.getScope();
    constant->key = parameter.getKey();
    constant->source_elements = parameter.getSourceElements();
    return constant;
  }
  auto dense = cast<DenseElementsAttr>(value);
  Type element = dense.getElementType();
  if (element.isIndex() || element.getIntOrFloatBitWidth() >= 8) {
    ArrayRef<char> raw = dense.getRawData();
    for (int64_t i = dense.isSplat() ? dense.getNumElements() : 1; i > 0; --i)
      constant->data.insert(constant->data.end(), raw.begin(), raw.end());
    return constant;
  }
  size_t bits = kernel::storageBits(element);
  constant->data.resize(llvm::divideCeil(dense.getNumElements() * bits, 8));
  for (auto [i, number] : llvm::enumerate(dense.getValues<APInt>()))
    constant->data[i * bits / 8] |= number.getZExtValue() << (i * bits % 8);
  return constant;
}

} // namespace tw::graph
