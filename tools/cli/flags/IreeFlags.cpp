#include "tools/cli/flags/IreeFlags.h"

#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"

#include <map>
#include <sstream>

namespace tw::tools {
namespace {

/// What a flag sets. A meaning that starts with a dash is our own flag for the same value.
const std::map<std::string, std::string, std::less<>> meanings = {
    {"--iree-hal-target-backends", "backend"},
    {"--iree-hal-target-device", "backend"},
    {"--iree-hal-local-target-device-backends", "backend"},
    {"--iree-rocm-target", "amd"},
    {"--iree-hip-target", "amd"},
    {"--iree-rocm-target-chip", "amd"},
    {"--iree-cuda-target", "nvidia"},
    {"--iree-hal-cuda-llvm-target-arch", "nvidia"},
    {"--iree-gpu-test-target", "--target"},
    {"--iree-llvmcpu-target-cpu", "--cpu"},
    {"--iree-llvmcpu-target-cpu-features", "--cpu-features"},
    {"--iree-llvmcpu-target-triple", "--triple"},
    {"--iree-llvmcpu-enable-ukernels", "--ukernels"},
    {"--iree-hal-dump-executable-files-to", "--dump-dir"},
    {"--iree-hal-dump-executable-sources-to", "--dump-dir"},
    {"--iree-hal-dump-executable-configurations-to", "--dump-dir"},
    {"--iree-hal-dump-executable-intermediates-to", "--dump-dir"},
    {"--iree-hal-dump-executable-binaries-to", "--dump-dir"},
    {"--iree-hal-dump-executable-benchmarks-to", "--dump-dir"},
    {"--compile-to", "phase"},
    {"--task_topology_group_count", "--threads"},
    {"--task_topology_max_group_count", "--threads"},
    {"--benchmark_min_time", "--min-time"},
    {"--benchmark_min_warmup_time", "--warmup-time"},
    {"--benchmark_repetitions", "--min-samples"},
    {"--benchmark_format", "format"},
};

/// Flags that start so and have no meaning above only tune IREE.
constexpr std::string_view ignoredPrefixes[] = {
    "--iree-",
    "--x86-asm-syntax",
    "--mlir-disable-threading",
    "--task_",
    "--hip_",
    "--cuda_",
    "--device_allocator",
    "--print_statistics",
    "--parameter_mode",
    "--benchmark_",
    "--batch_",
    "--enable_output_processing",
};

std::string familyOf(const std::string &flag, std::string_view value) {
  // A device may have an ordinal, as in hip[0].
  std::string_view name = value.substr(0, value.find('['));
  if (value.find(',') != std::string_view::npos)
    throw UsageError(flag + " names several targets, and a module is for one");
  if (name == "llvm-cpu" || name == "local" || name == "vmvx")
    return "cpu";
  if (name == "rocm" || name == "hip" || name == "amdgpu")
    return "amd";
  if (name == "cuda")
    return "nvidia";
  throw UsageError(flag + "=" + excerpt(value) + " is not supported; use llvm-cpu, rocm or cuda");
}

class Translator {
public:
  Translation run(const std::vector<std::string> &arguments) {
    std::vector<std::string> kept;
    for (auto next = arguments.begin(); next != arguments.end(); ++next) {
      if (*next == "--") {
        kept.insert(kept.end(), next, arguments.end());
        break;
      }
      // iree-compile takes long flags with one dash too.
      std::string argument =
          next->starts_with("-iree-") || next->starts_with("-mlir-") ? "-" + *next : *next;
      size_t equals = argument.find('=');
      std::string flag = argument.substr(0, equals);
      auto found = meanings.find(flag);
      if (found == meanings.end()) {
        if (!ignore(flag))
          kept.push_back(argument);
        continue;
      }
      if (equals == std::string::npos && next + 1 == arguments.end())
        throw UsageError(flag + " needs a value");
      apply(flag, found->second,
            equals == std::string::npos ? *++next : argument.substr(equals + 1));
    }
    chooseTarget();
    result.arguments.insert(result.arguments.end(), kept.begin(), kept.end());
    return std::move(result);
  }

private:
  bool ignore(const std::string &flag) {
    if (std::ranges::none_of(ignoredPrefixes,
                             [&](std::string_view prefix) { return flag.starts_with(prefix); }))
      return false;
    // A mistyped target flag, if ignored, would give a module for the wrong target.
    std::vector<std::string> names;
    names.reserve(meanings.size());
    for (const auto &entry : meanings)
      names.push_back(entry.first);
    if (std::optional<std::string> meant = nearest(flag, names, 2))
      throw UsageError("unknown flag " + flag + "; did you mean " + *meant + "?");
    if (std::ranges::count(result.ignored, flag) == 0)
      result.ignored.push_back(flag);
    return true;
  }

  void apply(const std::string &flag, const std::string &meaning, std::string value) {
    if (meaning == "backend") {
      std::string next = familyOf(flag, value);
      if (!family.empty() && family != next)
        throw UsageError("the flags name several targets, and a module is for one");
      family = next;
    } else if (meaning == "amd" || meaning == "nvidia") {
      chips[meaning] = value;
    } else if (meaning == "phase") {
      if (value != "end")
        throw UsageError("--compile-to is not supported; --dump-dir=DIR keeps every stage's IR");
    } else if (meaning == "format") {
      if (value != "json" && value != "console")
        throw UsageError("--benchmark_format must be console or json");
      result.arguments.emplace_back(value == "json" ? "--json" : "--json=false");
    } else if (meaning == "--cpu-features" && value == "host") {
      result.arguments.emplace_back("--cpu=host");
    } else {
      if (meaning == "--ukernels" && value != "none")
        value = "all";
      if (meaning.ends_with("-time") && value.ends_with('s'))
        value.pop_back();
      result.arguments.push_back(meaning + "=" + value);
    }
  }

  void chooseTarget() {
    if (family.empty() && chips.size() > 1)
      throw UsageError(
          "the flags name an AMD and an NVIDIA chip; choose with --iree-hal-target-device");
    if (family.empty() && chips.empty())
      return;
    if (family.empty())
      family = chips.begin()->first;
    chips.insert({{"cpu", "cpu"}, {"nvidia", "sm_80"}});
    if (!chips.contains(family))
      throw UsageError("an AMD target needs its chip, as in --iree-rocm-target=gfx942");
    result.arguments.push_back("--target=" + chips[family]);
  }

  Translation result;
  std::string family;
  std::map<std::string, std::string> chips;
};

/// No shell has read a flag file, so the quotes of `--input="1 2"` are still there.
std::string unquoted(std::string_view line) {
  size_t start = line.find('=') + 1;
  std::string_view value = line.substr(start);
  if (value.size() >= 2 && value.front() == value.back() && value.find_first_of("\"'") == 0)
    return std::string(line.substr(0, start)).append(value.substr(1, value.size() - 2));
  return std::string(line);
}

void expand(const std::vector<std::string> &arguments, int depth, std::vector<std::string> &all) {
  constexpr std::string_view flag = "--flagfile=", byteOrderMark = "\xef\xbb\xbf";
  constexpr int deepest = 8;
  for (auto next = arguments.begin(); next != arguments.end(); ++next) {
    if (*next == "--") {
      all.insert(all.end(), next, arguments.end());
      return;
    }
    bool separate = *next == "--flagfile" && next + 1 != arguments.end();
    if (!separate && !next->starts_with(flag)) {
      all.push_back(*next);
      continue;
    }
    std::string path = separate ? *++next : next->substr(flag.size());
    if (depth == deepest)
      throw Error(path, "flag files are nested more than " + std::to_string(deepest) + " deep");
    std::string text = readFile(path);
    if (text.find('\0') != std::string::npos)
      throw Error(path, "a flag file must be text in UTF-8");
    std::ranges::replace(text, '\r', '\n');
    std::istringstream stream(
        text.substr(text.starts_with(byteOrderMark) ? byteOrderMark.size() : 0));
    std::vector<std::string> lines;
    for (std::string line; std::getline(stream, line);)
      if (std::string_view body = trim(line);
          !body.empty() && !body.starts_with('#') && !body.starts_with("//"))
        lines.push_back(unquoted(body));
    expand(lines, depth + 1, all);
  }
}

} // namespace

std::vector<std::string> expandFlagFiles(const std::vector<std::string> &arguments) {
  std::vector<std::string> all;
  expand(arguments, 0, all);
  return all;
}

Translation translateIreeFlags(const std::vector<std::string> &arguments) {
  return Translator().run(arguments);
}

} // namespace tw::tools
