#include "runtime/gpu/HipLibrary.h"

#include "support/Files.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

namespace tw::runtime {
namespace {

struct {
  std::mutex mutex;
  std::map<std::string, HipLibrary> byChip;
  /// Of the first; the copies have no name.
  std::string path;
} emulators;

std::string rocmPath() {
  const char *root = std::getenv("ROCM_PATH");
  return root ? root : "";
}

std::vector<std::string> candidates() {
  std::lock_guard lock(emulators.mutex);
  std::vector<std::string> paths;
  // Wheels rename the libraries that they carry, as in libamdhip64-1a2b3c4d.so.6.
  for (const std::string &path : SharedLibrary::loadedPaths())
    if (std::filesystem::path(path).filename().string().starts_with("libamdhip64") &&
        path != emulators.path)
      paths.push_back(path);
  auto addFolder = [&](const std::string &folder) {
    for (const char *version : {"", ".7", ".6"})
      // Once we have opened the emulator, it answers to the bare name.
      if (!folder.empty() || *version || emulators.byChip.empty())
        paths.push_back(folder + "libamdhip64.so" + version);
  };
  if (std::string root = rocmPath(); !root.empty()) {
    addFolder(root + "/lib/");
    addFolder(root + "/lib64/");
  }
  addFolder("");
  addFolder("/opt/rocm/lib/");
  return paths;
}

} // namespace

HipLibrary openInstalledHip() {
  for (const std::string &path : candidates())
    if (std::optional<SharedLibrary> library = SharedLibrary::openDriverWithOwnLlvm(path))
      return std::make_shared<SharedLibrary>(std::move(*library));
  return nullptr;
}

std::string missingHipText() {
  std::string root = rocmPath();
  return "libamdhip64.so is not " + (root.empty() ? "" : "under ROCM_PATH (" + root + "), ") +
         "on the library path or under /opt/rocm";
}

HipLibrary openEmulatorLibrary(const std::string &path, const std::string &chip) {
  std::lock_guard lock(emulators.mutex);
  if (auto known = emulators.byChip.find(chip); known != emulators.byChip.end())
    return known->second;
  bool isFirst = emulators.byChip.empty();
  auto library = std::make_shared<SharedLibrary>(
      isFirst ? SharedLibrary::openDriver(path) : SharedLibrary::fromImage(mapFile(path).bytes));
  if (isFirst)
    emulators.path = path;
  return emulators.byChip[chip] = library;
}

} // namespace tw::runtime
