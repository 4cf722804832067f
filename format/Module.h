// The module file: a header with the format version and a checksum, then format/Module.fbs.
#pragma once

#include "format/Module_generated.h"

#include <string>
#include <string_view>

namespace tw::format {

/// Whether `bytes` are, or were before being cut short, a module and not a source file.
bool looksLikeModule(std::string_view bytes);

std::string encode(const ModuleT &module);

/// Throws tw::Error at `place` unless the module is whole and every index in it is in range.
ModuleT decode(std::string_view bytes, const std::string &place);

} // namespace tw::format
