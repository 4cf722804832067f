#include "runtime/gpu/Replay.h"

#include "runtime/gpu/GpuKernels.h"

#include <algorithm>

namespace tw::runtime {
namespace {

/// Launching a graph costs the host about as much as three launches, and a patch as one.
constexpr size_t fewestLaunches = 4, fewPatches = 4;
/// The longest cycle of addresses that is recognised.
constexpr size_t rememberedBatches = 8;

} // namespace

void Batch::add(const Launch &launch) {
  arguments.insert(arguments.end(), launch.arguments.begin(), launch.arguments.end());
  heads.push_back({launch.kernelIndex, launch.grid, arguments.size()});
}

Launch Batch::operator[](size_t position) const {
  const Head &head = heads[position];
  size_t begin = position == 0 ? 0 : heads[position - 1].end;
  return {head.kernelIndex, head.grid, std::span(arguments).subspan(begin, head.end - begin)};
}

std::vector<size_t> Batch::differences(const Batch &other) const {
  std::vector<size_t> positions;
  if (arguments != other.arguments)
    for (size_t position = 0; position < size(); ++position)
      if (!std::ranges::equal((*this)[position].arguments, other[position].arguments))
        positions.push_back(position);
  return positions;
}

size_t Batch::hash() const {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char *>(arguments.data()), std::span(arguments).size_bytes()});
}

GpuGraph GpuGraph::record(const Driver &driver, void *stream, const std::function<void()> &work) {
  CurrentGpu gpu(*driver);
  driver->check(gpu->beginCapture(stream, relaxedCapture), "cannot record a graph");
  void *graph = nullptr, *executable = nullptr;
  try {
    work();
  } catch (...) {
    if (gpu->endCapture(stream, &graph) == 0)
      gpu->destroyGraph(graph);
    throw;
  }
  driver->check(gpu->endCapture(stream, &graph), "cannot record a graph");
  Handle definition = own(driver, graph, gpu->destroyGraph);
  driver->check(gpu->instantiateGraph(&executable, graph, 0), "cannot instantiate a graph");
  return {definition, own(driver, executable, gpu->destroyGraphExecutable)};
}

void GpuGraph::launch(const GpuDriver &driver, void *stream) const {
  driver.check(CurrentGpu(driver)->launchGraph(executable.get(), stream),
               "a graph, or a kernel before it, failed");
}

void Replays::submit(const Batch &batch, void *stream, const std::shared_ptr<const Fence> &fence) {
  CurrentGpu gpu(*driver);
  if (batch.size() >= fewestLaunches) {
    std::lock_guard lock(mutex);
    if (const Entry *entry = choose(batch, fence))
      return entry->graph.launch(*driver, stream);
  }
  for (size_t position = 0; position < batch.size(); ++position)
    kernels.launch(stream, batch[position]);
}

const Replays::Entry *Replays::choose(const Batch &batch,
                                      const std::shared_ptr<const Fence> &fence) {
  credit = std::min(credit + 1, mostGraphs * recordingPrice);
  auto nearest = entries.end();
  std::vector<size_t> fewest;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry->fence != fence || !entry->batch.hasShapeOf(batch))
      continue;
    std::vector<size_t> positions = entry->batch.differences(batch);
    if (positions.empty())
      return patch(entry, batch, {});
    if (nearest == entries.end() || positions.size() < fewest.size()) {
      nearest = entry;
      fewest = std::move(positions);
    }
  }
  bool isFirst = nearest == entries.end();
  bool isPatchable =
      !isFirst && mayPatch && !nearest->nodes.empty() && fewest.size() <= batch.size() / 2;
  if (isPatchable && fewest.size() <= fewPatches)
    return patch(nearest, batch, fewest);
  if ((wasSeen(batch) || isFirst) && credit >= recordingPrice)
    return record(batch, fence);
  return isPatchable ? patch(nearest, batch, fewest) : nullptr;
}

const Replays::Entry *Replays::record(const Batch &batch,
                                      const std::shared_ptr<const Fence> &fence) {
  credit -= recordingPrice;
  if (entries.size() == mostGraphs) {
    // CUDA lets a graph be destroyed while it runs, and not every HIP does.
    entries.back().fence->wait();
    entries.pop_back();
  }
  Entry entry{batch, fence};
  Handle stream = createStream(driver);
  entry.graph = GpuGraph::record(driver, stream.get(), [&] {
    for (size_t position = 0; position < batch.size(); ++position) {
      kernels.launch(stream.get(), batch[position]);
      entry.nodes.push_back(driver->lastCapturedNode(stream.get()));
    }
  });
  if (std::ranges::count(entry.nodes, nullptr) != 0)
    entry.nodes.clear();
  return &entries.emplace_front(std::move(entry));
}

/// A patch reaches only the launches of the graph that come after it.
const Replays::Entry *Replays::patch(std::list<Entry>::iterator entry, const Batch &batch,
                                     std::span<const size_t> positions) {
  for (size_t position : positions) {
    if (!kernels.patch(entry->graph.executable.get(), entry->nodes[position], batch[position])) {
      mayPatch = false;
      entries.erase(entry);
      return nullptr;
    }
  }
  if (!positions.empty())
    entry->batch = batch;
  entries.splice(entries.begin(), entries, entry);
  return &*entry;
}

bool Replays::wasSeen(const Batch &batch) {
  size_t hash = batch.hash();
  bool isKnown = std::ranges::count(recentHashes, hash) != 0;
  recentHashes.push_back(hash);
  if (recentHashes.size() > rememberedBatches)
    recentHashes.pop_front();
  return isKnown;
}

} // namespace tw::runtime
