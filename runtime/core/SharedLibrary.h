// A library opened with dlopen.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw::runtime {

/// Members throw tw::Error without a place.
class SharedLibrary {
public:
  /// Opens a driver. It is never unloaded, because its threads and exit handlers outlive us.
  static SharedLibrary openDriver(const std::string &path);
  /// The same for a driver that may bring an LLVM of its own, as ROCm's does, and is then kept from
  /// binding to the process's. Nothing if there is no such file.
  static std::optional<SharedLibrary> openDriverWithOwnLlvm(const std::string &path);
  /// Loads the bytes of an ELF shared object until this object is destroyed.
  static SharedLibrary fromImage(std::string_view image);
  /// The libraries that the process has loaded, the earliest first.
  static std::vector<std::string> loadedPaths();

  SharedLibrary(SharedLibrary &&other) noexcept;
  ~SharedLibrary();

  /// What messages call it: a driver's path.
  const std::string &name() const { return title; }
  /// Null if there is no such symbol.
  void *find(const std::string &name) const;

  template <typename Function>
  void require(const std::string &name, Function *&function) const {
    function = reinterpret_cast<Function *>(get(name));
  }

private:
  SharedLibrary(void *handle, std::string title, bool unload)
      : handle(handle), title(std::move(title)), unload(unload) {}
  void *get(const std::string &name) const;

  void *handle;
  std::string title;
  bool unload;
};

} // namespace tw::runtime
