// Command lines as people paste them from logs and scripts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::conv {

struct CommandLine {
  /// From 1.
  int line;
  /// The base, such as `convfp16`, and its flags. Empty if the line holds no convolution.
  std::vector<std::string> words;
};

/// An entry for each line that is neither blank nor a comment. A line of flags alone takes `base`.
std::vector<CommandLine> parseCommandFile(std::string_view text, const std::string &base);

} // namespace tw::conv
