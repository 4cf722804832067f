// The format is numpy.lib.format's: a magic string, a version, the length of a header, the header
// as a Python dictionary, and the elements.
#include "runtime/io/Npy.h"

#include "runtime/core/SmallFloats.h"
#include "support/Error.h"
#include "support/Text.h"

#include <charconv>
#include <cstring>
#include <utility>

namespace tw::runtime {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct Dtype {
  std::string_view code;
  Element element;
  bool isUnsigned = false;
};

/// How ml_dtypes saves its other types of one byte. That does not say which, so they are read as
/// bits.
constexpr std::string_view anySmallFloat = "V1";

constexpr Dtype dtypes[] = {
    {"b1", Element::I1},        {"i1", Element::I8},        {"i2", Element::I16},
    {"i4", Element::I32},       {"i8", Element::I64},       {"u1", Element::I8, true},
    {"u2", Element::I16, true}, {"u4", Element::I32, true}, {"u8", Element::I64, true},
    {"f2", Element::F16},       {"V2", Element::BF16},      {"f4", Element::F32},
    {"f8", Element::F64},       {"f1", Element::F8E5M2},    {anySmallFloat, Element::I8, true},
};

struct Header {
  Type type;
  bool bigEndian = false;
  bool fortranOrder = false;
};

class HeaderParser {
public:
  HeaderParser(std::string_view text, const std::string &place) : rest(text), place(place) {}

  Header parse() {
    bool hasDescr = false, hasOrder = false, hasShape = false;
    list("{", "}", [&] {
      std::string_view key = string();
      expect(":");
      if (key == "descr" && !std::exchange(hasDescr, true))
        descr();
      else if (key == "fortran_order" && !std::exchange(hasOrder, true))
        order();
      else if (key == "shape" && !std::exchange(hasShape, true))
        list("(", ")", [&] { size(); });
      else
        fail();
    });
    if (!hasDescr || !hasOrder || !hasShape || !trim(rest).empty())
      fail();
    return header;
  }

private:
  [[noreturn]] void fail() const {
    throw Error(place, "the .npy file is corrupt: its header cannot be read");
  }

  bool accept(std::string_view token) {
    rest = trim(rest);
    bool found = rest.starts_with(token);
    rest.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      fail();
  }

  template <typename Item>
  void list(std::string_view open, std::string_view close, Item item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(","))
        return expect(close);
    }
  }

  std::string_view string() {
    std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'")
      expect(quote);
    std::string_view text = rest.substr(0, rest.find(quote));
    rest.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  void descr() {
    if (accept("["))
      throw Error(place, "the array has a structured dtype; save one field as an array of numbers");
    std::string_view text = string(), code = text;
    if (code.find_first_of("<>|=") == 0)
      code.remove_prefix(1);
    const Dtype *dtype = std::ranges::find(dtypes, code, &Dtype::code);
    if (dtype == std::end(dtypes))
      throw Error(place,
                  "the array's dtype '" + excerpt(text) +
                      "' is not supported; save booleans, integers or floats of up to 64 bits");
    header.type.element = dtype->element;
    header.type.is_unsigned = dtype->isUnsigned;
    header.bigEndian = text.starts_with('>');
  }

  void order() {
    header.fortranOrder = accept("True");
    if (!header.fortranOrder)
      expect("False");
  }

  void size() {
    int64_t value = 0;
    auto [end, fault] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (fault != std::errc() || value < 0 || header.type.dims.size() == format::maxRank)
      fail();
    rest.remove_prefix(end - rest.data());
    // Python 2 marked long integers.
    accept("L");
    header.type.dims.push_back(value);
  }

  std::string_view rest;
  const std::string &place;
  Header header;
};

/// Copies elements of `Size` bytes whose first index varies fastest into row-major order.
template <size_t Size>
void copyTransposed(std::string_view from, std::byte *to, const std::vector<int64_t> &dims,
                    int64_t count) {
  std::vector<int64_t> strides(dims.size(), 1), position(dims.size(), 0);
  for (size_t axis = 1; axis < dims.size(); ++axis)
    strides[axis] = strides[axis - 1] * dims[axis - 1];
  for (int64_t index = 0, source = 0; index < count; ++index) {
    std::memcpy(to + index * Size, &from[source * Size], Size);
    for (size_t axis = dims.size(); axis-- > 0;) {
      source += strides[axis];
      if (++position[axis] < dims[axis])
        break;
      source -= strides[axis] * dims[axis];
      position[axis] = 0;
    }
  }
}

Tensor readElements(const Header &header, std::string_view data) {
  Tensor tensor(header.type);
  std::span<std::byte> bytes = tensor.mutableBytes();
  size_t size = format::storageBits(tensor.element()) / 8;
  if (header.fortranOrder && !bytes.empty()) {
    auto *copy = size == 1   ? copyTransposed<1>
                 : size == 2 ? copyTransposed<2>
                 : size == 4 ? copyTransposed<4>
                             : copyTransposed<8>;
    copy(data, bytes.data(), tensor.dims(), tensor.count());
  } else {
    std::memcpy(bytes.data(), data.data(), data.size());
  }
  for (size_t start = 0; header.bigEndian && start < bytes.size(); start += size)
    std::ranges::reverse(bytes.subspan(start, size));
  if (tensor.element() == Element::I1)
    for (std::byte &byte : bytes)
      byte = static_cast<std::byte>(byte != std::byte{0});
  return tensor;
}

} // namespace

bool looksLikeNpy(std::string_view bytes) { return bytes.starts_with(magic); }

Tensor readNpy(std::string_view &bytes, const std::string &place) {
  if (bytes.empty())
    throw Error(place, "the file is empty");
  if (bytes.starts_with("PK"))
    throw Error(place, "this is a zip archive, such as .npz; give an .npz file alone, as @FILE");
  if (!magic.starts_with(bytes.substr(0, magic.size())))
    throw Error(place, "this is not a .npy file; give raw bytes a type, as in 2x3xf32=@FILE");
  auto take = [&](uint64_t count, const std::string &what) {
    if (count > bytes.size())
      throw Error(place, "the .npy file is cut short: " + what + " needs " +
                             counted(count, "byte") + ", and the file has " +
                             std::to_string(bytes.size()) + " more");
    std::string_view part = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return part;
  };
  auto version = static_cast<uint8_t>(take(magic.size() + 2, "its header")[magic.size()]);
  if (version < 1 || version > 3)
    throw Error(place, "the .npy file has the unknown version " + std::to_string(version));
  uint32_t length = 0;
  std::string_view field = take(version == 1 ? 2 : 4, "its header");
  std::memcpy(&length, field.data(), field.size());
  Header header = HeaderParser(take(length, "its header"), place).parse();

  std::optional<int64_t> size = format::byteCount(header.type);
  if (!size)
    throw Error(place, "the .npy file is corrupt: its shape is impossibly large");
  return readElements(header, take(*size, "a " + format::typeText(header.type)));
}

std::string npyBytes(const Tensor &tensor) {
  bool widen = format::storageBits(tensor.element()) < 8;
  Element element = widen                                ? Element::I8
                    : tensor.element() == Element::Index ? Element::I64
                                                         : tensor.element();
  bool isUnsigned =
      tensor.type().is_unsigned && element != Element::I1 && !format::isFloat(element);
  const Dtype *dtype = std::ranges::find_if(dtypes, [&](const Dtype &candidate) {
    if (isSmallFloat(tensor.element()))
      return candidate.code == anySmallFloat;
    return candidate.element == element && candidate.isUnsigned == isUnsigned;
  });

  std::string header = format::storageBits(element) == 8 ? "{'descr': '|" : "{'descr': '<";
  header.append(dtype->code).append("', 'fortran_order': False, 'shape': (");
  for (int64_t size : tensor.dims())
    header += std::to_string(size) + ", ";
  header += "), }";
  constexpr size_t preamble = magic.size() + 4, alignment = 64;
  header.resize(format::alignTo(preamble + header.size() + 1, alignment) - preamble - 1, ' ');
  header += '\n';

  std::string file(magic);
  file += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  file += header;
  if (!widen)
    return file.append(reinterpret_cast<const char *>(tensor.bytes().data()),
                       tensor.bytes().size());
  for (int64_t index = 0; index < tensor.count(); ++index)
    file += static_cast<char>(isSmallFloat(tensor.element()) ? tensor.bits(index)
                                                             : tensor.integer(index));
  return file;
}

} // namespace tw::runtime
