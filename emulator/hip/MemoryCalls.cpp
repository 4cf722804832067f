// Allocation, registration, pools and pointer queries.
#include "emulator/hip/Device.h"

namespace tw::emulator::hip {
namespace {

u64 capacity(Device &device) { return u64{device.chip().memoryGibibytes} << 30; }

u64 freeBytes(Device &device) {
  return capacity(device) - std::min(capacity(device), device.memory.bytesOf(RegionKind::Device));
}

hipError_t allocate(void **result, size_t bytes, RegionKind kind) {
  return call([&](Device &device) {
    give(result, nullptr);
    if (!bytes)
      return;
    std::shared_ptr<u8> pages = bytes <= freeBytes(device) ? allocatePages(bytes) : nullptr;
    require(pages &&
                device.memory.add({reinterpret_cast<u64>(pages.get()), bytes, kind, true, pages}),
            hipErrorOutOfMemory);
    *result = pages.get();
  });
}

Region regionOf(Device &device, const void *pointer, hipError_t otherwise = hipErrorInvalidValue) {
  std::optional<Region> region = device.memory.find(reinterpret_cast<u64>(pointer));
  require(region.has_value(), otherwise);
  return *region;
}

void release(Device &device, void *pointer) {
  if (!pointer)
    return;
  Region region = regionOf(device, pointer);
  require(region.begin == reinterpret_cast<u64>(pointer) && region.kind <= RegionKind::Managed);
  device.memory.remove(region.begin);
}

/// Graphs have no allocation nodes.
void requireNoCapture(Device &device, void *handle) {
  std::shared_ptr<Stream> stream = device.stream(handle);
  std::lock_guard lock(device.streamMutex);
  require(!stream->capture, hipErrorStreamCaptureUnsupported);
}

MemoryType typeOf(const Region &region) {
  return region.kind == RegionKind::Managed                                         ? ManagedMemory
         : region.kind == RegionKind::Host || region.kind == RegionKind::Registered ? HostMemory
                                                                                    : DeviceMemory;
}

/// Every allocation has pages of its own, so a pool holds nothing but its settings.
struct Pool {
  std::array<std::atomic<u64>, 9> attributes = {};
};

Handles<Pool> &pools() {
  static auto *all = new Handles<Pool>;
  return *all;
}

void *defaultPool() {
  static void *pool = pools().add(std::make_shared<Pool>());
  return pool;
}

/// hipMemPoolAttr: the first three are ints, and the others 64 bits wide.
std::atomic<u64> &poolAttribute(void *pool, int attribute, const void *value) {
  require(value && attribute >= 1 && attribute <= 8);
  return pools().get(pool)->attributes[attribute];
}

hipError_t refuseIpc() {
  return call([](Device &) {
    refuse(hipErrorNotSupported, "processes cannot share the emulator's events or allocations; "
                                 "share memory from hipMemCreate through a file descriptor");
  });
}

} // namespace

TW_HIP_EXPORT hipError_t hipMalloc(void **result, size_t bytes) {
  return allocate(result, bytes, RegionKind::Device);
}
TW_HIP_EXPORT hipError_t hipExtMallocWithFlags(void **result, size_t bytes, unsigned) {
  return hipMalloc(result, bytes);
}
TW_HIP_EXPORT hipError_t hipMallocManaged(void **result, size_t bytes, unsigned) {
  return allocate(result, bytes, RegionKind::Managed);
}
TW_HIP_EXPORT hipError_t hipHostMalloc(void **result, size_t bytes, unsigned) {
  return allocate(result, bytes, RegionKind::Host);
}
TW_HIP_EXPORT hipError_t hipHostAlloc(void **result, size_t bytes, unsigned flags) {
  return hipHostMalloc(result, bytes, flags);
}
TW_HIP_EXPORT hipError_t hipMallocHost(void **result, size_t bytes) {
  return hipHostMalloc(result, bytes, 0);
}
TW_HIP_EXPORT hipError_t hipMemAllocHost(void **result, size_t bytes) {
  return hipHostMalloc(result, bytes, 0);
}

TW_HIP_EXPORT hipError_t hipMallocPitch(void **result, size_t *pitch, size_t width, size_t height) {
  size_t bytes = 0;
  hipError_t status = call([&](Device &) {
    give(pitch, roundUp(width, 256));
    require(*pitch >= width && !__builtin_mul_overflow(*pitch, height, &bytes),
            hipErrorOutOfMemory);
  });
  return status ? status : hipMalloc(result, bytes);
}

TW_HIP_EXPORT hipError_t hipFree(void *pointer) {
  return call([&](Device &device) { release(device, pointer); });
}
TW_HIP_EXPORT hipError_t hipHostFree(void *pointer) { return hipFree(pointer); }
TW_HIP_EXPORT hipError_t hipFreeHost(void *pointer) { return hipFree(pointer); }

TW_HIP_EXPORT hipError_t hipMallocAsync(void **result, size_t bytes, void *stream) {
  hipError_t status = call([&](Device &device) { requireNoCapture(device, stream); });
  return status ? status : hipMalloc(result, bytes);
}

TW_HIP_EXPORT hipError_t hipMallocFromPoolAsync(void **result, size_t bytes, void *pool,
                                                void *stream) {
  hipError_t status = call([&](Device &) { pools().get(pool); });
  return status ? status : hipMallocAsync(result, bytes, stream);
}

TW_HIP_EXPORT hipError_t hipFreeAsync(void *pointer, void *stream) {
  return call([&](Device &device) {
    requireNoCapture(device, stream);
    release(device, pointer);
  });
}

TW_HIP_EXPORT hipError_t hipMemPoolCreate(void **pool, const void *) {
  return call([&](Device &) { give(pool, pools().add(std::make_shared<Pool>())); });
}
TW_HIP_EXPORT hipError_t hipMemPoolDestroy(void *pool) {
  return call([&](Device &) {
    require(pool != defaultPool());
    pools().remove(pool);
  });
}
TW_HIP_EXPORT hipError_t hipMemPoolTrimTo(void *pool, size_t) {
  return call([&](Device &) { pools().get(pool); });
}

TW_HIP_EXPORT hipError_t hipDeviceGetDefaultMemPool(void **pool, int ordinal) {
  return call([&](Device &) {
    requireDevice(ordinal);
    give(pool, defaultPool());
  });
}

TW_HIP_EXPORT hipError_t hipDeviceGetMemPool(void **pool, int ordinal) {
  return hipDeviceGetDefaultMemPool(pool, ordinal);
}

/// The one device can always reach its own pools.
TW_HIP_EXPORT hipError_t hipMemPoolSetAccess(void *pool, const AccessDescription *list,
                                             size_t count) {
  return call([&](Device &) {
    pools().get(pool);
    require(list);
    for (const AccessDescription &access : std::span(list, count))
      requireDevice(access.location.device);
  });
}

TW_HIP_EXPORT hipError_t hipMemPoolSetAttribute(void *pool, int attribute, void *value) {
  return call([&](Device &) {
    std::atomic<u64> &stored = poolAttribute(pool, attribute, value);
    stored = attribute <= 3 ? loadAs<u32>(value) : loadAs<u64>(value);
  });
}

TW_HIP_EXPORT hipError_t hipMemPoolGetAttribute(void *pool, int attribute, void *value) {
  return call([&](Device &) {
    u64 stored = poolAttribute(pool, attribute, value);
    std::memcpy(value, &stored, attribute <= 3 ? 4 : 8);
  });
}

TW_HIP_EXPORT hipError_t hipHostRegister(void *pointer, size_t bytes, unsigned flags) {
  return call([&](Device &device) {
    constexpr unsigned kReadOnly = 8;
    auto begin = reinterpret_cast<u64>(pointer);
    require(pointer && bytes && begin + bytes > begin);
    require(device.memory.add({begin, bytes, RegionKind::Registered, !(flags & kReadOnly)}),
            hipErrorHostMemoryAlreadyRegistered);
  });
}

TW_HIP_EXPORT hipError_t hipHostUnregister(void *pointer) {
  return call([&](Device &device) {
    Region region = regionOf(device, pointer, hipErrorHostMemoryNotRegistered);
    require(region.kind == RegionKind::Registered, hipErrorHostMemoryNotRegistered);
    device.memory.remove(region.begin);
  });
}

TW_HIP_EXPORT hipError_t hipHostGetDevicePointer(void **result, void *pointer, unsigned) {
  return call([&](Device &device) {
    regionOf(device, pointer);
    give(result, pointer);
  });
}

TW_HIP_EXPORT hipError_t hipMemPrefetchAsync(const void *pointer, size_t, int, void *stream) {
  return call([&](Device &device) {
    device.stream(stream);
    regionOf(device, pointer);
  });
}

TW_HIP_EXPORT hipError_t hipMemAdvise(const void *pointer, size_t, int, int) {
  return call([&](Device &device) { regionOf(device, pointer); });
}

TW_HIP_EXPORT hipError_t hipMemGetInfo(size_t *free, size_t *total) {
  return call([&](Device &device) {
    give(free, freeBytes(device));
    give(total, capacity(device));
  });
}

TW_HIP_EXPORT hipError_t hipMemGetAddressRange(void **begin, size_t *bytes, void *pointer) {
  return call([&](Device &device) {
    Region region = regionOf(device, pointer, hipErrorNotFound);
    if (begin)
      *begin = reinterpret_cast<void *>(region.begin);
    if (bytes)
      *bytes = region.size;
  });
}

TW_HIP_EXPORT hipError_t hipPointerGetAttributes(PointerAttributes *result, const void *pointer) {
  return call([&](Device &device) {
    std::optional<Region> region = device.memory.find(reinterpret_cast<u64>(pointer));
    MemoryType type = region ? typeOf(*region) : Unregistered;
    give(result,
         PointerAttributes{type, region ? 0 : -2, region ? pointer : nullptr,
                           type == DeviceMemory ? nullptr : pointer, type == ManagedMemory, 0});
  });
}

TW_HIP_EXPORT hipError_t hipPointerGetAttribute(void *result, int attribute, void *pointer) {
  enum { Type = 2, DevicePointer, HostPointer, IsManaged = 8, Ordinal, Start = 11, Size };
  return call([&](Device &device) {
    require(result);
    Region region = regionOf(device, pointer);
    if (attribute == Type || attribute == IsManaged || attribute == Ordinal)
      storeAs<int>(result, attribute == Type
                               ? typeOf(region)
                               : attribute == IsManaged && typeOf(region) == ManagedMemory);
    else if (attribute == DevicePointer ||
             (attribute == HostPointer && typeOf(region) != DeviceMemory))
      storeAs(result, pointer);
    else if (attribute == Start || attribute == Size)
      storeAs(result, attribute == Start ? region.begin : region.size);
    else
      require(false, hipErrorNotSupported);
  });
}

TW_HIP_EXPORT hipError_t hipIpcGetMemHandle(IpcHandle *, void *) { return refuseIpc(); }
TW_HIP_EXPORT hipError_t hipIpcOpenMemHandle(void **, IpcHandle, unsigned) { return refuseIpc(); }
TW_HIP_EXPORT hipError_t hipIpcCloseMemHandle(void *) { return refuseIpc(); }
TW_HIP_EXPORT hipError_t hipIpcGetEventHandle(IpcHandle *, void *) { return refuseIpc(); }
TW_HIP_EXPORT hipError_t hipIpcOpenEventHandle(void **, IpcHandle) { return refuseIpc(); }

} // namespace tw::emulator::hip
