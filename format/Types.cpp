#include "format/Types.h"

#include <algorithm>
#include <array>

namespace tw::format {
namespace {

struct ElementFacts {
  std::string_view name;
  int bits;
  bool isFloat;
};

// In the order of the schema's enumerators.
constexpr auto elements = std::to_array<ElementFacts>({{"i1", 1, false},
                                                       {"i2", 2, false},
                                                       {"i4", 4, false},
                                                       {"i8", 8, false},
                                                       {"i16", 16, false},
                                                       {"i32", 32, false},
                                                       {"i64", 64, false},
                                                       {"index", 64, false},
                                                       {"f16", 16, true},
                                                       {"bf16", 16, true},
                                                       {"f32", 32, true},
                                                       {"f64", 64, true},
                                                       {"f8E4M3FN", 8, true},
                                                       {"f8E5M2", 8, true},
                                                       {"f8E4M3FNUZ", 8, true},
                                                       {"f8E5M2FNUZ", 8, true},
                                                       {"f8E8M0FNU", 8, true},
                                                       {"f4E2M1FN", 4, true}});
static_assert(elements.size() == static_cast<size_t>(Element::MAX) + 1);

const ElementFacts &factsOf(Element element) { return elements[static_cast<size_t>(element)]; }

constexpr int64_t countLimit = int64_t{1} << 60;

} // namespace

int bitWidth(Element element) { return factsOf(element).bits; }
int storageBits(Element element) { return element == Element::I1 ? 8 : bitWidth(element); }
bool isFloat(Element element) { return factsOf(element).isFloat; }
std::string_view elementName(Element element) { return factsOf(element).name; }

std::optional<Element> elementNamed(std::string_view name) {
  for (Element element : EnumValuesElement())
    if (elementName(element) == name)
      return element;
  return std::nullopt;
}

ValueTypeT tensorType(Element element, std::vector<int64_t> dims) {
  ValueTypeT type;
  type.element = element;
  type.dims = std::move(dims);
  return type;
}

ValueTypeT scalarType(Element element) {
  ValueTypeT type = tensorType(element, {});
  type.scalar = true;
  return type;
}

bool livesInRegister(const ValueTypeT &type) {
  return type.scalar && (!isFloat(type.element) || bitWidth(type.element) <= 8);
}

size_t dynamicSizeCount(const ValueTypeT &type) {
  return std::ranges::count(type.dims, dynamicSize);
}

std::optional<int64_t> elementCount(const ValueTypeT &type) {
  if (std::ranges::any_of(type.dims, [](int64_t size) { return size < 0; }))
    return std::nullopt;
  if (std::ranges::count(type.dims, 0) != 0)
    return 0;
  int64_t count = 1;
  for (int64_t size : type.dims)
    if (__builtin_mul_overflow(count, size, &count) || count > countLimit)
      return std::nullopt;
  return count;
}

std::optional<int64_t> byteCount(const ValueTypeT &type) {
  std::optional<int64_t> count = elementCount(type);
  if (!count)
    return std::nullopt;
  int bits = storageBits(type.element);
  if (bits < 8)
    return (*count * bits + 7) / 8;
  if (*count > countLimit / (bits / 8))
    return std::nullopt;
  return *count * (bits / 8);
}

std::string shapeText(const ValueTypeT &type) {
  std::string text;
  for (int64_t size : type.dims)
    text += (size == dynamicSize ? "?" : std::to_string(size)) + "x";
  if (type.is_unsigned)
    text += 'u';
  return text.append(elementName(type.element));
}

std::string typeText(const ValueTypeT &type) {
  return type.scalar ? shapeText(type) : "tensor<" + shapeText(type) + ">";
}

} // namespace tw::format
