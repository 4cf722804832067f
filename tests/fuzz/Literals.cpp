// A signature on the first line, such as `f32 2x?xi8`, and an --input value on each of the others.
#include "runtime/io/Literals.h"

#include "runtime/io/Printing.h"
#include "runtime/io/ValueFlags.h"
#include "support/Error.h"
#include "support/Text.h"
#include "tests/fuzz/Fuzz.h"

#include <algorithm>
#include <sstream>

using namespace tw;
using namespace tw::runtime;

namespace {

constexpr int64_t dynamicSize = 2;

/// Whether a shape is valid, and filling it would only make the fuzzer slow.
bool isLarge(std::string_view shape) {
  try {
    Type type = parseShape(trim(shape));
    std::ranges::replace(type.dims, format::dynamicSize, dynamicSize);
    int64_t count = format::elementCount(type).value_or(0);
    return count > 1 << 10 && count < int64_t{1} << 50;
  } catch (const Error &) {
    return false;
  }
}

/// The files of the machine are not the fuzzer's to read.
bool mayNameFile(std::string_view value) {
  value = trim(value);
  return value.find_first_of("@*/") != value.npos ||
         (value.starts_with('+') && value.find_first_of("0123456789") != 1);
}

format::FunctionT functionOf(const std::string &signature) {
  format::FunctionT function;
  std::istringstream words(signature);
  for (std::string word; words >> word;) {
    Type type = parseShape(word);
    if (std::ranges::any_of(type.dims, [](int64_t size) { return size > 8; }) || isLarge(word))
      continue;
    format::PortT &port = *function.arguments.emplace_back(std::make_unique<format::PortT>());
    for (size_t left = format::dynamicSizeCount(type); left > 0; --left)
      port.registers.push_back(function.register_count++);
    type.scalar = type.dims.empty();
    port.type = std::make_unique<Type>(type);
  }
  return function;
}

} // namespace

void tw::fuzz::consume(std::string_view input) {
  std::istringstream lines{std::string(input)};
  std::string signature;
  std::getline(lines, signature);
  std::vector<std::string> flags;
  for (std::string flag; std::getline(lines, flag);) {
    size_t equals = flag.find('=');
    if (!isLarge(flag.substr(0, equals)) && !mayNameFile(flag) &&
        !mayNameFile(flag.substr(equals + 1)))
      flags.push_back(flag);
  }
  for (const Tensor &tensor : readInputs(functionOf(signature), flags, {0, dynamicSize})) {
    std::string text = tensorText(tensor);
    if (format::isFloat(tensor.element()))
      continue;
    Tensor again = parseElements(tensor.type(), text.substr(text.find('=') + 1));
    expect(std::ranges::equal(again.bytes(), tensor.bytes()), "integers are printed as read");
  }
}
