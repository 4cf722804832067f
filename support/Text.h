// Pieces of messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// `1 input`, `2 inputs`.
std::string counted(uint64_t count, std::string_view noun);

/// One number, by a format of printf's.
std::string formatted(const char *format, double value);

/// `512 bytes`, `1.5 GiB`.
std::string bytesText(uint64_t bytes);

/// Control characters become escapes, so that the user's text cannot break a line.
std::string oneLine(std::string_view text);

/// At most about 60 characters of `text`, on one line.
std::string excerpt(std::string_view text);

std::string join(const std::vector<std::string> &parts, std::string_view separator);

/// Without white space at either end.
std::string_view trim(std::string_view text);

/// The candidate that `word` is most likely a misspelling of, if any is near.
std::optional<std::string>
nearest(std::string_view word, const std::vector<std::string> &candidates, size_t mostEdits = 4);

} // namespace tw
