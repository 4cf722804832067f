// Facts about element types and the types of values.
#pragma once

#include "format/Module_generated.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw::format {

/// In ValueTypeT::dims, a size that is known only at run time.
inline constexpr int64_t dynamicSize = -1;
/// Every buffer can be read up to the next multiple of this. It also starts on one, unless a caller
/// lent it on the CPU.
inline constexpr uint64_t bufferAlignment = 256;
inline constexpr size_t maxRank = 64;

constexpr uint64_t alignTo(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// The bits of the value: 1 for i1, 64 for index.
int bitWidth(Element element);
/// The bits that an element takes in memory: 8 for i1.
int storageBits(Element element);
bool isFloat(Element element);
/// As MLIR spells it.
std::string_view elementName(Element element);
std::optional<Element> elementNamed(std::string_view name);

ValueTypeT tensorType(Element element, std::vector<int64_t> dims);
ValueTypeT scalarType(Element element);

/// Whether a port of this type is a register and has no slot.
bool livesInRegister(const ValueTypeT &type);
size_t dynamicSizeCount(const ValueTypeT &type);
/// Nothing if a size is dynamic or the result would pass 2^60.
std::optional<int64_t> elementCount(const ValueTypeT &type);
std::optional<int64_t> byteCount(const ValueTypeT &type);

/// `2x?xf32`, or `f32` for rank 0.
std::string shapeText(const ValueTypeT &type);
/// `tensor<2x?xf32>`, or `f32` for a scalar.
std::string typeText(const ValueTypeT &type);

} // namespace tw::format
