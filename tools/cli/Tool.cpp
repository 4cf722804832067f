#include "tools/cli/Tool.h"

#include "runtime/gpu/Drivers.h"
#include "support/Error.h"
#include "support/Threads.h"
#include "tools/cli/Crash.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/flags/CommandLine.h"
#include "tools/cli/report/Console.h"

#include <filesystem>

namespace tw::tools {
namespace {

int listDevices() {
  print("cpu\t" + runtime::openDevice("cpu")->description());
  auto list = [](const std::string &driver, const std::vector<std::string> &gpus) {
    for (size_t ordinal = 0; ordinal < gpus.size(); ++ordinal)
      print(driver + "://" + std::to_string(ordinal) + "\t" + gpus[ordinal]);
  };
  list("cuda", runtime::listCudaDevices());
  list("hip", runtime::listHipDevices(report));
  if (std::error_code ignored; std::filesystem::exists(runtime::defaultEmulatorPath(), ignored))
    print("emulator\tAMD GPUs, emulated on the CPU");
  return Success;
}

int dispatch(const Tool &tool, const std::vector<std::string> &arguments) {
  std::optional<Settings> settings = parseCommandLine(tool, arguments);
  if (!settings)
    return Success;
  if (settings->listDevices)
    return listDevices();
  Session session(tool, *settings);
  switch (settings->command) {
  case Command::Run:
    return settings->compareWith.empty() ? runCommand(session) : compareCommand(session);
  case Command::Bench:
    return benchCommand(session);
  case Command::Test:
    return testCommand(session);
  case Command::Tune:
    return tool.compile ? tool.runCompilerCommand(session) : tuneFolderCommand(session);
  default:
    return tool.runCompilerCommand(session);
  }
}

} // namespace

int runTool(const Tool &tool, int argc, char **argv) {
  try {
    std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
    installCrashHandlers(tool.name, arguments);
    int code = Success;
    runOnLargeStack([&] { code = dispatch(tool, arguments); });
    return code;
  } catch (const Error &error) {
    report(error.what());
    return Failure;
  } catch (const UsageError &error) {
    report(error.what());
    return BadUsage;
  } catch (const std::bad_alloc &) {
    exitOutOfMemory();
  } catch (const InternalError &error) {
    exitWithBug({error.what()});
  } catch (const std::exception &error) {
    exitWithBug({"internal error: ", error.what()});
  }
}

} // namespace tw::tools
