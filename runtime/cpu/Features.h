// Whether this processor can run a module's code.
#pragma once

#include "format/Module_generated.h"

#include <string_view>

namespace tw::runtime {

/// Whether the processor and the operating system support a feature, by LLVM's name. False for a
/// name that FeatureTable.h gives no test for.
bool hostHasFeature(std::string_view name);

/// Throws tw::Error, naming the features that the host lacks or that we cannot test for.
void requireHostCanRun(const format::TargetT &target);

} // namespace tw::runtime
