// A safetensors file is the length of a JSON header as a u64, the header, and the data. The header
// maps each name to {"dtype", "shape", "data_offsets": [begin, end]}.
#include "runtime/io/ParameterFiles.h"
#include "support/Error.h"
#include "support/JsonDepth.h"
#include "support/Text.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

namespace tw::runtime {
namespace {

using Json = nlohmann::json;

std::optional<Element> elementOf(std::string dtype) {
  if (dtype == "BOOL")
    return Element::I1;
  for (char &letter : dtype)
    letter = letter == 'U' ? 'i' : static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return format::elementNamed(dtype);
}

/// Nothing unless it is a list of sizes.
std::vector<int64_t> dimsOf(const Json &shape) {
  auto isSize = [](const Json &size) {
    return size.is_number_unsigned() && size.get<int64_t>() >= 0;
  };
  bool valid = shape.is_array() && shape.size() <= format::maxRank &&
               std::all_of(shape.begin(), shape.end(), isSize);
  return valid ? shape.get<std::vector<int64_t>>() : std::vector<int64_t>();
}

} // namespace

ParameterList parseSafetensors(const MappedFile &file, const std::string &path) {
  auto corrupt = [&](const std::string &cause) {
    return Error(path, "the safetensors file is cut short or corrupt: " + cause);
  };
  // The format's own limit.
  constexpr uint64_t longestHeader = 100'000'000;
  uint64_t length = 0;
  if (file.bytes.size() < sizeof length)
    throw corrupt("it has no header");
  std::memcpy(&length, file.bytes.data(), sizeof length);
  std::string_view rest = file.bytes.substr(sizeof length);
  if (length > rest.size() || length > longestHeader)
    throw corrupt("its header claims " + counted(length, "byte"));
  std::string_view data = rest.substr(length);

  checkJsonDepth(rest.substr(0, length), path);
  Json header = Json::parse(rest.substr(0, length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    throw corrupt("its header is not a JSON object");

  ParameterList list;
  for (auto &[name, entry] : header.items()) {
    if (name == "__metadata__")
      continue;
    if (!entry.is_object() || !entry["dtype"].is_string())
      throw corrupt("\"" + excerpt(name) + "\" has no dtype");
    const Json &offsets = entry["data_offsets"];
    if (!offsets.is_array() || offsets.size() != 2 || !offsets[0].is_number_unsigned() ||
        !offsets[1].is_number_unsigned())
      throw corrupt("\"" + excerpt(name) + "\" has no offsets");
    auto begin = offsets[0].get<uint64_t>(), end = offsets[1].get<uint64_t>();
    if (begin > end || end > data.size())
      throw corrupt("\"" + excerpt(name) + "\" lies outside the file");
    list.emplace_back(name, StoredParameter{.file = path,
                                            .bytes = end - begin,
                                            .data = {file.owner, data.data() + begin},
                                            .element = elementOf(entry["dtype"]),
                                            .dims = dimsOf(entry["shape"])});
  }
  return list;
}

} // namespace tw::runtime
