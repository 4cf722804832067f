// Parsing the JSON of files that users give us.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace tw::runtime {

/// Deeper text would take a hundred times its size in memory, and copying or printing its value
/// would recurse.
inline constexpr int maxJsonDepth = 32;

/// As `nlohmann::json::parse`, but throws tw::Error at `place` if the text passes `maxJsonDepth`.
nlohmann::json parseJson(std::string_view text, const std::string &place, bool allowExceptions);

} // namespace tw::runtime
