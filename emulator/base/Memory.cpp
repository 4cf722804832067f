#include "emulator/base/Memory.h"

#include <algorithm>
#include <sys/mman.h>

namespace tw::emulator {

std::shared_ptr<u8> allocatePages(u64 bytes) {
  constexpr u64 kGap = 2 * kOverreadBytes;
  if (bytes > u64{1} << 46)
    return nullptr;
  u64 length = bytes + kGap;
  void *pages = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED)
    return nullptr;
  return {static_cast<u8 *>(pages), [length](u8 *begin) { munmap(begin, length); }};
}

const Region *MemoryMap::before(u64 address) const {
  auto after = std::ranges::upper_bound(regions, address, {}, &Region::begin);
  return after == regions.begin() ? nullptr : &*std::prev(after);
}

bool AddressSpace::add(Region region) {
  std::lock_guard lock(mutex);
  auto after = regions.lower_bound(region.begin);
  if (after != regions.end() && after->first - region.begin < region.size)
    return false;
  if (after != regions.begin() && std::prev(after)->second.holds(region.begin, 1))
    return false;
  bytes[region.kind] += region.size;
  u64 begin = region.begin;
  regions.emplace(begin, std::move(region));
  cached.reset();
  return true;
}

void AddressSpace::remove(u64 begin) { replace({begin}, {}); }

void AddressSpace::replace(const std::vector<u64> &old, const std::vector<Region> &fresh) {
  std::lock_guard lock(mutex);
  for (u64 begin : old)
    if (auto node = regions.extract(begin))
      bytes[node.mapped().kind] -= node.mapped().size;
  for (const Region &region : fresh) {
    bytes[region.kind] += region.size;
    regions.emplace(region.begin, region);
  }
  cached.reset();
}

std::optional<Region> AddressSpace::find(u64 address) const {
  std::lock_guard lock(mutex);
  auto after = regions.upper_bound(address);
  if (after == regions.begin() || !std::prev(after)->second.holds(address, 1))
    return std::nullopt;
  return std::prev(after)->second;
}

std::shared_ptr<const MemoryMap> AddressSpace::snapshot() {
  std::lock_guard lock(mutex);
  if (!cached) {
    std::vector<Region> list;
    list.reserve(regions.size());
    for (const auto &entry : regions)
      list.push_back(entry.second);
    cached = std::make_shared<MemoryMap>(std::move(list));
  }
  return cached;
}

u64 AddressSpace::bytesOf(RegionKind kind) const {
  std::lock_guard lock(mutex);
  auto found = bytes.find(kind);
  return found == bytes.end() ? 0 : found->second;
}

void AddressSpace::removeAllocations() {
  std::lock_guard lock(mutex);
  auto isAllocation = [](RegionKind kind) { return kind != RegionKind::Module; };
  std::erase_if(regions, [&](const auto &entry) { return isAllocation(entry.second.kind); });
  std::erase_if(bytes, [&](const auto &entry) { return isAllocation(entry.first); });
  cached.reset();
}

} // namespace tw::emulator
