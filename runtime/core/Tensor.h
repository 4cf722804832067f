// A value in host memory: an argument or a result of a call.
#pragma once

#include "format/Types.h"

#include <cstddef>
#include <memory>
#include <span>

namespace tw::runtime {

using format::Element;
using Type = format::ValueTypeT;

/// A dense row-major tensor or a scalar, laid out as format/Module.fbs says. No size is dynamic.
/// Copies share their bytes until one of them is written.
class Tensor {
public:
  /// All zeros. Throws tw::Error if the memory cannot be had.
  explicit Tensor(Type type);
  /// Reads the bytes that `data` points to and keeps alive, and never writes them.
  Tensor(Type type, std::shared_ptr<const void> data);

  const Type &type() const { return valueType; }
  Element element() const { return valueType.element; }
  const std::vector<int64_t> &dims() const { return valueType.dims; }
  int64_t count() const { return elements; }

  std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte *>(data.get()), size};
  }
  std::span<std::byte> mutableBytes();
  const std::shared_ptr<const void> &storage() const { return data; }

  /// The same bytes under another type of the same size.
  Tensor withType(Type type) const;

  /// An element's bits, zero-extended.
  uint64_t bits(int64_t index) const;
  /// An integer element's value. Unsigned types and i1 are zero-extended, others sign-extended.
  int64_t integer(int64_t index) const;
  /// Any element's value.
  double number(int64_t index) const;

  /// Keeps as many low bits as the element has.
  void setBits(int64_t index, uint64_t value);
  /// Rounds to the nearest value of a float element.
  void setFloat(int64_t index, double value);
  /// Gives every element the same bits.
  void fill(uint64_t value);

private:
  Type valueType;
  int64_t elements;
  size_t size;
  std::shared_ptr<const void> data;
  bool borrowed;
};

/// Conversions between numbers and the bits of a float element. Ties round to even.
uint64_t floatToBits(Element element, double value);
double floatFromBits(Element element, uint64_t bits);

constexpr int64_t signExtend(uint64_t value, int bits) {
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}
constexpr uint64_t zeroExtend(uint64_t value, int bits) {
  return value << (64 - bits) >> (64 - bits);
}

} // namespace tw::runtime
