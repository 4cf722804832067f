#include "runtime/io/Literals.h"

#include "runtime/core/SmallFloats.h"
#include "support/Error.h"
#include "support/Text.h"

#include <charconv>
#include <cmath>

namespace tw::runtime {
namespace {

constexpr std::string_view separators = " \t\r\n,[]";

std::string_view takeWord(std::string_view &text) {
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  std::string_view word = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(word.size());
  return word;
}

[[noreturn]] void refuse(std::string_view word, const Type &type, bool outOfRange) {
  std::string element = (type.is_unsigned ? "u" : "") + std::string(elementName(type.element));
  throw Error("", "'" + excerpt(word) +
                      (outOfRange ? "' is out of range for " : "' is not a value of type ") +
                      element);
}

/// Takes the sign off the front; true if it was a minus.
bool takeSign(std::string_view &digits) {
  bool negative = digits.starts_with('-');
  digits.remove_prefix(negative || digits.starts_with('+') ? 1 : 0);
  return negative;
}

bool takeHexPrefix(std::string_view &digits) {
  bool hex = digits.starts_with("0x") || digits.starts_with("0X");
  digits.remove_prefix(hex ? 2 : 0);
  return hex;
}

uint64_t parseInteger(std::string_view word, const Type &type) {
  if (type.element == Element::I1 && (word == "true" || word == "True"))
    return 1;
  if (type.element == Element::I1 && (word == "false" || word == "False"))
    return 0;
  std::string_view digits = word;
  bool negative = takeSign(digits);
  int base = takeHexPrefix(digits) ? 16 : 10;
  uint64_t magnitude = 0;
  auto [end, fault] =
      std::from_chars(digits.data(), digits.data() + digits.size(), magnitude, base);
  if (fault == std::errc::invalid_argument || end != digits.data() + digits.size())
    refuse(word, type, false);
  if (fault != std::errc() || !holdsInteger(type, negative, magnitude))
    refuse(word, type, true);
  return negative ? 0 - magnitude : magnitude;
}

uint64_t parseFloat(std::string_view word, const Type &type) {
  std::string_view digits = word;
  bool negative = takeSign(digits);
  auto style = takeHexPrefix(digits) ? std::chars_format::hex : std::chars_format::general;
  const char *first = digits.data(), *last = first + digits.size();
  double value = 0;
  auto [end, fault] = std::from_chars(first, last, value, style);
  if (fault == std::errc::invalid_argument || end != last || digits.starts_with('-'))
    refuse(word, type, false);
  // Going through a double would round twice.
  if (float single = 0;
      type.element == Element::F32 && std::from_chars(first, last, single, style).ec == std::errc())
    value = single;
  value = negative ? -value : value;
  uint64_t bits = floatToBits(type.element, value);
  bool isHeld = isSmallFloat(type.element)
                    ? smallFloatHolds(type.element, value)
                    : std::isinf(floatFromBits(type.element, bits)) == std::isinf(value);
  if (fault != std::errc() || !isHeld)
    refuse(word, type, true);
  return bits;
}

uint64_t parseElement(std::string_view word, const Type &type) {
  return format::isFloat(type.element) ? parseFloat(word, type) : parseInteger(word, type);
}

} // namespace

bool holdsInteger(const Type &type, bool negative, uint64_t magnitude) {
  int width = format::bitWidth(type.element);
  if (negative && magnitude != 0)
    return !type.is_unsigned && magnitude <= uint64_t{1} << (width - 1);
  return magnitude == zeroExtend(magnitude, width);
}

Type parseShape(std::string_view text) {
  Type type;
  std::string_view rest = text;
  auto malformed = [&] {
    return Error("", "'" + excerpt(text) + "' is not a shape and an element type, such as 2x3xf32");
  };
  while (rest.find_first_of("?0123456789") == 0) {
    int64_t size = format::dynamicSize;
    const char *end = rest.data() + 1;
    if (!rest.starts_with('?')) {
      auto parsed = std::from_chars(rest.data(), rest.data() + rest.size(), size);
      if (parsed.ec != std::errc())
        throw Error("", "a size in '" + excerpt(text) + "' does not fit in 64 bits");
      end = parsed.ptr;
    }
    rest.remove_prefix(end - rest.data());
    if (!rest.starts_with('x'))
      throw malformed();
    rest.remove_prefix(1);
    if (type.dims.size() == format::maxRank)
      throw Error("", "a tensor may have at most " + counted(format::maxRank, "dimension"));
    type.dims.push_back(size);
  }

  type.is_unsigned = rest.starts_with("ui");
  std::optional<Element> element =
      format::elementNamed(rest.substr(type.is_unsigned || rest.starts_with("si") ? 1 : 0));
  if (!element && type.dims.empty())
    throw malformed();
  if (!element)
    throw Error(
        "", "the element type '" + excerpt(rest) +
                "' is unknown; use f64, f32, f16, bf16, index, i64 down to i1, f8E4M3FN, f8E5M2, "
                "f8E4M3FNUZ, f8E5M2FNUZ, f8E8M0FNU or f4E2M1FN");
  type.element = *element;
  return type;
}

Tensor parseElements(const Type &type, std::string_view text) {
  int64_t given = 0;
  for (std::string_view rest = text; !takeWord(rest).empty();)
    ++given;
  if (std::optional<int64_t> count = format::elementCount(type);
      count && given > 1 && given != count)
    throw Error("", "a " + format::typeText(type) + " has " + counted(*count, "element") +
                        ", but " + std::to_string(given) + " are given");
  Tensor tensor(type);
  if (given == 1)
    tensor.fill(parseElement(takeWord(text), type));
  else
    for (int64_t index = 0; index < given; ++index)
      tensor.setBits(index, parseElement(takeWord(text), type));
  return tensor;
}

} // namespace tw::runtime
