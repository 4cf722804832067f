#include "emulator/hip/Modules.h"

#include "emulator/counts/Occupancy.h"
#include "emulator/object/Image.h"
#include "support/Error.h"
#include "support/Files.h"

namespace tw::emulator::hip {
namespace {

struct Loaded {
  Handles<Module> modules;
  Handles<Function> functions;
};

Loaded &loaded() {
  static auto *all = new Loaded;
  return *all;
}

template <typename Image>
std::shared_ptr<Module> load(Device &device, Image image, const std::string &what) {
  try {
    return std::make_shared<Module>(loadImage(image, device.chip()));
  } catch (const LoadError &error) {
    refuse(error.wrongChip ? hipErrorNoBinaryForGpu : hipErrorInvalidImage,
           "cannot load " + what + ": " + error.what());
  }
}

void *publish(const std::shared_ptr<Module> &module) {
  for (auto &entry : module->functions)
    loaded().functions.add({module, &entry.second});
  return loaded().modules.add(module);
}

FunctionAttributes attributesOf(Device &device, const void *handle) {
  std::shared_ptr<Function> function = findFunction(device, handle);
  const Kernel &kernel = function->kernel;
  FunctionAttributes attributes{};
  attributes.binaryVersion = attributes.ptxVersion = 90 + (device.chip().name[4] - '0');
  attributes.localSizeBytes = kernel.scratchBytes;
  attributes.maxDynamicSharedSizeBytes = device.chip().ldsBytes - kernel.ldsBytes;
  attributes.maxThreadsPerBlock = kernel.maxWorkgroupSize;
  attributes.numRegs = kernel.usedVgprs + kernel.usedAgprs;
  attributes.sharedSizeBytes = kernel.ldsBytes;
  return attributes;
}

/// On one compute unit, for any sizes that a caller may ask about.
unsigned groupsThatFit(Device &device, const Function &function, unsigned size,
                       size_t sharedBytes) {
  if (size > kMaxWorkgroupSize || sharedBytes > device.chip().ldsBytes)
    return 0;
  return occupancyOf(function.kernel, device.chip(), size, sharedBytes).workgroups;
}

} // namespace

const Program &Function::program() {
  std::call_once(once, [this] { decoded = std::make_unique<Program>(object, kernel); });
  return *decoded;
}

Module::Module(CodeObject loaded) : object(std::move(loaded)) {
  for (const Kernel &kernel : object.kernels)
    functions.try_emplace(kernel.name, object, kernel);
  for (const CodeObject::Segment &segment : object.segments)
    Device::get().memory.add({object.base() + segment.offset, segment.size, RegionKind::Module,
                              segment.writable, object.image});
}

Module::~Module() {
  for (const CodeObject::Segment &segment : object.segments)
    Device::get().memory.remove(object.base() + segment.offset);
}

Function &Module::function(const std::string &name) {
  auto found = functions.find(name);
  require(found != functions.end(), hipErrorNotFound);
  return found->second;
}

std::span<u8> Module::variable(const std::string &name) const {
  auto found = object.variables.find(name);
  require(found != object.variables.end(), hipErrorNotFound);
  return {object.image.get() + found->second.offset, found->second.size};
}

std::shared_ptr<Module> loadModule(Device &device, const void *image) {
  require(image);
  return load(device, image, "the code object");
}

std::shared_ptr<Function> findFunction(Device &device, const void *handle) {
  std::shared_ptr<Function> function = loaded().functions.find(handle);
  return function ? function : findRegisteredFunction(device, handle);
}

TW_HIP_EXPORT hipError_t hipModuleLoadData(void **module, const void *image) {
  return call([&](Device &device) {
    require(module);
    *module = publish(loadModule(device, image));
  });
}

TW_HIP_EXPORT hipError_t hipModuleLoadDataEx(void **module, const void *image, unsigned, void *,
                                             void **) {
  return hipModuleLoadData(module, image);
}
TW_HIP_EXPORT hipError_t hipModuleLoadFatBinary(void **module, const void *image) {
  return hipModuleLoadData(module, image);
}

TW_HIP_EXPORT hipError_t hipModuleLoad(void **module, const char *path) {
  return call([&](Device &device) {
    require(module && path);
    std::string bytes;
    try {
      bytes = readFile(path);
    } catch (const Error &) {
      refuse(hipErrorFileNotFound, std::string("cannot read ") + path);
    }
    *module = publish(
        load(device, std::span(reinterpret_cast<const u8 *>(bytes.data()), bytes.size()), path));
  });
}

TW_HIP_EXPORT hipError_t hipModuleUnload(void *handle) {
  return call([&](Device &) {
    std::shared_ptr<Module> module = loaded().modules.remove(handle);
    for (auto &entry : module->functions)
      loaded().functions.remove(&entry.second);
  });
}

TW_HIP_EXPORT hipError_t hipModuleGetFunction(void **function, void *module, const char *name) {
  return call([&](Device &) {
    require(name);
    give(function, &loaded().modules.get(module)->function(name));
  });
}

TW_HIP_EXPORT hipError_t hipModuleGetGlobal(void **address, size_t *bytes, void *module,
                                            const char *name) {
  return call([&](Device &) {
    require(name);
    std::span<u8> variable = loaded().modules.get(module)->variable(name);
    if (address)
      *address = variable.data();
    if (bytes)
      *bytes = variable.size();
  });
}

/// Every call that takes a function takes a stub too, so the stub serves as the handle.
TW_HIP_EXPORT hipError_t hipGetFuncBySymbol(const void **function, const void *stub) {
  return call([&](Device &device) {
    findFunction(device, stub);
    give(function, stub);
  });
}

TW_HIP_EXPORT const char *hipKernelNameRef(void *function) {
  const char *name = nullptr;
  call([&](Device &device) { name = findFunction(device, function)->kernel.name.c_str(); });
  return name;
}

TW_HIP_EXPORT const char *hipKernelNameRefByPtr(void *stub, void *) {
  return hipKernelNameRef(stub);
}

TW_HIP_EXPORT hipError_t hipFuncGetAttributes(FunctionAttributes *result, const void *function) {
  return call([&](Device &device) { give(result, attributesOf(device, function)); });
}

TW_HIP_EXPORT hipError_t hipFuncGetAttribute(int *result, int attribute, void *function) {
  return call([&](Device &device) {
    FunctionAttributes all = attributesOf(device, function);
    // In the order of hipFunction_attribute.
    const int values[] = {all.maxThreadsPerBlock,
                          int(all.sharedSizeBytes),
                          int(all.constSizeBytes),
                          int(all.localSizeBytes),
                          all.numRegs,
                          all.ptxVersion,
                          all.binaryVersion,
                          all.cacheMode,
                          all.maxDynamicSharedSizeBytes,
                          all.preferredShmemCarveout};
    require(attribute >= 0 && attribute < std::size(values));
    give(result, values[attribute]);
  });
}

/// All of LDS is available without asking, so there is nothing to set.
TW_HIP_EXPORT hipError_t hipFuncSetAttribute(const void *function, int attribute, int value) {
  return call([&](Device &device) {
    constexpr int kMaxDynamicSharedMemorySize = 8;
    int most = attributesOf(device, function).maxDynamicSharedSizeBytes;
    require(attribute != kMaxDynamicSharedMemorySize || (value >= 0 && value <= most));
  });
}

TW_HIP_EXPORT hipError_t hipFuncSetCacheConfig(const void *function, int) {
  return call([&](Device &device) { findFunction(device, function); });
}

TW_HIP_EXPORT hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks,
                                                                      const void *function,
                                                                      int blockSize,
                                                                      size_t sharedBytes) {
  return call([&](Device &device) {
    require(blockSize > 0);
    give(blocks, groupsThatFit(device, *findFunction(device, function), blockSize, sharedBytes));
  });
}

TW_HIP_EXPORT hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks,
                                                                            void *function,
                                                                            int blockSize,
                                                                            size_t sharedBytes) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, blockSize, sharedBytes);
}

TW_HIP_EXPORT hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *function, int blockSize, size_t sharedBytes, unsigned) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, blockSize, sharedBytes);
}

TW_HIP_EXPORT hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, void *function, int blockSize, size_t sharedBytes, unsigned) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, blockSize, sharedBytes);
}

TW_HIP_EXPORT hipError_t hipOccupancyMaxPotentialBlockSize(int *gridSize, int *blockSize,
                                                           const void *handle, size_t sharedBytes,
                                                           int limit) {
  return call([&](Device &device) {
    std::shared_ptr<Function> function = findFunction(device, handle);
    unsigned most =
        std::min({function->kernel.maxWorkgroupSize, kMaxWorkgroupSize, limit > 0 ? limit : ~0u});
    unsigned bestSize = 0, bestGroups = 0;
    for (unsigned size = most; size; size = (size - 1) / kLanes * kLanes) {
      unsigned groups = groupsThatFit(device, *function, size, sharedBytes);
      if (groups * size > bestGroups * bestSize) {
        bestSize = size;
        bestGroups = groups;
      }
    }
    give(gridSize, bestGroups * device.chip().computeUnits);
    give(blockSize, bestSize);
  });
}

TW_HIP_EXPORT hipError_t hipModuleOccupancyMaxPotentialBlockSize(int *gridSize, int *blockSize,
                                                                 void *function, size_t sharedBytes,
                                                                 int limit) {
  return hipOccupancyMaxPotentialBlockSize(gridSize, blockSize, function, sharedBytes, limit);
}

} // namespace tw::emulator::hip
