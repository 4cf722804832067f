#include "format/Targets.h"

#include <algorithm>
#include <cctype>

namespace tw::format {
namespace {

/// They all run sm_80's PTX. That of sm_90 has instructions that only Hopper does.
constexpr std::string_view servedBySm80[] = {"sm_86",  "sm_87",  "sm_88",  "sm_89",  "sm_100",
                                             "sm_101", "sm_103", "sm_110", "sm_120", "sm_121"};

/// Takes `:FEATURE+` or `:FEATURE-` out of `name`.
void dropFeature(std::string &name, const std::string &feature) {
  size_t start = std::min(name.find(":" + feature + "+"), name.find(":" + feature + "-"));
  size_t end = start + feature.size() + 2;
  if (start != std::string::npos && (end == name.size() || name[end] == ':'))
    name.erase(start, end - start);
}

} // namespace

std::string plainChipName(std::string_view name) {
  std::string plain(name);
  std::ranges::transform(plain, plain.begin(), [](unsigned char c) { return std::tolower(c); });
  if (plain.starts_with("gfx")) {
    dropFeature(plain, "sramecc");
    dropFeature(plain, "xnack");
  } else if (plain == "sm_90a" ||
             (plain.starts_with("sm_1") && (plain.ends_with('a') || plain.ends_with('f')))) {
    plain.pop_back();
  }
  return plain;
}

std::string targetServing(std::string_view name) {
  std::string plain = plainChipName(name);
  return std::ranges::count(servedBySm80, plain) != 0 ? "sm_80" : plain;
}

} // namespace tw::format
