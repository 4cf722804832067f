// Whole-file input and output. All throw tw::Error, naming the file.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace tw {

/// The bytes of `path`; `-` is standard input.
std::string readFile(const std::string &path);

/// Replaces `path` in one step, so that a failure leaves it as it was; `-` is standard output.
void writeFile(const std::string &path, std::string_view bytes);

/// Adds to the end of `path`, which need not exist.
void appendFile(const std::string &path, std::string_view bytes);

/// Makes the folder and those above it, unless it is there.
void makeFolder(const std::string &path);

/// A file's bytes, which stay valid while a copy of `owner` lives.
struct MappedFile {
  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

/// Maps `path` read-only. What cannot be mapped, such as a pipe or `-`, is read instead.
MappedFile mapFile(const std::string &path);

} // namespace tw
