#include "runtime/io/Raw.h"

#include "runtime/core/SmallFloats.h"
#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"

#include <cstring>

namespace tw::runtime {
namespace {

using namespace std::string_view_literals;

/// Each is long enough that elements do not start so by chance.
constexpr std::pair<std::string_view, std::string_view> signatures[] = {
    {"\x93NUMPY", "a .npy file"},
    {"PK\x03\x04", "a zip archive, such as .npz or .pt"},
    {"PK\x05\x06", "a zip archive, such as .npz or .pt"},
    {"IRPA", "an .irpa archive"},
    {"GGUF", "a .gguf file"},
    {"\x89TWMOD", "a compiled module"},
    {"\x89HDF", "an HDF5 file"},
    {"MATLAB 5.0", "a MATLAB file"},
    {"\x80\x02\x8A\x0A\x6C\xFC", "a PyTorch pickle"},
    {"\x89PNG", "a PNG image"},
    {"\xFF\xD8\xFF\xE0\x00\x10JFIF"sv, "a JPEG image"},
    {"\x1F\x8B\x08\x00"sv, "compressed with gzip"},
    {"\x1F\x8B\x08\x08", "compressed with gzip"},
    {"\xFD\x37zXZ", "compressed with xz"},
    {"\x28\xB5\x2F\xFD", "compressed with zstd"},
    {"version https://git-lfs", "a Git LFS pointer"},
};

/// Both formats give the length of what follows early on.
bool statesLengthAt(std::string_view file, size_t offset) {
  uint64_t length = 0;
  if (file.size() < offset + sizeof length)
    return false;
  std::memcpy(&length, &file[offset], sizeof length);
  return length > 0 && length <= file.size() - offset - sizeof length;
}

bool isNumbersAsText(std::string_view file) {
  if (file.starts_with("\xEF\xBB\xBF"))
    file.remove_prefix(3);
  return file.size() >= 8 && file.find_first_not_of("0123456789+-.eE,;[] \t\r\n") == file.npos &&
         file.find_first_of("0123456789") != file.npos &&
         file.find_first_of(", \t\n") != file.npos && (file.ends_with('\n') || file.size() >= 16);
}

/// Empty if the file may be raw elements.
std::string_view formatOf(std::string_view file) {
  for (auto [signature, name] : signatures)
    if (file.starts_with(signature))
      return name;
  if (statesLengthAt(file, 0) && file.substr(8).starts_with("{\""))
    return "a safetensors file";
  if ((file.starts_with("\x80\x04\x95") || file.starts_with("\x80\x05\x95")) &&
      statesLengthAt(file, 3) && file.ends_with('.'))
    return "a Python pickle";
  return isNumbersAsText(file) ? "text" : "";
}

} // namespace

Tensor readRaw(const Type &type, std::string_view file, std::string_view &rest,
               const std::string &path) {
  std::optional<int64_t> size = format::byteCount(type);
  // A program may well want the bytes of any file, and small floats may read as text.
  bool wantsBytes =
      (type.element == Element::I8 || isSmallFloat(type.element)) && size == file.size();
  if (std::string_view format = formatOf(file); !format.empty() && !wantsBytes)
    throw Error(path, "this is " + std::string(format) + ", not raw elements; save the array " +
                          "with numpy.ndarray.tofile");
  if (size && *size > rest.size())
    throw Error(path, "the file is too short: a " + format::typeText(type) + " needs " +
                          counted(*size, "byte") + ", and it has " + std::to_string(rest.size()) +
                          (rest.size() < file.size() ? " more" : ""));
  Tensor tensor(type);
  std::span<std::byte> bytes = tensor.mutableBytes();
  std::memcpy(bytes.data(), rest.data(), bytes.size());
  rest.remove_prefix(bytes.size());
  if (type.element == Element::I1)
    for (std::byte &byte : bytes)
      byte = static_cast<std::byte>(byte != std::byte{0});
  return tensor;
}

Tensor readRawFile(const Type &type, const std::string &path) {
  MappedFile file = mapFile(path);
  std::string_view rest = file.bytes;
  Tensor tensor = readRaw(type, file.bytes, rest, path);
  if (!rest.empty())
    throw Error(path, "the file is too long: a " + format::typeText(type) + " needs " +
                          counted(tensor.bytes().size(), "byte") + ", and it has " +
                          std::to_string(file.bytes.size()));
  return tensor;
}

} // namespace tw::runtime
