#include "emulator/base/Options.h"

#include "support/Error.h"
#include "support/Machine.h"

#include <charconv>
#include <cstdlib>

namespace tw::emulator {
namespace {

std::string variable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

u64 number(const char *name, u64 least, u64 most, u64 otherwise) {
  std::string text = variable(name);
  if (text.empty())
    return otherwise;
  u64 value = 0;
  auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc() || *end || value < least || value > most)
    throw Error(name, "'" + text + "' is not a number from " + std::to_string(least) + " to " +
                          std::to_string(most));
  return value;
}

} // namespace

Options Options::fromEnvironment() {
  Options options;
  if (std::string name = variable("TILEWRIGHT_EMULATOR_CHIP"); !name.empty()) {
    options.chip = findChip(name);
    if (!options.chip)
      throw Error("TILEWRIGHT_EMULATOR_CHIP",
                  "unknown chip '" + name + "'; choose gfx90a, gfx942 or gfx950");
  }
  options.checks = number("TILEWRIGHT_EMULATOR_CHECKS", 0, 1, 1);
  options.strict = number("TILEWRIGHT_EMULATOR_STRICT", 0, 1, 0);
  options.threads = number("TILEWRIGHT_EMULATOR_THREADS", 1, 4096, usableCores());
  options.instructionLimit =
      number("TILEWRIGHT_EMULATOR_LIMIT", 1, u64{1} << 62, options.instructionLimit);
  options.counts = variable("TILEWRIGHT_EMULATOR_COUNTS");
  return options;
}

} // namespace tw::emulator
