// Checks a function under every plan that its kernels may get.
#pragma once

#include "verify/compare/Check.h"

namespace tw::verify {

/// `usual` is the function's execution with the default plans, which has been found right.
void sweep(const Checker &checker, const Case &subject, const Execution &usual, Report &report);

} // namespace tw::verify
