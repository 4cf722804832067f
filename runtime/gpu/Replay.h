// Turns runs of launches that repeat into graphs, which cost the host one launch each.
//
// The interpreter runs on every call, and its launches are collected in a Batch. A graph stands for
// one batch exactly, addresses included, so it owns no memory and no argument is copied for it. A
// caching allocator soon repeats its addresses, but for those of arguments and results that the
// caller keeps for a while. So a batch goes, in order of preference:
//
//   1. to a graph that it equals;
//   2. to a graph from which it differs in a few launches, whose nodes are patched;
//   3. to a new graph, if it is the first with its kernels and grids, or has been seen before;
//   4. to a graph from which it differs in at most half of its launches, patched;
//   5. to the stream, one launch at a time.
#pragma once

#include "runtime/gpu/GpuDriver.h"

#include <deque>

namespace tw::runtime {

class GpuKernels;

struct Launch {
  uint32_t kernelIndex;
  Grid grid;
  std::span<const uint64_t> arguments;
};

class Batch {
public:
  void add(const Launch &launch);

  size_t size() const { return heads.size(); }
  Launch operator[](size_t position) const;

  /// Whether the kernels and grids are the same.
  bool hasShapeOf(const Batch &other) const { return heads == other.heads; }
  /// The positions of the launches whose arguments differ from those in a batch of the same shape.
  std::vector<size_t> differences(const Batch &other) const;
  size_t hash() const;

private:
  struct Head {
    uint32_t kernelIndex;
    Grid grid;
    /// Of its arguments.
    size_t end;
    bool operator==(const Head &) const = default;
  };

  std::vector<Head> heads;
  std::vector<uint64_t> arguments;
};

/// A graph that has been instantiated.
struct GpuGraph {
  /// Records what `work` queues on `stream`, which nothing else may use meanwhile.
  static GpuGraph record(const Driver &driver, void *stream, const std::function<void()> &work);
  void launch(const GpuDriver &driver, void *stream) const;

  /// Its nodes name those of the executable graph.
  Handle definition;
  Handle executable;
};

/// One module's graphs. Thread-safe.
class Replays {
public:
  Replays(const GpuKernels &kernels, Driver driver) : kernels(kernels), driver(std::move(driver)) {}

  /// `fence` is the stream's, and is recorded before the call ends.
  void submit(const Batch &batch, void *stream, const std::shared_ptr<const Fence> &fence);
  void clear() { entries.clear(); }

private:
  struct Entry {
    Batch batch;
    /// Launches of one graph never overlap, so each stream has its own.
    std::shared_ptr<const Fence> fence;
    GpuGraph graph;
    /// By launch; empty if they cannot be patched.
    std::vector<void *> nodes;
  };

  /// Null if the batch is to be launched directly.
  const Entry *choose(const Batch &batch, const std::shared_ptr<const Fence> &fence);
  const Entry *record(const Batch &batch, const std::shared_ptr<const Fence> &fence);
  const Entry *patch(std::list<Entry>::iterator entry, const Batch &batch,
                     std::span<const size_t> positions);
  /// Also remembers it.
  bool wasSeen(const Batch &batch);

  static constexpr size_t mostGraphs = 32;
  /// A recording costs as much as several direct submissions, so it has to be earned by this many.
  /// That bounds what is lost on batches that keep changing.
  static constexpr size_t recordingPrice = 64;

  const GpuKernels &kernels;
  Driver driver;
  std::mutex mutex;
  /// The most recently used comes first.
  std::list<Entry> entries;
  std::deque<size_t> recentHashes;
  size_t credit = mostGraphs * recordingPrice;
  bool mayPatch = true;
};

} // namespace tw::runtime
