// Runs python/tilewright/_importers on a program that is not MLIR which the compiler reads.
#pragma once

#include "support/FileKinds.h"

#include <memory>

namespace tw::tools {

/// A file without a name, which no interruption can leave behind.
class MemoryFile {
public:
  explicit MemoryFile(std::string_view bytes = "");
  MemoryFile(const MemoryFile &) = delete;
  ~MemoryFile();

  /// By which this process and its children can open it.
  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor); }

private:
  int descriptor;
};

struct Imported {
  std::string text;
  /// A safetensors file with the parameters that the text names.
  std::shared_ptr<MemoryFile> weights;
};

/// The parameters get `scope`. Throws tw::Error, at `name`.
Imported runImporter(const FileKind &kind, const std::string &name, std::string_view bytes,
                     const std::string &scope);

} // namespace tw::tools
