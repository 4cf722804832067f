#include "verify/Verify.h"

#include "runtime/io/ValueFlags.h"
#include "support/Text.h"
#include "tools/cli/Console.h"
#include "tools/tilewright/Commands.h"

namespace tw::tools {

int verifyCommand(Session &session) {
  const Settings &settings = session.settings;
  verify::Options options{.compile = settings.compile,
                          .device = settings.device,
                          .parameters = session.parameters(),
                          .function = settings.function,
                          .seed = settings.random.seed,
                          .dynamicSize = settings.random.dynamicSize,
                          .bisect = settings.bisect};
  if (!settings.inputs.empty())
    options.inputs = [&](const format::FunctionT &function) {
      return runtime::readInputs(function, settings.inputs, settings.random);
    };
  verify::Report outcome;
  session.forEachFile([&](const std::string &path) {
    outcome = verify::verify(session.readSource(path), options);
  });
  for (const std::string &line : outcome.lines)
    print(oneLine(line));
  for (const std::string &line : outcome.errors)
    report(line);
  return outcome.passed ? Success : Failure;
}

} // namespace tw::tools
