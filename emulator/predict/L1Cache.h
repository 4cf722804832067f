// Which of a workgroup's loads its compute unit's L1 can serve.
//
// The cache holds blocks of one transaction each, anywhere, and replaces the oldest. Workgroups
// that share a compute unit are each given an equal part of it, and do not find each other's
// blocks.
#pragma once

#include "emulator/counts/Traffic.h"

#include <deque>
#include <unordered_set>

namespace tw::emulator {

class L1Cache {
public:
  static constexpr unsigned kBlocks = (32 << 10) / kTransactionBytes;

  explicit L1Cache(unsigned workgroups = 1) : capacity(kBlocks / workgroups) {}

  /// Returns whether the block was there. Afterwards it is.
  bool load(u64 block) {
    if (!held.insert(block).second)
      return true;
    byAge.push_back(block);
    if (byAge.size() > capacity) {
      held.erase(byAge.front());
      byAge.pop_front();
    }
    return false;
  }

private:
  unsigned capacity;
  std::unordered_set<u64> held;
  std::deque<u64> byAge;
};

} // namespace tw::emulator
