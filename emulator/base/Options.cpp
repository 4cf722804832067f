#include "emulator/base/Options.h"

#include "emulator/base/SeverityList.h"
#include "support/Error.h"
#include "support/Machine.h"

#include <algorithm>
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

const Product *productOf(const char *name, const Chip &chip) {
  std::string wanted = variable(name), known;
  for (const Product &product : kProducts) {
    if (product.arch != chip.arch)
      continue;
    if (wanted.empty() || wanted == product.name)
      return &product;
    known += std::string(known.empty() ? "; choose " : " or ") + product.name;
  }
  if (!wanted.empty())
    throw Error(name, "there is no model of '" + wanted + "' with " + chip.name + known);
  return nullptr;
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
  options.product = productOf("TILEWRIGHT_EMULATOR_PRODUCT", *options.chip);
  options.samplesOnly = number("TILEWRIGHT_EMULATOR_SAMPLE", 0, 1, 0);
  options.samplingIsFixed = !variable("TILEWRIGHT_EMULATOR_SAMPLE").empty();
  options.trace = variable("TILEWRIGHT_EMULATOR_TRACE");
  if (!options.product && options.samplesOnly)
    throw Error("TILEWRIGHT_EMULATOR_SAMPLE",
                std::string("there is no model of time for ") + options.chip->name);
  options.checks = number("TILEWRIGHT_EMULATOR_CHECKS", 0, 1, 1);
  std::ranges::transform(kChecks, options.severities.begin(), &CheckInfo::byDefault);
  if (number("TILEWRIGHT_EMULATOR_STRICT", 0, 1, 0))
    options.severities.fill(Severity::Error);
  applySeverities("TILEWRIGHT_EMULATOR_SEVERITY", variable("TILEWRIGHT_EMULATOR_SEVERITY"),
                  options.severities);
  if (!options.checks)
    options.severities.fill(Severity::Off);
  if (!variable("TILEWRIGHT_EMULATOR_SEED").empty())
    options.seed = number("TILEWRIGHT_EMULATOR_SEED", 0, ~u64{0}, 0);
  options.threads = number("TILEWRIGHT_EMULATOR_THREADS", 1, 4096, usableCores());
  options.instructionLimit =
      number("TILEWRIGHT_EMULATOR_LIMIT", 1, u64{1} << 62, options.instructionLimit);
  options.counts = variable("TILEWRIGHT_EMULATOR_COUNTS");
  if (options.counts.empty() && (options.samplesOnly || !options.trace.empty()))
    options.counts = options.samplesOnly ? "-" : "api";
  return options.samplesOnly ? options.sampling() : options;
}

Options Options::sampling() const {
  Options options = *this;
  options.samplesOnly = true;
  options.checks = false;
  options.severities.fill(Severity::Off);
  return options;
}

} // namespace tw::emulator
