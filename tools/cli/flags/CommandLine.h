// The command line becomes Settings.
#pragma once

#include "tools/cli/Tool.h"

namespace tw::tools {

/// Nothing if it asked for help or the version, which is then printed. Throws tw::UsageError.
std::optional<Settings> parseCommandLine(const Tool &tool,
                                         const std::vector<std::string> &arguments);

} // namespace tw::tools
