// One copy of each weight on a device, however many modules hold it.
//
// A model has a module for each of its graphs, and each module copies or packs the same weights
// when it loads. Weights are told apart by their bytes alone, so a module that is loaded after the
// caller has changed one gets the new value, and the earlier modules keep the old.
#pragma once

#include "runtime/core/Queue.h"

namespace tw::runtime {

/// Thread-safe. It keeps no weight alive.
class SharedWeights {
public:
  /// A read-only buffer with the bytes of `weight`: one that some module holds already, or else
  /// `weight` itself, which nothing may write afterwards. A small one is returned as it is.
  Buffer share(const Buffer &weight, Queue &queue);

private:
  struct Held {
    std::weak_ptr<const void> owner;
    uint64_t address;
  };
  /// The size, and a hash of the first bytes.
  using Key = std::pair<uint64_t, size_t>;

  std::vector<Buffer> candidates(const Key &key);
  void add(const Key &key, const Buffer &weight);

  std::mutex mutex;
  std::multimap<Key, Held> held;
  /// Entries of weights that are gone are dropped whenever the table has doubled.
  size_t sizeAfterSweep = 0;
};

} // namespace tw::runtime
