#include "conv/Driver.h"
#include "conv/Flags.h"
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/Console.h"
#include "tools/tilewright/Commands.h"

#include <charconv>
#include <unistd.h>

namespace tw::tools {
namespace {

uint64_t seedFromEnvironment(uint64_t fallback) {
  const char *name = "MIOPEN_DEBUG_DRIVER_PRNG_SEED", *given = std::getenv(name);
  if (!given)
    return fallback;
  std::string_view text = given;
  uint64_t seed = 0;
  auto [end, fault] = std::from_chars(text.begin(), text.end(), seed);
  if (fault != std::errc() || end != text.end())
    throw UsageError(std::string(name) + " must be an integer from 0 up, not '" + excerpt(text) +
                     "'");
  return seed;
}

/// Bisects a wrong direction, or sweeps a right one.
bool investigate(const Settings &settings, const driver::Source &source,
                 const std::string &function, const std::vector<runtime::Tensor> &arguments,
                 bool isRight) {
  if (!(isRight ? settings.sweep : settings.bisect))
    return isRight;
  verify::Options options = verifyOptions(settings);
  options.function = function;
  options.inputs = [&](const format::FunctionT &) { return arguments; };
  options.sweep = isRight;
  // The driver has already said these.
  options.compile.report = options.device.report = nullptr;
  verify::Report outcome = verify::verify(source, options);
  if (isRight)
    std::ranges::for_each(outcome.sweeps, report);
  else if (outcome.passed)
    report("note: --bisect names no kernel: the elements that it compared are within rounding");
  std::ranges::for_each(outcome.errors, report);
  return isRight && outcome.passed;
}

} // namespace

int convCommand(const Settings &settings) {
  const ConvSettings &given = settings.conv;
  if (given.help) {
    print("\n" + conv::flagsHelp());
    return Success;
  }
  if (given.moduleFile == "-" && ::isatty(STDOUT_FILENO) != 0)
    throw UsageError("a module is not text; name a file for --emit-module");
  if (!given.commandFile.empty() && (given.moduleFile == "-" || given.sourceFile == "-"))
    throw UsageError("with --commands, --emit-mlir and --emit-module name folders");
  conv::Options options{.compile = settings.compile,
                        .device = settings.device,
                        .compiler = driver::compile,
                        .data = given.randomData ? conv::Data::Random : conv::Data::Exact,
                        .commandFile = given.commandFile,
                        .csvFile = given.csvFile,
                        .sourceFile = given.sourceFile,
                        .moduleFile = given.moduleFile,
                        .compileOnly = given.compileOnly,
                        .print = print,
                        .report = report};
  options.seed = given.seed ? *given.seed : seedFromEnvironment(options.seed);
  // Standard output then holds the table alone.
  if (given.csvFile == "-")
    options.print = report;
  if (settings.bisect || settings.sweep)
    options.investigate = std::bind_front(investigate, settings);
  return conv::runDriver(given.words, options) ? Success : Failure;
}

} // namespace tw::tools
