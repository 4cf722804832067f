#include "support/FileKinds.h"

#include "support/Text.h"

#include <algorithm>

namespace tw {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view asSource = "give it to `tilewright` as the program",
                           asWeights = "give weights with --parameters",
                           toOnnx = "convert it to ONNX", unpack = "unpack it first",
                           fromPyTorch = "save a program with torch.export.save, and weights as "
                                         "safetensors",
                           bytecodeMagic = "ML\xEFR";

constexpr FileKind onnx{"an ONNX model", asSource, "onnx_model", "onnx"},
    onnxDialect{"an ONNX model in MLIR", asSource, "onnx_dialect", "onnx"},
    stableHlo{"StableHLO", asSource, "stablehlo", "stablehlo"},
    jaxExport{"a JAX export", asSource, "jax_export", "jax"},
    torchExport{"a torch.export archive", asSource, "torch_export", "torch"},
    ireeModule{"a module of IREE's", "compile its source instead"};

struct Mark {
  std::string_view bytes;
  FileKind kind;
  size_t offset = 0;
};

constexpr Mark marks[] = {
    {"\x93NUMPY", {"a NumPy array", "give it with --input=@FILE"}},
    {"IRPA", {"an IREE parameter archive", asWeights}},
    {"GGUF", {"a GGUF file", asWeights}},
    {"version https://git-lfs", {"a Git LFS pointer", "run `git lfs pull`"}},
    {"IREE", ireeModule, 8},
    {"ORTM", {"a model in ONNX Runtime's own format", "use the .onnx file it was made from"}, 4},
    {"TFL3", {"a TensorFlow Lite model", toOnnx}, 4},
    {"ET12", {"an ExecuTorch program", "save the export with torch.export.save"}, 4},
    {"\x89HDF", {"an HDF5 file", "convert a Keras model to ONNX"}},
    {"HloModule ", {"XLA's HLO text", "export StableHLO instead"}},
    {"\177ELF", {"an ELF binary"}},
    {"BC\xC0\xDE", {"LLVM bitcode"}},
    {"; ModuleID", {"LLVM IR"}},
    {"\x03\x02\x23\x07", {"a SPIR-V module"}},
    {"\x1F\x8B", {"a gzip archive", unpack}},
    {"\x28\xB5\x2F\xFD", {"a Zstandard archive", unpack}},
    {"\3757zXZ", {"an xz archive", unpack}},
    {"BZh", {"a bzip2 archive", unpack}},
    {"ustar", {"a tar archive", unpack}, 257},
    {"%PDF", {"a PDF document"}},
    {"\x89PNG", {"a PNG image"}},
    {"\xFF\xD8\xFF", {"a JPEG image"}},
};

constexpr Mark suffixes[] = {
    {".onnx", onnx},
    {".pb", {"a TensorFlow graph or another protocol buffer", toOnnx}},
    {".engine", {"a TensorRT engine", "use the ONNX model it was built from"}},
    {".mlmodel", {"a Core ML model", toOnnx}},
};

bool has(std::string_view bytes, std::string_view part) {
  return bytes.find(part) != std::string_view::npos;
}

FileKind kindOfZip(std::string_view bytes, std::string_view name) {
  // The names of the entries are listed at the end.
  std::string_view list = bytes.substr(bytes.size() - std::min<size_t>(bytes.size(), 1 << 20));
  if (has(list, "archive_format") || has(list, "serialized_exported_program.json"))
    return torchExport;
  if (has(list, "constants.pkl"))
    return {"a TorchScript archive", fromPyTorch};
  if (has(list, "data.pkl"))
    return {"a PyTorch checkpoint", fromPyTorch};
  if (has(list, "module.fb"))
    return ireeModule;
  if (has(list, "model.weights.h5"))
    return {"a Keras model", toOnnx};
  if (has(list, ".npy"))
    return {"an archive of NumPy arrays", "give it with --input=@FILE"};
  return name.ends_with(".pt2") ? torchExport : FileKind{"a zip archive", unpack};
}

/// A ModelProto starts with its IR version, and goes on with another of its first eight fields.
bool startsAsOnnx(std::string_view bytes) {
  return bytes.size() > 2 && bytes[0] == '\x08' && bytes[1] > 0 && bytes[1] < 32 &&
         has("\x12\x1A\x22\x28\x32\x3A\x42", bytes.substr(2, 1));
}

/// Whether `start` begins an op that has results, outside a comment.
bool hasOp(std::string_view text, std::string_view start) {
  for (size_t at = 0; (at = text.find(start, at)) != std::string_view::npos; ++at) {
    std::string_view before = text.substr(0, at);
    size_t last = before.find_last_not_of(" \t\r\n\"");
    if (last == std::string_view::npos || before[last] != '=')
      continue;
    if (!has(before.substr(before.rfind('\n') + 1), "//"))
      return true;
    at = std::min(text.find('\n', at), text.size() - 1);
  }
  return false;
}

std::optional<FileKind> kindOfText(std::string_view text, std::string_view name) {
  if (hasOp(text, "torch.operator \"onnx."))
    return onnxDialect;
  if (hasOp(text, "stablehlo.") || hasOp(text, "chlo.") || hasOp(text, "vhlo."))
    return stableHlo;
  std::string_view start = trim(text.substr(0, 256));
  if (start.starts_with("<!DOCTYPE") || start.starts_with("<!doctype") ||
      start.starts_with("<html"))
    return FileKind{"a web page", "download the file that it shows"};
  if (start.starts_with('{') && trim(start.substr(1)).starts_with('"'))
    return FileKind{"JSON"};
  if (name.ends_with(".py"))
    return FileKind{"a Python script", "save its model with torch.export.save"};
  return std::nullopt;
}

} // namespace

std::string FileKind::refusal(std::string_view wanted) const {
  return "this is " + std::string(description) + ", not " + std::string(wanted) +
         (advice.empty() ? "" : "; " + std::string(advice));
}

std::optional<FileKind> recognise(std::string_view bytes, std::string_view name) {
  std::string_view start = bytes.substr(0, 512);
  if (bytes.starts_with(bytecodeMagic)) {
    // The producer's name is at the start, and the dialects' names are among the strings.
    if (has(start, "StableHLO_v") || has(bytes, "\0stablehlo\0"sv))
      return stableHlo;
    return has(bytes, "\0torch.onnx_meta.opset_version\0"sv) ? std::optional(onnxDialect)
                                                             : std::nullopt;
  }
  for (const Mark &mark : marks)
    if (start.substr(std::min(mark.offset, start.size())).starts_with(mark.bytes))
      return mark.kind;
  if (bytes.starts_with("PK\x03\x04"))
    return kindOfZip(bytes, name);
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv)
    return FileKind{"a safetensors file", asWeights};
  if (startsAsOnnx(bytes))
    return onnx;
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return FileKind{"a Python pickle", fromPyTorch};

  auto isControl = [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); };
  bool isUtf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  if (isUtf16 || std::ranges::count_if(start, isControl) <= std::ssize(start) / 32)
    return kindOfText(bytes, name);
  if (size_t at = bytes.find(bytecodeMagic);
      at != std::string_view::npos && has(bytes.substr(at, 32), "StableHLO_v"))
    return jaxExport;
  for (const Mark &suffix : suffixes)
    if (name.ends_with(suffix.bytes))
      return suffix.kind;
  return FileKind{"a binary file of an unknown kind"};
}

} // namespace tw
