// Finding arguments that a function accepts.
#pragma once

#include "verify/compare/Check.h"

namespace tw::verify {

/// Runs the function on the given arguments and random ones. Requirements other than equality, such
/// as a convolution's or a reshape's, are met by trying other sizes.
Execution executeOnSomeInputs(const Checker &checker, const format::ModuleT &module,
                              const format::FunctionT &function, const Options &options,
                              std::vector<runtime::Tensor> &arguments);

} // namespace tw::verify
