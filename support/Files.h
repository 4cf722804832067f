// Whole-file input and output. All throw tw::Error, naming the file.
#pragma once

#include <memory>
#include <span>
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

/// Reads a small file, a pipe or `-`. Of a large file it reads the start, where formats keep their
/// headers, and maps the rest. That part follows the file, and faults if the file is cut short:
/// take it with copyFromFile unless it is used at once.
MappedFile mapFile(const std::string &path);

/// Fills `to` from `start`, which points into a MappedFile's bytes and shares its owner. Touches no
/// mapped page, and throws if the file has been written since mapFile.
void copyFromFile(const std::shared_ptr<const void> &start, std::span<std::byte> to);

} // namespace tw
