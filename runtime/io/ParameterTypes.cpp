#include "runtime/io/ParameterTypes.h"

#include "runtime/core/SmallFloats.h"
#include "support/Error.h"
#include "support/Text.h"

#include <algorithm>
#include <set>

namespace tw::runtime {
namespace {

using Dims = std::vector<int64_t>;

struct Dtype {
  std::string_view element, safetensors, pytorch;
  int bits;
};

constexpr Dtype dtypes[] = {
    {"f64", "F64", "float64", 64},
    {"f32", "F32", "float32", 32},
    {"f16", "F16", "float16", 16},
    {"bf16", "BF16", "bfloat16", 16},
    {"f8E4M3FN", "F8_E4M3", "float8_e4m3fn", 8},
    {"f8E5M2", "F8_E5M2", "float8_e5m2", 8},
    {"f8E4M3FNUZ", "F8_E4M3FNUZ", "float8_e4m3fnuz", 8},
    {"f8E5M2FNUZ", "F8_E5M2FNUZ", "float8_e5m2fnuz", 8},
    {"f8E8M0FNU", "F8_E8M0", "float8_e8m0fnu", 8},
    {"f6E2M3FN", "F6_E2M3", "", 6},
    {"f6E3M2FN", "F6_E3M2", "", 6},
    {"f4E2M1FN", "F4", "", 4},
    {"si64", "I64", "int64", 64},
    {"si32", "I32", "int32", 32},
    {"si16", "I16", "int16", 16},
    {"si8", "I8", "int8", 8},
    {"ui64", "U64", "uint64", 64},
    {"ui32", "U32", "uint32", 32},
    {"ui16", "U16", "uint16", 16},
    {"ui8", "U8", "uint8", 8},
    {"si4", "", "", 4},
    {"ui4", "", "", 4},
    // PyTorch counts these pairs as it would count bytes.
    {"ui8", "", "float4_e2m1fn_x2", 8},
    {"i1", "BOOL", "bool", 8},
};

bool isInteger(std::string_view element) {
  return element.starts_with("si") || element.starts_with("ui");
}

/// Whether a program may declare `wanted` for what a file holds as `held`.
bool serves(const Dtype &held, const format::ConstantT &constant, std::string_view wanted) {
  if (held.element == wanted)
    return true;
  Element stored = constant.type->element;
  if (format::isFloat(stored) && !(isSmallFloat(stored) && isInteger(held.element)))
    return false;
  // A module that does not record its source's types may mean any float of this width.
  if (!isInteger(held.element))
    return held.element != "i1" &&
           (constant.source_elements.empty()
                ? held.bits <= 8
                : std::ranges::count(constant.source_elements, held.element) != 0);
  // Checkpoints pack what is narrower than a byte into any integers, and keep fp8 as plain bytes.
  if (format::storageBits(stored) < 8 && held.bits >= 8)
    return true;
  if (wanted.starts_with('f'))
    return held.element == "ui8";
  return held.bits == format::storageBits(stored) && !isInteger(wanted);
}

/// For each dimension but those of size 1, how many rows there are down to and with it.
std::set<uint64_t> cutsOf(const Dims &dims) {
  std::set<uint64_t> cuts{1};
  uint64_t rows = 1;
  for (int64_t size : dims)
    cuts.insert(rows *= size);
  return cuts;
}

/// A transposed matrix has the right size, so that is not enough. Under another rank, one shape may
/// only split dimensions of the other.
bool isReshape(Dims held, int heldBits, Dims wanted, int wantedBits) {
  if (std::ranges::count(wanted, 0) != 0)
    return true;
  // Packing shortens the last dimension.
  if (heldBits != wantedBits && !held.empty() && !wanted.empty()) {
    held.back() = static_cast<int64_t>(static_cast<uint64_t>(held.back()) * heldBits);
    wanted.back() = static_cast<int64_t>(format::alignTo(
        static_cast<uint64_t>(wanted.back()) * wantedBits, wanted.size() == 1 ? heldBits : 1));
    // A vector of bytes says nothing more than its length.
    if (held.size() == 1)
      return true;
  }
  std::set<uint64_t> ours = cutsOf(wanted), theirs = cutsOf(held);
  if (held.size() == wanted.size())
    return ours == theirs;
  return *ours.rbegin() == *theirs.rbegin() &&
         (std::ranges::includes(ours, theirs) || std::ranges::includes(theirs, ours));
}

std::string tensorText(const Dims &dims, std::string_view element) {
  std::string text = "tensor<";
  for (int64_t size : dims)
    text += std::to_string(size) + "x";
  return text.append(element) + ">";
}

} // namespace

std::string elementOfDtype(std::string_view dtype) {
  for (const Dtype &known : dtypes)
    if (!dtype.empty() && (dtype == known.safetensors || dtype == known.pytorch))
      return std::string(known.element);
  return "'" + excerpt(dtype) + "'";
}

void checkStatedType(const StatedType &stated, const format::ConstantT &constant,
                     const std::string &file, const std::string &name) {
  if (stated.element.empty())
    return;
  const Type &type = *constant.type;
  std::string wanted = constant.source_elements.empty()
                           ? std::string(format::elementName(type.element))
                           : constant.source_elements.front();
  std::string wish = ", but the program wants a " + tensorText(type.dims, oneLine(wanted));
  const Dtype *held = std::ranges::find(dtypes, stated.element, &Dtype::element);
  std::string shown = stated.element.substr(stated.element.starts_with("si") ? 1 : 0);
  if (held == std::end(dtypes) || !serves(*held, constant, wanted))
    throw Error(file, name + " holds " + shown + wish);
  if (stated.dims &&
      !isReshape(*stated.dims, held->bits, type.dims, format::storageBits(type.element)))
    throw Error(file, name + " is a " + tensorText(*stated.dims, shown) + wish);
}

void checkBooleans(const Tensor &tensor, const std::string &file, const std::string &name) {
  if (tensor.element() != Element::I1)
    return;
  for (std::byte byte : tensor.bytes())
    if (byte > std::byte{1})
      throw Error(file, name + " holds the byte " + std::to_string(std::to_integer<int>(byte)) +
                            ", but the program wants a " + format::typeText(tensor.type()));
}

} // namespace tw::runtime
