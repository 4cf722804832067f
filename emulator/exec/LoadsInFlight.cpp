#include "emulator/exec/LoadsInFlight.h"

#include <algorithm>

namespace tw::emulator {

void LoadsInFlight::clear() {
  unused.insert(unused.end(), order.begin(), order.end());
  order.clear();
}

void LoadsInFlight::add(Cycle arrival, u32 base, u64 lanes, const Row *rows, unsigned dwords) {
  if (unused.empty()) {
    unused.push_back(loads.size());
    loads.emplace_back();
  }
  auto next = std::ranges::find_if(order, [&](u32 at) { return loads[at].arrival <= arrival; });
  Load &load = loads[*order.insert(next, unused.back())];
  unused.pop_back();
  load.arrival = arrival;
  load.lanes = lanes;
  load.base = base;
  load.stride = dwords > 1 ? 16 : 4;
  load.dwords = dwords;
  if (dwords == 1)
    return storeAs(load.data, rows[0]);
  for (unsigned lane = 0; lane < kLanes; ++lane)
    for (unsigned dword = 0; dword < 4; ++dword)
      load.data[4 * lane + dword] = rows[dword][lane];
}

void LoadsInFlight::landArrived(Cycle now, u8 *lds) {
  for (; !order.empty() && loads[order.back()].arrival <= now; order.pop_back()) {
    const Load &load = loads[order.back()];
    unused.push_back(order.back());
    if (load.lanes == kAllLanes && 4 * load.dwords == load.stride) {
      std::memcpy(lds + load.base, load.data, kLanes * load.stride);
      continue;
    }
    for (unsigned lane : SetBits{load.lanes})
      std::memcpy(lds + (load.base + lane * load.stride), load.data + lane * load.stride / 4,
                  4 * load.dwords);
  }
}

u8 LoadsInFlight::eventual(const u8 *lds, u32 address) const {
  for (u32 at : order) {
    const Load &load = loads[at];
    u32 offset = address - load.base;
    if (offset < kLanes * load.stride && bit(load.lanes, offset / load.stride) &&
        offset % load.stride < 4 * load.dwords)
      return reinterpret_cast<const u8 *>(load.data)[offset];
  }
  return lds[address];
}

} // namespace tw::emulator
