// Device memory is host memory, and a device pointer is the host's pointer. A kernel reaches it
// only through a MemoryMap, which is what keeps it from the rest of the process.
#pragma once

#include "emulator/base/Bits.h"

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace tw::emulator {

/// A GPU's allocators carve blocks of this size, so a load that goes no further past the end of an
/// allocation seldom faults there.
constexpr u64 kOverreadBytes = 2 << 20;

/// Zeroed pages, followed by a gap so that an overrun does not land in the next allocation.
/// Null if the host has no room.
std::shared_ptr<u8> allocatePages(u64 bytes);

enum class RegionKind : u8 { Device, Host, Managed, Registered, Mapped, Module, Arguments };

struct Region {
  u64 begin = 0;
  u64 size = 0;
  RegionKind kind = RegionKind::Device;
  bool writable = true;
  /// Keeps the pages alive while a kernel runs, even if another thread frees them.
  std::shared_ptr<u8> owner;

  bool holds(u64 address, u64 bytes) const {
    return address - begin <= size && bytes <= size - (address - begin);
  }
};

/// The regions at one moment, in address order.
class MemoryMap {
public:
  explicit MemoryMap(std::vector<Region> regions) : regions(std::move(regions)) {}

  /// The last region that begins at or before `address`.
  const Region *before(u64 address) const;

  size_t size() const { return regions.size(); }
  /// None unless `region` is one of this map's own.
  std::optional<size_t> positionOf(const Region &region) const {
    u64 distance = reinterpret_cast<u64>(&region) - reinterpret_cast<u64>(regions.data());
    size_t position = distance / sizeof region;
    return position < size() ? std::optional(position) : std::nullopt;
  }

private:
  std::vector<Region> regions;
};

/// All regions of the device. Thread-safe.
class AddressSpace {
public:
  /// False if the region overlaps another.
  bool add(Region region);
  void remove(u64 begin);
  /// Removes the regions that begin at `old` and adds others there, in one step.
  void replace(const std::vector<u64> &old, const std::vector<Region> &fresh);
  std::optional<Region> find(u64 address) const;
  std::shared_ptr<const MemoryMap> snapshot();
  u64 bytesOf(RegionKind kind) const;
  /// Forgets every region that the program allocated or registered.
  void removeAllocations();

private:
  mutable std::mutex mutex;
  std::map<u64, Region> regions;
  std::map<RegionKind, u64> bytes;
  std::shared_ptr<const MemoryMap> cached;
};

} // namespace tw::emulator
