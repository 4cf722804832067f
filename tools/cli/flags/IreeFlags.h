// The flags of iree-compile, iree-run-module and iree-benchmark-module that we spell otherwise.
#pragma once

#include <string>
#include <vector>

namespace tw::tools {

/// Replaces each `--flagfile=FILE` by the file's lines.
std::vector<std::string> expandFlagFiles(const std::vector<std::string> &arguments);

struct Translation {
  std::vector<std::string> arguments;
  /// The names of the flags that were dropped because they change nothing here.
  std::vector<std::string> ignored;
};

/// Rewrites IREE's flags as ours. Those come first, so that a flag of our own overrides them.
Translation translateIreeFlags(const std::vector<std::string> &arguments);

} // namespace tw::tools
