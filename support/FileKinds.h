// What a file is, going by its content, so that a wrong one can be named and an importer chosen.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tw {

struct FileKind {
  /// As `an ONNX model`.
  std::string_view description;
  /// What to do with such a file, if anything.
  std::string_view advice = "";
  /// For a program that python/tilewright/_importers reads: that module's name, and the extra of
  /// the Python package that installs what it needs.
  std::string_view importer = "", extra = "";

  /// `this is an ONNX model, not WANTED; ADVICE`
  std::string refusal(std::string_view wanted) const;
};

/// Nothing for MLIR that the compiler reads itself, and for text that may be that. A few formats
/// have no mark, and are told by the file's `name`.
std::optional<FileKind> recognise(std::string_view bytes, std::string_view name);

} // namespace tw
