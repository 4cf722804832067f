#include "runtime/core/SharedLibrary.h"

#include "support/Error.h"
#include "support/Text.h"

#include <atomic>
#include <cerrno>
#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

namespace tw::runtime {
namespace {

/// A path to an open file that no earlier call gave. dlopen answers a name that it knows with the
/// library it already has, and descriptors are reused, so a serial number is spelled in `/` and
/// `./`.
std::string uniquePathOf(int descriptor) {
  static std::atomic<uint64_t> serial;
  std::string path = "/proc/self/fd/";
  for (uint64_t digits = ++serial; digits != 0; digits /= 2)
    path += digits % 2 != 0 ? "./" : "/";
  return path + std::to_string(descriptor);
}

bool isInProcess(const char *symbol) { return ::dlsym(RTLD_DEFAULT, symbol) != nullptr; }

/// LLVM's own symbols are versioned, but the copies of its templates in MLIR and in programs are
/// not, so a second LLVM takes them for its own, and crashes. RTLD_DEEPBIND prevents that. It also
/// hides a replaced malloc and the program's `environ`, so it is used only where there is an LLVM
/// to hide, and sanitizers end a process that asks for it.
bool needsDeepBinding() {
  bool hasLlvm = isInProcess("LLVMContextCreate") ||
                 isInProcess("_ZN4llvm23EnableABIBreakingChecksE") ||
                 isInProcess("_ZN4llvm24DisableABIBreakingChecksE");
  return hasLlvm && !isInProcess("__asan_init") && !isInProcess("__tsan_init");
}

} // namespace

SharedLibrary SharedLibrary::openDriver(const std::string &path) {
  void *handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    throw Error("", ::dlerror());
  return {handle, path, false};
}

std::optional<SharedLibrary> SharedLibrary::openDriverWithOwnLlvm(const std::string &path) {
  int binding = needsDeepBinding() ? RTLD_DEEPBIND : 0;
  if (void *handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | binding))
    return SharedLibrary(handle, path, false);
  // The message starts with the name of the file at fault, which may be a dependency.
  std::string_view cause = ::dlerror();
  if (cause.starts_with(path + ": ")) {
    if (cause.ends_with(std::strerror(ENOENT)) || cause.ends_with(std::strerror(ENOTDIR)))
      return std::nullopt;
    cause.remove_prefix(path.size() + 2);
  }
  // The process has one libstdc++, so a newer one beside the driver comes too late.
  bool needsNewerRuntime = cause.find("libstdc++.so.6: version") != std::string_view::npos;
  throw Error(
      "",
      "cannot load " + path + ": " + std::string(cause) +
          (needsNewerRuntime ? "; put the folder of a newer libstdc++ on LD_LIBRARY_PATH" : ""));
}

std::vector<std::string> SharedLibrary::loadedPaths() {
  std::vector<std::string> paths;
  auto collect = [](dl_phdr_info *library, size_t, void *all) {
    static_cast<std::vector<std::string> *>(all)->emplace_back(library->dlpi_name);
    return 0;
  };
  ::dl_iterate_phdr(collect, &paths);
  return paths;
}

SharedLibrary SharedLibrary::fromImage(std::string_view image) {
  // Kernels may call the math library, which a program that hardly uses it need not have loaded.
  [[maybe_unused]] static void *mathLibrary = ::dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  auto failure = [](const std::string &cause) {
    return Error("", "cannot load the kernels: " + cause);
  };
  int descriptor = ::memfd_create("tilewright-kernels", MFD_CLOEXEC);
  if (descriptor < 0)
    throw failure(std::strerror(errno));
  while (!image.empty()) {
    ssize_t count = ::write(descriptor, image.data(), image.size());
    if (int fault = errno; count < 0 && fault != EINTR) {
      ::close(descriptor);
      throw failure(std::strerror(fault));
    }
    image.remove_prefix(std::max<ssize_t>(count, 0));
  }
  std::string path = uniquePathOf(descriptor);
  void *handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  ::close(descriptor);
  if (!handle) {
    std::string_view cause = ::dlerror();
    throw failure(std::string(cause.substr(cause.starts_with(path + ": ") ? path.size() + 2 : 0)));
  }
  return {handle, "the module's code", true};
}

SharedLibrary::SharedLibrary(SharedLibrary &&other) noexcept
    : handle(other.handle), title(std::move(other.title)),
      unload(std::exchange(other.unload, false)) {}

SharedLibrary::~SharedLibrary() {
  if (unload)
    ::dlclose(handle);
}

void *SharedLibrary::find(const std::string &name) const { return ::dlsym(handle, name.c_str()); }

void *SharedLibrary::get(const std::string &name) const {
  void *symbol = find(name);
  if (!symbol)
    throw Error("", title + " lacks the function " + oneLine(name));
  return symbol;
}

} // namespace tw::runtime
