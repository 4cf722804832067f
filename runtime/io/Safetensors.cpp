// A safetensors file is the length of a JSON header as a u64, the header, and the data. The header
// maps each name to {"dtype", "shape", "data_offsets": [begin, end]}.
#include "runtime/io/ParameterFiles.h"
#include "runtime/io/ParseJson.h"
#include "runtime/io/StatedJson.h"
#include "support/Error.h"
#include "support/Text.h"

#include <nlohmann/json.hpp>

#include <cstring>

namespace tw::runtime {
using Json = nlohmann::json;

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

  Json header = parseJson(rest.substr(0, length), path, /*allowExceptions=*/false);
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
                                            .stated = statedTypeOf(entry)});
  }
  // `save_model` keeps one of the names of a shared tensor, and lists the others here.
  if (const Json &metadata = header["__metadata__"]; metadata.is_object())
    for (const auto &[dropped, kept] : metadata.items()) {
      if (!kept.is_string() || header.contains(dropped))
        continue;
      auto found =
          std::ranges::find(list, kept.get<std::string>(), &ParameterList::value_type::first);
      if (found != list.end())
        list.emplace_back(dropped, StoredParameter(found->second));
    }
  return list;
}

} // namespace tw::runtime
