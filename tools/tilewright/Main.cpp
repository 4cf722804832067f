#include "tools/cli/Crash.h"
#include "tools/tilewright/Commands.h"

#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/Signals.h>

namespace tw::tools {
namespace {

int runCompilerCommand(Session &session) {
  switch (session.settings.command) {
  case Command::Compile:
    return compileCommand(session);
  case Command::Verify:
    return verifyCommand(session);
  case Command::Explain:
    return explainCommand(session);
  case Command::Tune:
    return tuneCommand(session);
  case Command::Conv:
    return convCommand(session.settings);
  default:
    return emulateCommand(session.settings);
  }
}

void routeLlvmFailures() {
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { exitWithBug({"internal error: LLVM: ", reason}); });
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { exitOutOfMemory(); });
  // LLVM installs its signal handlers once, on first use. Making that now lets ours replace them.
  llvm::sys::AddSignalHandler([](void *) {}, nullptr);
}

} // namespace
} // namespace tw::tools

int main(int argc, char **argv) {
  using namespace tw::tools;
  routeLlvmFailures();
  return runTool({"tilewright", tw::driver::compile, runCompilerCommand}, argc, argv);
}
