// Whole-file input and output. Both throw tw::Error, naming the file.
#pragma once

#include <string>
#include <string_view>

namespace tw {

/// The bytes of `path`; `-` is standard input.
std::string readFile(const std::string &path);

/// Replaces `path` in one step, so that a failure leaves it as it was; `-` is standard output.
void writeFile(const std::string &path, std::string_view bytes);

} // namespace tw
