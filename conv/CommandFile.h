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
  /// From 1, among the commands of its line.
  int ordinal = 1;
  bool isCommentedOut = false;
};

/// An entry for each command, and for each other line that is neither blank nor a comment. A line
/// of flags alone takes `base`. The text is UTF-8, or UTF-16 with a byte-order mark.
std::vector<CommandLine> parseCommandFile(std::string_view text, const std::string &base);

} // namespace tw::conv
