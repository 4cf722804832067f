// The module file: a header with the format version and a checksum, then format/Module.fbs.
#pragma once

#include "format/Module_generated.h"
#include "format/Types.h"

#include <string>
#include <string_view>

namespace tw::format {

inline constexpr uint32_t formatVersion = 2;

/// Whether `bytes` are, or were before being cut short, a module and not a source file.
bool looksLikeModule(std::string_view bytes);

std::string encode(const ModuleT &module);

/// Throws tw::Error at `place` unless the module is whole and every index in it is in range.
ModuleT decode(std::string_view bytes, const std::string &place);

/// What is wrong with the module, as one clause; nothing if every index in it is in range.
std::optional<std::string> findFlaw(const ModuleT &module);

} // namespace tw::format
