#include "verify/Verify.h"

#include "runtime/io/ValueFlags.h"
#include "support/Text.h"
#include "tools/cli/report/Console.h"
#include "tools/tilewright/Commands.h"

namespace tw::tools {

verify::Options verifyOptions(const Settings &settings) {
  verify::Options options{.compile = settings.compile,
                          .device = settings.device,
                          .function = settings.function,
                          .seed = settings.random.seed,
                          .drawsValues = asksForRandom(settings),
                          .dynamicSize = settings.random.dynamicSize,
                          .bisect = settings.bisect,
                          .sweep = settings.sweep,
                          .progress = std::bind_front(showProgress, "checking plan")};
  if (settings.device.name != "auto")
    options.callFlags.push_back("--device=" + settings.device.name);
  if (settings.device.strict)
    options.callFlags.emplace_back("--strict");
  for (const std::string &flag : settings.parameters)
    options.callFlags.push_back("--parameters=" + flag);
  options.callFlags.push_back("--seed=" + std::to_string(options.seed));
  return options;
}

int verifyCommand(Session &session) {
  const Settings &settings = session.settings;
  verify::Options options = verifyOptions(settings);
  if (!settings.inputs.empty())
    options.inputs = [&](const format::FunctionT &function) {
      return runtime::readInputs(function, settings.inputs, settings.random);
    };
  verify::Report outcome;
  session.forEachFile([&](const std::string &path) {
    driver::Source source = session.readSource(path);
    options.parameters = session.parameters();
    outcome = verify::verify(source, options);
  });
  for (const std::string &line : outcome.lines)
    print(oneLine(line));
  for (const std::string &line : outcome.errors)
    report(line);
  return outcome.passed ? Success : Failure;
}

} // namespace tw::tools
