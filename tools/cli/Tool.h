// What `tilewright` and `tilewright-runtime` share: everything that needs no compiler.
#pragma once

#include "tools/cli/Settings.h"

namespace tw::tools {

enum ExitCode { Success = 0, Failure = 1, BadUsage = 2, Bug = 70 };

class Session;

struct Tool {
  std::string name;
  /// Both are null in a tool without the compiler.
  format::ModuleT (*compile)(const driver::Source &, const driver::Options &) = nullptr;
  /// Runs any command but `run`, `bench` and `test`.
  int (*runCompilerCommand)(Session &) = nullptr;
};

/// The whole of `main`. Every failure becomes one line on standard error and an exit code.
int runTool(const Tool &tool, int argc, char **argv);

} // namespace tw::tools
