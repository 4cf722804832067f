#include "tools/cli/commands/TuningFiles.h"

#include "runtime/io/ParseJson.h"
#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"

#include <nlohmann/json.hpp>

namespace tw::tools {
namespace {

using Json = nlohmann::ordered_json;
/// Keeping the order of keys would make reading quadratic.
using Parsed = nlohmann::json;

constexpr int version = 1;
constexpr const char *tuningFormat = "tilewright-tuning", *listFormat = "tilewright-candidates";

void write(const std::string &path, const char *format, const Json &fields) {
  Json json{{"format", format}, {"version", version}};
  json.update(fields);
  writeFile(path, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

/// Gives `use` the file's object. What it misses there makes the file malformed.
void read(const std::string &path, const char *format,
          const std::function<void(const Parsed &)> &use) {
  std::string text = readFile(path);
  try {
    Parsed json = runtime::parseJson(text, path, /*allowExceptions=*/true);
    if (!json.is_object() || !json.contains("format") || json["format"] != format)
      throw Error(path, std::string("this is not a ") + format + " file, as `tune` writes them");
    if (json["version"] != version)
      throw Error(path, "its version is " + excerpt(json["version"].dump()) + ", and only " +
                            std::to_string(version) + " can be read");
    use(json);
  } catch (const Json::exception &error) {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read")).substr(cause.find("] ") + 2);
    throw Error(path, "the file is malformed: " + oneLine(cause));
  }
}

std::string wordOf(const std::string &path, const Parsed &value, std::string_view alphabet) {
  auto word = value.get<std::string>();
  if (word.find_first_not_of(alphabet) != std::string::npos)
    throw Error(path, "the file is malformed: '" + excerpt(word) + "' is no key or plan");
  return word;
}

constexpr std::string_view keyLetters = "0123456789abcdef",
                           planLetters = "0123456789abcdefghijklmnopqrstuvwxyz_=,";

std::string listPath(const std::string &folder) { return folder + "/candidates.json"; }

} // namespace

void writeTuning(const std::string &path, const std::string &target, const std::string &device,
                 const std::vector<TunedKernel> &kernels) {
  Json rows = Json::array();
  for (const TunedKernel &kernel : kernels) {
    rows.push_back({{"key", kernel.key},
                    {"source", kernel.source},
                    {"plan", kernel.choices},
                    {"ms", kernel.milliseconds},
                    {"default_ms", kernel.defaultMilliseconds}});
    if (kernel.isUnchecked)
      rows.back()["unchecked"] = true;
  }
  write(path, tuningFormat, {{"target", target}, {"device", device}, {"kernels", rows}});
}

void readTuning(driver::Options &options) {
  const std::string &path = options.tuningFile;
  read(path, tuningFormat, [&](const Parsed &json) {
    options.tunedTarget = json.at("target").get<std::string>();
    std::map<std::string, std::string> plans;
    for (const Parsed &kernel : json.at("kernels").get_ref<const Parsed::array_t &>()) {
      std::string key = wordOf(path, kernel.at("key"), keyLetters);
      std::string plan = wordOf(path, kernel.at("plan"), planLetters);
      if (plans.try_emplace(key, plan).first->second != plan)
        throw Error(path, "the key " + excerpt(key) + " has two plans; keep one");
    }
    for (const auto &[key, plan] : plans)
      options.tunedPlan += (options.tunedPlan.empty() ? "" : ";") + key + ":" + plan;
    options.plan = options.tunedPlan + (options.plan.empty() ? "" : ";") + options.plan;
  });
}

void writeCandidateList(const std::string &folder,
                        const std::vector<driver::KernelPlans> &kernels) {
  Json rows = Json::array();
  for (const driver::KernelPlans &kernel : kernels) {
    Json plans = Json::array();
    for (const auto &candidate : kernel.candidates)
      plans.push_back(candidate.choices);
    rows.push_back({{"key", kernel.key}, {"source", kernel.source}, {"plans", plans}});
  }
  write(listPath(folder), listFormat, {{"kernels", rows}});
}

std::vector<driver::KernelPlans> readCandidateList(const std::string &folder) {
  std::vector<driver::KernelPlans> kernels;
  std::string path = listPath(folder);
  read(path, listFormat, [&](const Parsed &json) {
    for (const Parsed &row : json.at("kernels")) {
      kernels.push_back({wordOf(path, row.at("key"), keyLetters), row.at("source")});
      for (const Parsed &plan : row.at("plans"))
        kernels.back().candidates.push_back({wordOf(path, plan, planLetters)});
      if (kernels.back().candidates.empty())
        throw Error(path, "the file is malformed: a kernel has no plans");
    }
  });
  return kernels;
}

std::string candidateModulePath(const std::string &folder, size_t round) {
  return folder + "/" + std::to_string(round) + ".twm";
}

} // namespace tw::tools
