// Which flags each command has, and the setting that each one writes.
#pragma once

#include "tools/cli/Tool.h"
#include "tools/cli/flags/FlagParser.h"

namespace tw::tools {

/// Declares the flags of `settings.command`. Parsing will write to `settings`.
void declareFlags(FlagParser &flags, Settings &settings, const Tool &tool);

} // namespace tw::tools
