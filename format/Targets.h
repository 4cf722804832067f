// The names that users and drivers give a GPU, and the modules that serve it.
#pragma once

#include <string>
#include <string_view>

namespace tw::format {

/// A chip's name in lower case, without the features of `gfx942:sramecc+:xnack-` or the last letter
/// of `sm_90a` and `sm_100f`. Our code runs with or without any of them.
std::string plainChipName(std::string_view name);

/// The TargetT::name of the code for that chip: `sm_80` for `sm_86` or `sm_120a`. A name that is
/// no chip's own, such as a product's, only gets its plain form.
std::string targetServing(std::string_view name);

} // namespace tw::format
