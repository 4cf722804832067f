// Reserving addresses and mapping memory to them, as PyTorch's expandable segments do. Physical
// memory is a file in memory, so two mappings of it, in one process or two, share their bytes.
#include "emulator/hip/Device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace tw::emulator::hip {
namespace {

constexpr u64 kGranularity = 64 << 10;
constexpr int kFileDescriptor = 1;
enum Access : u8 { None = 0, Read = 1, ReadWrite = 3 };

struct Physical {
  Physical(int file, const AllocationProperties &properties) : file(file), properties(properties) {}
  ~Physical() { close(file); }
  u64 size() const { return lseek(file, 0, SEEK_END); }

  const int file;
  const AllocationProperties properties;
  /// The program's; a mapping keeps the memory alive without one.
  std::atomic<u64> references = 1;
};

struct Mapping {
  u64 size;
  std::shared_ptr<Physical> memory;
  int access = None;
};

struct Reservation {
  u64 size;
  std::shared_ptr<u8> pages;
  std::map<u64, Mapping> mappings;
  /// Where the regions that kernels may use begin.
  std::vector<u64> regions;
};

struct State {
  Handles<Physical> handles;
  std::mutex mutex;
  std::map<u64, Reservation> reservations;
};

State &state() {
  static auto *all = new State;
  return *all;
}

/// Runs `body` on the reservation that holds the range.
hipError_t inReservation(const void *pointer, u64 size,
                         const std::function<void(Device &, Reservation &, u64)> &body) {
  return call([&](Device &device) {
    auto begin = reinterpret_cast<u64>(pointer);
    std::lock_guard lock(state().mutex);
    auto after = state().reservations.upper_bound(begin);
    require(size && after != state().reservations.begin());
    auto &[start, reservation] = *std::prev(after);
    require(Region{start, reservation.size}.holds(begin, size));
    body(device, reservation, begin);
  });
}

/// The mappings that make up the range exactly.
auto mappingsOf(Reservation &reservation, u64 begin, u64 size) {
  auto first = reservation.mappings.find(begin), last = first;
  u64 end = begin;
  for (; last != reservation.mappings.end() && last->first == end && end < begin + size; ++last)
    end += last->second.size;
  require(end == begin + size);
  return std::ranges::subrange(first, last);
}

const Mapping &mappingAt(const Reservation &reservation, u64 address) {
  auto after = reservation.mappings.upper_bound(address);
  require(after != reservation.mappings.begin());
  const auto &[begin, mapping] = *std::prev(after);
  require(address - begin < mapping.size);
  return mapping;
}

/// Neighbouring mappings make one region, since a tensor may span them.
void updateRegions(Device &device, Reservation &reservation) {
  std::vector<Region> regions;
  for (const auto &[begin, mapping] : reservation.mappings) {
    bool writable = mapping.access == ReadWrite;
    if (mapping.access == None)
      continue;
    if (!regions.empty() && regions.back().begin + regions.back().size == begin &&
        regions.back().writable == writable)
      regions.back().size += mapping.size;
    else
      regions.push_back({begin, mapping.size, RegionKind::Mapped, writable, reservation.pages});
  }
  device.memory.replace(reservation.regions, regions);
  reservation.regions.clear();
  for (const Region &region : regions)
    reservation.regions.push_back(region.begin);
}

} // namespace

TW_HIP_EXPORT hipError_t hipMemGetAllocationGranularity(size_t *granularity, const void *, int) {
  return call([&](Device &) { give(granularity, kGranularity); });
}

TW_HIP_EXPORT hipError_t hipMemAddressReserve(void **result, size_t size, size_t alignment, void *,
                                              u64) {
  return call([&](Device &) {
    alignment = std::max(alignment, kGranularity);
    require(result && size && size % kGranularity == 0 && std::has_single_bit(alignment) &&
            size + alignment > size);
    std::shared_ptr<u8> pages = allocatePages(size + alignment);
    require(pages != nullptr, hipErrorOutOfMemory);
    u64 begin = roundUp(reinterpret_cast<u64>(pages.get()), alignment);
    std::lock_guard lock(state().mutex);
    state().reservations[begin] = {size, std::move(pages)};
    *result = reinterpret_cast<void *>(begin);
  });
}

TW_HIP_EXPORT hipError_t hipMemAddressFree(void *pointer, size_t size) {
  return inReservation(pointer, size, [&](Device &, Reservation &reservation, u64 begin) {
    require(size == reservation.size && reservation.mappings.empty());
    state().reservations.erase(begin);
  });
}

TW_HIP_EXPORT hipError_t hipMemCreate(void **handle, size_t size,
                                      const AllocationProperties *properties, u64) {
  return call([&](Device &device) {
    require(handle && properties && size && size % kGranularity == 0);
    requireDevice(properties->location.device);
    require(size <= u64{device.chip().memoryGibibytes} << 30, hipErrorOutOfMemory);
    int file = memfd_create("tilewright-emulator", MFD_CLOEXEC);
    require(file >= 0, hipErrorOutOfMemory);
    auto memory = std::make_shared<Physical>(file, *properties);
    require(ftruncate(file, static_cast<off_t>(size)) == 0, hipErrorOutOfMemory);
    *handle = state().handles.add(std::move(memory));
  });
}

TW_HIP_EXPORT hipError_t hipMemRelease(void *handle) {
  return call([&](Device &) {
    std::lock_guard lock(state().mutex);
    if (--state().handles.get(handle)->references == 0)
      state().handles.remove(handle);
  });
}

TW_HIP_EXPORT hipError_t hipMemMap(void *pointer, size_t size, size_t offset, void *handle, u64) {
  return inReservation(pointer, size, [&](Device &, Reservation &reservation, u64 begin) {
    std::shared_ptr<Physical> memory = state().handles.get(handle);
    require((begin | size | offset) % kGranularity == 0 &&
            Region{0, memory->size()}.holds(offset, size));
    auto after = reservation.mappings.lower_bound(begin + size);
    require(after == reservation.mappings.begin() ||
            std::prev(after)->first + std::prev(after)->second.size <= begin);
    require(mmap(pointer, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory->file,
                 static_cast<off_t>(offset)) != MAP_FAILED,
            hipErrorOutOfMemory);
    reservation.mappings[begin] = {size, std::move(memory)};
  });
}

TW_HIP_EXPORT hipError_t hipMemUnmap(void *pointer, size_t size) {
  return inReservation(pointer, size, [&](Device &device, Reservation &reservation, u64 begin) {
    auto mappings = mappingsOf(reservation, begin, size);
    // The pages stay usable, for a kernel that another thread is running.
    require(mmap(pointer, size, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED,
            hipErrorOutOfMemory);
    reservation.mappings.erase(mappings.begin(), mappings.end());
    updateRegions(device, reservation);
  });
}

TW_HIP_EXPORT hipError_t hipMemSetAccess(void *pointer, size_t size, const AccessDescription *list,
                                         size_t count) {
  return inReservation(pointer, size, [&](Device &device, Reservation &reservation, u64 begin) {
    require(list && count);
    for (const AccessDescription &access : std::span(list, count)) {
      requireDevice(access.location.device);
      require(access.flags == None || access.flags == Read || access.flags == ReadWrite);
    }
    for (auto &entry : mappingsOf(reservation, begin, size))
      entry.second.access = list[count - 1].flags;
    updateRegions(device, reservation);
  });
}

TW_HIP_EXPORT hipError_t hipMemGetAccess(u64 *flags, const Location *, void *pointer) {
  return inReservation(pointer, 1, [&](Device &, Reservation &reservation, u64 address) {
    give(flags, mappingAt(reservation, address).access);
  });
}

TW_HIP_EXPORT hipError_t hipMemRetainAllocationHandle(void **handle, void *pointer) {
  return inReservation(pointer, 1, [&](Device &, Reservation &reservation, u64 address) {
    require(handle);
    const std::shared_ptr<Physical> &memory = mappingAt(reservation, address).memory;
    ++memory->references;
    *handle = state().handles.add(memory);
  });
}

TW_HIP_EXPORT hipError_t hipMemGetAllocationPropertiesFromHandle(AllocationProperties *properties,
                                                                 void *handle) {
  return call([&](Device &) { give(properties, state().handles.get(handle)->properties); });
}

TW_HIP_EXPORT hipError_t hipMemExportToShareableHandle(int *file, void *handle, int type, u64) {
  return call([&](Device &) {
    require(file);
    require(type == kFileDescriptor, hipErrorNotSupported);
    *file = fcntl(state().handles.get(handle)->file, F_DUPFD_CLOEXEC, 0);
    require(*file >= 0, hipErrorOutOfMemory);
  });
}

/// Programs pass the descriptor itself or its address, by the version of ROCm that they expect.
TW_HIP_EXPORT hipError_t hipMemImportFromShareableHandle(void **handle, const int *shared,
                                                         int type) {
  return call([&](Device &) {
    require(handle);
    require(type == kFileDescriptor, hipErrorNotSupported);
    constexpr u64 kMostFiles = 1 << 20;
    auto value = reinterpret_cast<u64>(shared);
    int given = value < kMostFiles ? static_cast<int>(value) : *shared;
    require(lseek(given, 0, SEEK_END) > 0);
    int file = fcntl(given, F_DUPFD_CLOEXEC, 0);
    require(file >= 0, hipErrorOutOfMemory);
    AllocationProperties properties{/*pinned*/ 1, kFileDescriptor, {/*a device*/ 1, 0}};
    *handle = state().handles.add(std::make_shared<Physical>(file, properties));
  });
}

} // namespace tw::emulator::hip
