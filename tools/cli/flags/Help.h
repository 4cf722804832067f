// The commands' names, and the help that is not about one flag.
#pragma once

#include "tools/cli/Tool.h"

namespace tw::tools {

struct CommandHelp {
  Command command;
  std::string_view name, summary;
  /// A line each, without the tool's name. Those about `.mlir` files need the compiler.
  std::vector<std::string_view> examples;
};

/// Throws tw::UsageError, with a suggestion, unless the tool has the command.
const CommandHelp &findCommand(const Tool &tool, const std::string &name);

std::string overviewText(const Tool &tool);
std::string examplesText(const Tool &tool, const CommandHelp &command);

} // namespace tw::tools
