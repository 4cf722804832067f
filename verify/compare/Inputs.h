// Finding arguments that a function accepts.
#pragma once

#include "verify/compare/Check.h"

namespace tw::verify {

/// Completes the given `arguments` with random ones, and runs the function. Requirements other than
/// equality, such as a convolution's or a reshape's, are met by trying other sizes.
Execution executeOnSomeInputs(const Checker &checker, const format::ModuleT &module,
                              const format::FunctionT &function, const Options &options,
                              std::vector<runtime::Tensor> &arguments);

} // namespace tw::verify
