// The calls that clang puts in a HIP program: it registers its bundle, kernels and variables before
// main, and configures each <<<...>>> launch. Registering only takes notes; a bundle is loaded when
// something in it is first used.
#include "emulator/hip/Copies.h"
#include "emulator/hip/Modules.h"

#include <algorithm>
#include <list>

// The names are fixed by the compiler.
// NOLINTBEGIN(bugprone-reserved-identifier)

namespace tw::emulator::hip {
namespace {

struct FatBinary {
  const void *image;
  std::shared_ptr<Module> module;
  /// Device code reaches a managed variable through a pointer of the same name.
  std::map<std::string, void *> managed;
};

struct Symbol {
  FatBinary *binary;
  std::string name;
  /// Only for a managed variable.
  std::span<u8> storage;
};

struct Registry {
  std::mutex mutex;
  std::map<const void *, std::unique_ptr<FatBinary>> binaries;
  /// By the address of the host's stand-in.
  std::map<const void *, Symbol> symbols;
};

Registry &registry() {
  static auto *all = new Registry;
  return *all;
}

void addSymbol(const void *host, Symbol symbol) {
  std::lock_guard lock(registry().mutex);
  registry().symbols.emplace(host, std::move(symbol));
}

std::pair<std::shared_ptr<Module>, Symbol> findSymbol(Device &device, const void *host,
                                                      hipError_t otherwise) {
  std::lock_guard lock(registry().mutex);
  auto found = registry().symbols.find(host);
  require(found != registry().symbols.end(), otherwise);
  FatBinary &binary = *found->second.binary;
  if (!binary.module) {
    binary.module = loadModule(device, binary.image);
    for (const auto &[name, storage] : binary.managed)
      if (binary.module->object.variables.contains(name) &&
          binary.module->variable(name).size() == 8)
        storeAs(binary.module->variable(name).data(), storage);
  }
  return {binary.module, found->second};
}

std::span<u8> findVariable(Device &device, const void *host) {
  auto [module, symbol] = findSymbol(device, host, hipErrorInvalidSymbol);
  return symbol.storage.empty() ? module->variable(symbol.name) : symbol.storage;
}

hipError_t copySymbol(const void *symbol, void *to, const void *from, size_t bytes, size_t offset,
                      int kind, void *stream, bool blocks) {
  return call([&](Device &device) {
    std::span<u8> variable = findVariable(device, symbol);
    require((to || from) && offset <= variable.size() && bytes <= variable.size() - offset);
    u8 *place = variable.data() + offset;
    if (blocks)
      device.synchronize();
    device.submit(stream, copyWork(device, to ? to : place, from ? from : place, bytes, kind));
  });
}

struct Configuration : LaunchConfig {
  std::vector<u8> arguments;
};

/// It outlasts the thread's destructors, which run before exit handlers. Empty, it holds no memory.
std::list<Configuration> &configurations() {
  [[clang::no_destroy]] thread_local std::list<Configuration> stack;
  return stack;
}

} // namespace

std::shared_ptr<Function> findRegisteredFunction(Device &device, const void *stub) {
  auto [module, symbol] = findSymbol(device, stub, hipErrorInvalidDeviceFunction);
  return {module, &module->function(symbol.name)};
}

TW_HIP_EXPORT void *__hipRegisterFatBinary(const void *wrapper) {
  // The wrapper is a magic number, a version and the bundle's address.
  auto binary = std::make_unique<FatBinary>();
  binary->image = loadAs<const void *>(static_cast<const u8 *>(wrapper) + 8);
  void *handle = binary.get();
  std::lock_guard lock(registry().mutex);
  registry().binaries[handle] = std::move(binary);
  return handle;
}

TW_HIP_EXPORT void __hipUnregisterFatBinary(void *binary) {
  std::lock_guard lock(registry().mutex);
  std::erase_if(registry().symbols,
                [&](const auto &entry) { return entry.second.binary == binary; });
  registry().binaries.erase(binary);
}

TW_HIP_EXPORT void __hipRegisterFunction(void *binary, const void *stub, char *, const char *name) {
  addSymbol(stub, {static_cast<FatBinary *>(binary), name});
}

TW_HIP_EXPORT void __hipRegisterVar(void *binary, void *host, char *, const char *name) {
  addSymbol(host, {static_cast<FatBinary *>(binary), name});
}

TW_HIP_EXPORT void __hipRegisterManagedVar(void *handle, void **pointer, const void *initial,
                                           const char *name, size_t bytes, unsigned) {
  std::shared_ptr<u8> pages = allocatePages(bytes);
  *pointer = pages.get();
  if (!pages)
    return;
  std::memcpy(pages.get(), initial, bytes);
  Device::get().memory.add(
      {reinterpret_cast<u64>(pages.get()), bytes, RegionKind::Module, true, pages});
  auto *binary = static_cast<FatBinary *>(handle);
  binary->managed[name] = pages.get();
  addSymbol(pages.get(), {binary, name, {pages.get(), bytes}});
}

TW_HIP_EXPORT hipError_t __hipPushCallConfiguration(Dim3 grid, Dim3 block, size_t sharedBytes,
                                                    void *stream) {
  configurations().push_back({{grid, block, sharedBytes, stream}});
  return hipSuccess;
}

TW_HIP_EXPORT hipError_t __hipPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *sharedBytes,
                                                   void **stream) {
  if (configurations().empty())
    return lastError() = hipErrorMissingConfiguration;
  const Configuration &top = configurations().back();
  *grid = top.grid;
  *block = top.block;
  *sharedBytes = top.sharedBytes;
  *stream = top.stream;
  configurations().pop_back();
  return hipSuccess;
}

// The older launch sequence, which clang uses when it finds no ROCm installation.

TW_HIP_EXPORT hipError_t hipConfigureCall(Dim3 grid, Dim3 block, size_t sharedBytes, void *stream) {
  return __hipPushCallConfiguration(grid, block, sharedBytes, stream);
}

TW_HIP_EXPORT hipError_t hipSetupArgument(const void *value, size_t bytes, size_t offset) {
  return call([&](Device &) {
    require(!configurations().empty(), hipErrorMissingConfiguration);
    require(value && offset < 1 << 20 && bytes < 1 << 20);
    std::vector<u8> &arguments = configurations().back().arguments;
    arguments.resize(std::max(arguments.size(), offset + bytes));
    std::copy_n(static_cast<const u8 *>(value), bytes, arguments.data() + offset);
  });
}

TW_HIP_EXPORT hipError_t hipLaunchByPtr(const void *stub) {
  return call([&](Device &device) {
    require(!configurations().empty(), hipErrorMissingConfiguration);
    Configuration top = std::move(configurations().back());
    configurations().pop_back();
    size_t bytes = top.arguments.size();
    void *extra[] = {reinterpret_cast<void *>(1), top.arguments.data(), reinterpret_cast<void *>(2),
                     &bytes, nullptr};
    device.submit(top.stream, launchWork(device, findFunction(device, stub),
                                         shapeOf(top.grid, top.block, top.sharedBytes), nullptr,
                                         bytes ? extra : nullptr));
  });
}

TW_HIP_EXPORT hipError_t hipGetSymbolAddress(void **address, const void *symbol) {
  return call([&](Device &device) { give(address, findVariable(device, symbol).data()); });
}
TW_HIP_EXPORT hipError_t hipGetSymbolSize(size_t *bytes, const void *symbol) {
  return call([&](Device &device) { give(bytes, findVariable(device, symbol).size()); });
}
TW_HIP_EXPORT hipError_t hipMemcpyToSymbol(const void *symbol, const void *from, size_t bytes,
                                           size_t offset, int kind) {
  return copySymbol(symbol, nullptr, from, bytes, offset, kind, nullptr, true);
}
TW_HIP_EXPORT hipError_t hipMemcpyFromSymbol(void *to, const void *symbol, size_t bytes,
                                             size_t offset, int kind) {
  return copySymbol(symbol, to, nullptr, bytes, offset, kind, nullptr, true);
}
TW_HIP_EXPORT hipError_t hipMemcpyToSymbolAsync(const void *symbol, const void *from, size_t bytes,
                                                size_t offset, int kind, void *stream) {
  return copySymbol(symbol, nullptr, from, bytes, offset, kind, stream, false);
}
TW_HIP_EXPORT hipError_t hipMemcpyFromSymbolAsync(void *to, const void *symbol, size_t bytes,
                                                  size_t offset, int kind, void *stream) {
  return copySymbol(symbol, to, nullptr, bytes, offset, kind, stream, false);
}

} // namespace tw::emulator::hip

// NOLINTEND(bugprone-reserved-identifier)
