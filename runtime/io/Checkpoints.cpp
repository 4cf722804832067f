#include "runtime/io/Checkpoints.h"

#include "runtime/io/ParseJson.h"
#include "support/Error.h"
#include "support/Text.h"

#include <filesystem>
#include <set>

namespace tw::runtime {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// The names that a model's output layer has when it is its embedding table, and those of the
/// table.
constexpr std::string_view tiedNames[] = {"lm_head.weight", "lm_head.decoder.weight",
                                          "cls.predictions.decoder.weight", "proj_out.weight",
                                          "vocab_projector.weight"},
                           tableNames[] = {"shared.weight", "embed_tokens.weight", "wte.weight",
                                           "word_embeddings.weight"};

/// Tying is the default, so a configuration that is silent ties.
bool tiesEmbeddings(const fs::path &folder) {
  std::string path = folder / "config.json";
  if (std::error_code ignored; !fs::exists(path, ignored))
    return false;
  Json config = parseJson(readFile(path), path, /*allowExceptions=*/false);
  return config.is_object() && config["tie_word_embeddings"] != false;
}

ParameterList withTiedWeights(ParameterList list, const fs::path &folder) {
  for (std::string_view table : tableNames) {
    auto isTable = [&](const auto &entry) {
      return entry.first == table || entry.first.ends_with("." + std::string(table));
    };
    if (std::ranges::count_if(list, isTable) != 1 || !tiesEmbeddings(folder))
      continue;
    // An entry of the checkpoint's own comes later, and so replaces one of these.
    StoredParameter entry = std::ranges::find_if(list, isTable)->second;
    for (std::string_view name : tiedNames)
      list.emplace(list.begin(), name, entry);
    break;
  }
  return list;
}

ParameterList readShard(const std::string &path) {
  MappedFile file = mapFile(path);
  if (file.bytes.size() <= 8 || file.bytes[8] != '{')
    refuseParameterFile(file.bytes, path);
  return parseSafetensors(file, path);
}

} // namespace

ParameterList readCheckpointIndex(std::string_view json, const std::string &path) {
  Json index = parseJson(json, path, /*allowExceptions=*/false);
  if (!index.is_object() || !index["weight_map"].is_object())
    throw Error(path, "this JSON is not the index of a checkpoint, which has a \"weight_map\"");
  const Json &homes = index["weight_map"];
  std::set<std::string> shards;
  for (const auto &[name, shard] : homes.items()) {
    if (!shard.is_string())
      throw Error(path, "the index names no file for \"" + excerpt(name) + "\"");
    shards.insert(shard.get<std::string>());
  }
  fs::path folder = fs::path(path).parent_path();
  ParameterList list;
  for (const std::string &shard : shards)
    for (auto &entry : readShard(folder / shard))
      if (homes.value(entry.first, shard) == shard)
        list.push_back(std::move(entry));
  return withTiedWeights(std::move(list), folder);
}

ParameterList readCheckpointFolder(const std::string &folder) {
  std::set<std::string> files, indexes;
  std::error_code fault;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, fault))
    if (std::string name = entry.path().filename(); name.ends_with(".safetensors"))
      files.insert(name);
    else if (name.ends_with(".safetensors.index.json"))
      indexes.insert(name);
  if (fault)
    throw Error(folder, "cannot read the folder: " + fault.message());

  // Variants, such as model.fp16.safetensors, may lie beside the plain files.
  std::set<std::string> choices = indexes.empty() ? files : indexes;
  for (const char *usual :
       {"diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
        "model.safetensors.index.json", "model.safetensors"})
    if (files.contains(usual) || indexes.contains(usual))
      choices = {usual};
  if (choices.empty())
    throw Error(folder, "the folder has no .safetensors file");
  if (choices.size() > 1)
    throw Error(folder, "the folder has several checkpoints; name the files that you mean: " +
                            excerpt(join({choices.begin(), choices.end()}, ", ")));
  std::string path = fs::path(folder) / *choices.begin();
  if (path.ends_with(".json"))
    return readCheckpointIndex(readFile(path), path);
  return withTiedWeights(readShard(path), folder);
}

} // namespace tw::runtime
