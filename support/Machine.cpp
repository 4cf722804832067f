#include "support/Machine.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <sched.h>
#include <thread>
#include <vector>

namespace tw {
namespace {

/// The number that starts a file; nothing for `max`, a negative number or a missing file.
std::optional<uint64_t> numberIn(const std::string &path) {
  int64_t value = -1;
  if (std::ifstream(path) >> value && value >= 0)
    return value;
  return std::nullopt;
}

/// The number after the word `key`.
std::optional<uint64_t> fieldIn(const std::string &path, std::string_view key) {
  std::ifstream file(path);
  uint64_t value = 0;
  for (std::string word; file >> word;)
    if (word == key && file >> value)
      return value;
  return std::nullopt;
}

/// The folders of this process's control group and its ancestors, under both versions of the
/// interface. In a container only the top one may exist.
std::vector<std::string> controlGroups(const std::string &root, const std::string &controller) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos)
      continue;
    std::string names = line.substr(first + 1, second - first - 1);
    if (!names.empty() && ("," + names + ",").find("," + controller + ",") == std::string::npos)
      continue;
    std::string mount = root + "/sys/fs/cgroup" + (names.empty() ? "" : "/" + controller);
    std::string path = line.substr(second + 1);
    for (; path.size() > 1 && path[0] == '/'; path.resize(path.rfind('/')))
      folders.push_back(mount + path + "/");
    folders.push_back(mount + "/");
  }
  return folders;
}

} // namespace

int usableCores(const std::string &root) {
  cpu_set_t allowed;
  uint64_t cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : std::thread::hardware_concurrency();
  for (const std::string &group : controlGroups(root, "cpu")) {
    uint64_t quota = 0, period = 0;
    if (!(std::ifstream(group + "cpu.max") >> quota >> period)) {
      quota = numberIn(group + "cpu.cfs_quota_us").value_or(0);
      period = numberIn(group + "cpu.cfs_period_us").value_or(0);
    }
    if (quota != 0 && period != 0)
      cores = std::min(cores, (quota + period - 1) / period);
  }
  return std::max<int>(cores, 1);
}

uint64_t availableMemory(const std::string &root) {
  uint64_t bytes = std::numeric_limits<uint64_t>::max();
  std::string info = root + "/proc/meminfo";
  if (std::optional<uint64_t> kibibytes = fieldIn(info, "MemAvailable:"))
    bytes = (*kibibytes + fieldIn(info, "SwapFree:").value_or(0)) * 1024;
  for (const std::string &group : controlGroups(root, "memory")) {
    std::string stat = group + "memory.stat";
    // Cached files give way, so only anonymous memory counts against the limit.
    std::optional<uint64_t> limit = numberIn(group + "memory.max"), used;
    if (limit)
      used = fieldIn(stat, "anon");
    else if (limit = numberIn(group + "memory.limit_in_bytes"); limit)
      used = fieldIn(stat, "total_rss");
    if (limit)
      bytes = std::min(bytes, *limit - std::min(*limit, used.value_or(0)));
  }
  return bytes;
}

uint64_t residentMemory() { return fieldIn("/proc/self/status", "RssAnon:").value_or(0) * 1024; }

} // namespace tw
