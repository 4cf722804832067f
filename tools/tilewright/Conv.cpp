#include "conv/Driver.h"
#include "conv/Flags.h"
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/report/Console.h"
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

} // namespace

int convCommand(const Settings &settings) {
  const ConvSettings &given = settings.conv;
  if (given.help) {
    print("\n" + conv::flagsHelp());
    return Success;
  }
  conv::checkFlagNames(std::span(given.words).subspan(1), given.ownFlags);
  if (given.moduleFile == "-" && ::isatty(STDOUT_FILENO) != 0)
    throw UsageError("a module is not text; name a file for --emit-module");
  if (!given.commandFile.empty() && (given.moduleFile == "-" || given.sourceFile == "-"))
    throw UsageError("with --commands, --emit-mlir and --emit-module name folders");
  conv::Options options{.compile = settings.compile,
                        .device = settings.device,
                        .data = given.randomData ? conv::Data::Random : conv::Data::Exact,
                        .commandFile = given.commandFile,
                        .csvFile = given.csvFile,
                        .sourceFile = given.sourceFile,
                        .moduleFile = given.moduleFile,
                        .compileOnly = given.compileOnly,
                        .print = print,
                        .report = report,
                        .verifier = verifyOptions(settings)};
  options.seed = given.seed ? *given.seed : seedFromEnvironment(options.seed);
  // Standard output then holds the table alone.
  if (given.csvFile == "-")
    options.print = report;
  return conv::runDriver(given.words, options) ? Success : Failure;
}

} // namespace tw::tools
