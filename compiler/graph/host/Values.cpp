#include "compiler/graph/host/Values.h"

#include "compiler/ir/Tw.h"
#include "compiler/kernel/expr/Expr.h"
#include "format/Types.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::format;

namespace tw::graph {
namespace {

Element elementOf(Type type) {
  std::string name = isa<IntegerType>(type) ? "i" + std::to_string(type.getIntOrFloatBitWidth())
                                            : llvm::formatv("{0}", type).str();
  if (std::optional<Element> element = elementNamed(name))
    return *element;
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
    // A small float has become an integer on its way here.
    if (!constant->source_elements.empty())
      constant->type->element =
          elementNamed(constant->source_elements.front()).value_or(constant->type->element);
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
