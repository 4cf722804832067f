#include "runtime/io/ParameterFiles.h"

#include "support/Error.h"

namespace tw::runtime {

ParameterList readParameterFile(const std::string &path) {
  MappedFile file = mapFile(path);
  if (file.bytes.starts_with("IRPA"))
    return parseIrpa(file, path);
  if (file.bytes.starts_with("GGUF"))
    return parseGguf(file, path);
  if (file.bytes.starts_with("version https://git-lfs"))
    throw Error(path, "this is a Git LFS pointer, not the weights; run `git lfs pull`");
  if (file.bytes.size() > 8 && file.bytes[8] == '{')
    return parseSafetensors(file, path);
  throw Error(path, file.bytes.empty()
                        ? "the file is empty"
                        : "this is neither an .irpa, a .safetensors nor a .gguf file");
}

} // namespace tw::runtime
