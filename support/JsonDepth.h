// The limit on nesting in the JSON that we read. Parsing deeper text would take a hundred times its
// size in memory, and copying or printing the value would recurse.
#pragma once

#include <string>
#include <string_view>

namespace tw {

inline constexpr int maxJsonDepth = 32;

/// Throws tw::Error at `place` if `text`, which need not be valid, passes the limit.
void checkJsonDepth(std::string_view text, const std::string &place);

} // namespace tw
