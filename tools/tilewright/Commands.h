// The commands that `tilewright-runtime` lacks. Each returns its exit code.
#pragma once

#include "tools/cli/Session.h"
#include "verify/Verify.h"

namespace tw::tools {

int compileCommand(Session &session);
int verifyCommand(Session &session);
int explainCommand(Session &session);
int tuneCommand(Session &session);
int convCommand(const Settings &settings);
int emulateCommand(const Settings &settings);

/// What the flags say of compiling, the device, --bisect and --sweep.
verify::Options verifyOptions(const Settings &settings);

} // namespace tw::tools
