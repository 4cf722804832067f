// The commands that `tilewright-runtime` lacks. Each returns its exit code.
#pragma once

#include "tools/cli/Session.h"

namespace tw::tools {

int compileCommand(Session &session);
int verifyCommand(Session &session);
int explainCommand(Session &session);
int convCommand(const Settings &settings);
int emulateCommand(const Settings &settings);

} // namespace tw::tools
