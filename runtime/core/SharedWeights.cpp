#include "runtime/core/SharedWeights.h"

#include <algorithm>

namespace tw::runtime {

namespace {

/// Below this, a second copy costs less than looking for the first.
constexpr uint64_t smallestShared = 64 << 10;
constexpr uint64_t hashedBytes = 4 << 10;
/// A GPU's weights are compared on the host, this much at a time.
constexpr uint64_t comparedBytes = 4 << 20;

Tensor readPart(Buffer buffer, uint64_t offset, uint64_t mostBytes, Queue &queue) {
  buffer.address += offset;
  buffer.bytes = std::min(buffer.bytes - offset, mostBytes);
  return queue.download(buffer, format::tensorType(Element::I8, {int64_t(buffer.bytes)}));
}

std::string_view contents(const Tensor &part) {
  return {reinterpret_cast<const char *>(part.bytes().data()), part.bytes().size()};
}

bool haveSameBytes(const Buffer &a, const Buffer &b, Queue &queue) {
  if (a.address == b.address)
    return true;
  for (uint64_t offset = 0; offset < a.bytes; offset += comparedBytes)
    if (contents(readPart(a, offset, comparedBytes, queue)) !=
        contents(readPart(b, offset, comparedBytes, queue)))
      return false;
  return true;
}

} // namespace

Buffer SharedWeights::share(const Buffer &weight, Queue &queue) {
  if (weight.bytes < smallestShared)
    return weight;
  Key key{weight.bytes,
          std::hash<std::string_view>()(contents(readPart(weight, 0, hashedBytes, queue)))};
  for (const Buffer &other : candidates(key))
    if (haveSameBytes(weight, other, queue))
      return other;

  // While this reference lives, no other is the only one, which is what allows a write in place.
  Buffer shared = weight.countedApart();
  shared.writable = false;
  add(key, shared);
  return shared;
}

std::vector<Buffer> SharedWeights::candidates(const Key &key) {
  std::vector<Buffer> found;
  std::lock_guard lock(mutex);
  for (auto [entry, end] = held.equal_range(key); entry != end; ++entry)
    if (std::shared_ptr<const void> owner = entry->second.owner.lock())
      found.push_back({std::move(owner), entry->second.address, key.first});
  return found;
}

void SharedWeights::add(const Key &key, const Buffer &weight) {
  std::lock_guard lock(mutex);
  if (held.size() >= 2 * sizeAfterSweep) {
    std::erase_if(held, [](const auto &entry) { return entry.second.owner.expired(); });
    sizeAfterSweep = held.size();
  }
  held.emplace(key, Held{weight.owner, weight.address});
}

} // namespace tw::runtime
