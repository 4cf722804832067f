// Whether this processor can run a module's code.
#pragma once

#include "format/Module_generated.h"

#include <optional>
#include <string_view>

namespace tw::runtime {

/// Whether the processor and the operating system support a feature, by LLVM's name. Nothing for a
/// name that stands for no instruction that a compiler picks by itself, such as `xsaves`.
std::optional<bool> hostHasFeature(std::string_view name);

/// Throws tw::Error, naming what the host lacks.
void requireHostCanRun(const format::TargetT &target);

} // namespace tw::runtime
