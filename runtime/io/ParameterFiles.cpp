#include "runtime/io/ParameterFiles.h"

#include "runtime/io/Checkpoints.h"
#include "support/Error.h"
#include "support/FileKinds.h"

#include <filesystem>

namespace tw::runtime {

ParameterList readParameterFile(const std::string &path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return readCheckpointFolder(path);
  MappedFile file = mapFile(path);
  if (file.bytes.starts_with("IRPA"))
    return parseIrpa(file, path);
  if (file.bytes.starts_with("GGUF"))
    return parseGguf(file, path);
  if (path.ends_with(".json") && file.bytes.starts_with('{'))
    return readCheckpointIndex(file.bytes, path);
  if (file.bytes.size() > 8 && file.bytes[8] == '{')
    return parseSafetensors(file, path);
  refuseParameterFile(file.bytes, path);
}

void refuseParameterFile(std::string_view bytes, const std::string &path) {
  std::optional<FileKind> kind = recognise(bytes, path);
  if (kind && kind->advice.empty())
    kind->advice = "give a .safetensors, .gguf or .irpa file";
  if (kind)
    throw Error(path, kind->refusal("the weights"));
  throw Error(path, bytes.empty() ? "the file is empty"
                                  : "this is neither an .irpa, a .safetensors nor a .gguf file");
}

} // namespace tw::runtime
