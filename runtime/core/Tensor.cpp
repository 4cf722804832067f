#include "runtime/core/Tensor.h"

#include "runtime/core/HostMemory.h"
#include "runtime/core/SmallFloats.h"
#include "support/Error.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tw::runtime {
namespace {

size_t checkedSize(const Type &type) {
  std::optional<int64_t> bytes = format::byteCount(type);
  if (!bytes)
    throw Error("", "out of memory: cannot hold a " + format::typeText(type));
  return *bytes;
}

/// The fraction bits of a 16-bit float; the other bits are its sign and its exponent.
int fractionBits(Element element) { return element == Element::F16 ? 10 : 7; }

uint16_t narrow(double value, int fraction) {
  auto bits = std::bit_cast<uint64_t>(value);
  uint32_t sign = bits >> 63 << 15, infinity = 0x7fff >> fraction << fraction;
  if (value != value)
    return sign | infinity | 1U << (fraction - 1);
  int bias = infinity >> (fraction + 1);
  int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023 + bias;
  // A subnormal result keeps the smallest exponent and loses more bits.
  int dropped = 52 - fraction + std::max(0, 1 - exponent);
  if (dropped > 53)
    return sign;
  uint64_t significand = zeroExtend(bits, 52) | uint64_t{1} << 52;
  significand += (uint64_t{1} << (dropped - 1)) - 1 + (significand >> dropped & 1);
  // The leading bit, and a carry out of the rounding, both add to the exponent field.
  uint64_t magnitude =
      (static_cast<uint64_t>(std::max(0, exponent - 1)) << fraction) + (significand >> dropped);
  return sign | std::min<uint64_t>(magnitude, infinity);
}

double halfToDouble(uint32_t bits) {
  uint32_t shifted = (bits & 0x7fff) << 13;
  double magnitude = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(shifted | 0x7f800000)
                                               : std::bit_cast<float>(shifted) * 0x1p112;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

template <typename Word>
uint64_t loadWord(const std::byte *data, int64_t index) {
  Word word;
  std::memcpy(&word, data + index * sizeof word, sizeof word);
  return word;
}

template <typename Word>
void storeWord(std::byte *data, int64_t index, uint64_t value) {
  auto word = static_cast<Word>(value);
  std::memcpy(data + index * sizeof word, &word, sizeof word);
}

} // namespace

uint64_t floatToBits(Element element, double value) {
  if (element == Element::F64)
    return std::bit_cast<uint64_t>(value);
  if (element == Element::F32)
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  return isSmallFloat(element) ? smallFloatToBits(element, value)
                               : narrow(value, fractionBits(element));
}

double floatFromBits(Element element, uint64_t bits) {
  if (element == Element::F64)
    return std::bit_cast<double>(bits);
  if (element == Element::F16)
    return halfToDouble(bits);
  if (isSmallFloat(element))
    return smallFloatFromBits(element, bits);
  return std::bit_cast<float>(static_cast<uint32_t>(element == Element::BF16 ? bits << 16 : bits));
}

Tensor::Tensor(Type type) : Tensor(std::move(type), nullptr) {
  std::shared_ptr<void> memory = sharedHostMemory(size);
  std::memset(memory.get(), 0, format::alignTo(size, format::bufferAlignment));
  data = std::move(memory);
  borrowed = false;
}

Tensor::Tensor(Type type, std::shared_ptr<const void> data)
    : valueType(std::move(type)), elements(format::elementCount(valueType).value_or(0)),
      size(checkedSize(valueType)), data(std::move(data)), borrowed(true) {}

std::span<std::byte> Tensor::mutableBytes() {
  if (borrowed || data.use_count() != 1) {
    Tensor copy(valueType);
    if (size != 0)
      std::memcpy(const_cast<void *>(copy.data.get()), data.get(), size);
    *this = std::move(copy);
  }
  return {static_cast<std::byte *>(const_cast<void *>(data.get())), size};
}

Tensor Tensor::withType(Type type) const {
  Tensor result(std::move(type), data);
  if (result.size != size)
    throw InternalError("a " + format::typeText(valueType) + " is viewed as a " +
                        format::typeText(result.valueType));
  return result;
}

uint64_t Tensor::bits(int64_t index) const {
  const std::byte *start = bytes().data();
  switch (int width = format::bitWidth(element())) {
  case 1:
    return loadWord<uint8_t>(start, index) & 1;
  case 8:
    return loadWord<uint8_t>(start, index);
  case 16:
    return loadWord<uint16_t>(start, index);
  case 32:
    return loadWord<uint32_t>(start, index);
  case 64:
    return loadWord<uint64_t>(start, index);
  default:
    return zeroExtend(loadWord<uint8_t>(start, index * width / 8) >> index * width % 8, width);
  }
}

int64_t Tensor::integer(int64_t index) const {
  if (valueType.is_unsigned || element() == Element::I1)
    return static_cast<int64_t>(bits(index));
  return signExtend(bits(index), format::bitWidth(element()));
}

double Tensor::number(int64_t index) const {
  if (format::isFloat(element()))
    return floatFromBits(element(), bits(index));
  return valueType.is_unsigned ? static_cast<double>(bits(index))
                               : static_cast<double>(integer(index));
}

void Tensor::setBits(int64_t index, uint64_t value) {
  std::byte *start = mutableBytes().data();
  switch (int width = format::bitWidth(element())) {
  case 1:
    return storeWord<uint8_t>(start, index, value & 1);
  case 8:
    return storeWord<uint8_t>(start, index, value);
  case 16:
    return storeWord<uint16_t>(start, index, value);
  case 32:
    return storeWord<uint32_t>(start, index, value);
  case 64:
    return storeWord<uint64_t>(start, index, value);
  default:
    int64_t byte = index * width / 8, shift = index * width % 8;
    uint64_t others = loadWord<uint8_t>(start, byte) & ~(zeroExtend(~uint64_t{0}, width) << shift);
    return storeWord<uint8_t>(start, byte, others | zeroExtend(value, width) << shift);
  }
}

void Tensor::setFloat(int64_t index, double value) {
  setBits(index, floatToBits(element(), value));
}

void Tensor::fill(uint64_t value) {
  // Eight elements of any type are whole bytes, which are then doubled.
  int64_t seeded = std::min<int64_t>(elements, 8);
  for (int64_t index = 0; index < seeded; ++index)
    setBits(index, value);
  std::byte *start = mutableBytes().data();
  for (size_t done = format::storageBits(element()); done < size; done *= 2)
    std::memcpy(start + done, start, std::min(done, size - done));
  if (int64_t usedBits = elements % 8 * format::storageBits(element()) % 8)
    start[size - 1] &= static_cast<std::byte>((1 << usedBits) - 1);
}

} // namespace tw::runtime
