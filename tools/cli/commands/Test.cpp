// `test`: calls each exported function that has no arguments, and counts those whose checks hold.
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/report/Console.h"

namespace tw::tools {
namespace {

class TestRun {
public:
  explicit TestRun(Session &session) : session(session) {}

  void runFile(const std::string &path) {
    format::ModuleT module = session.readModule(path);
    std::string prefix = session.settings.files.size() > 1 ? displayName(path) + " @" : "@";
    std::vector<const format::FunctionT *> functions = session.chosenFunctions(module);
    auto isTest = [](const format::FunctionT *function) { return function->arguments.empty(); };
    if (std::ranges::none_of(functions, isTest))
      throw Error("", "there is no test to run: a test is an exported function without arguments");

    // Every test starts from freshly initialised globals.
    std::unique_ptr<runtime::Program> program;
    for (const format::FunctionT *function : functions) {
      std::string name = oneLine(prefix + function->name);
      if (!isTest(function)) {
        print("SKIP " + name + ": it takes arguments");
        continue;
      }
      if (!program)
        program = session.loadWithChecks(module);
      bool ok = runTest(*program, function->name);
      print((ok ? "PASS " : "FAIL ") + name);
      if (ok)
        ++passed;
      else
        ++failed;
      if (runtime::has(*function, format::Action::StoreGlobal))
        program.reset();
    }
  }

  int passed = 0, failed = 0;

private:
  static bool runTest(runtime::Program &program, const std::string &name) {
    std::vector<std::string> failures;
    try {
      failures = program.call(program.function(name), {}).failedChecks;
    } catch (const Error &error) {
      failures = {error.what()};
    }
    for (const std::string &line : failures)
      report(line);
    return failures.empty();
  }

  Session &session;
};

} // namespace

int finishTally(int passed, int failed) {
  print(std::to_string(passed) + " passed, " + std::to_string(failed) + " failed");
  return failed == 0 ? Success : Failure;
}

int testCommand(Session &session) {
  TestRun run(session);
  int brokenFiles = session.forEachFile([&](const std::string &path) { run.runFile(path); });
  return finishTally(run.passed, run.failed + brokenFiles);
}

} // namespace tw::tools
