#include "runtime/core/UpdatedArguments.h"

#include "support/Error.h"

namespace tw::runtime {
namespace {

uint64_t endOf(const Buffer &buffer) { return buffer.address + buffer.bytes; }

} // namespace

void UpdatedArguments::bind(const format::FunctionT &function) {
  for (size_t index = 0; index < function.arguments.size(); ++index) {
    const format::PortT &port = *function.arguments[index];
    if (!port.updated)
      continue;
    memories.resize(function.arguments.size());
    Buffer &slot = slots[port.slot];
    slot.owner = std::make_shared<std::shared_ptr<const void>>(std::move(slot.owner));
    slot.writable = false;
    memories[index] = slot;
  }
  if (!memories.empty())
    separateOverlaps(function);
}

void UpdatedArguments::separateOverlaps(const format::FunctionT &function) {
  std::vector<size_t> byAddress;
  for (size_t index = 0; index < memories.size(); ++index)
    if (memories[index].bytes != 0)
      byAddress.push_back(index);
  std::ranges::sort(byAddress, {}, [&](size_t index) { return memories[index].address; });
  for (size_t place = 1; place < byAddress.size(); ++place) {
    size_t lower = byAddress[place - 1], upper = byAddress[place];
    if (endOf(memories[lower]) > memories[upper].address)
      throw Error("", "inputs " + std::to_string(std::min(lower, upper)) + " and " +
                          std::to_string(std::max(lower, upper)) + " of @" + function.name +
                          " overlap, and it updates both");
  }
  for (const auto &port : function.arguments) {
    if (port->updated || format::livesInRegister(*port->type))
      continue;
    Buffer &read = slots[port->slot];
    auto next = std::ranges::upper_bound(byAddress, read.address, {},
                                         [&](size_t index) { return endOf(memories[index]); });
    if (next != byAddress.end() && memories[*next].address < endOf(read))
      read = queue.clone(read);
  }
}

const Buffer *UpdatedArguments::vacant(int64_t argument, uint64_t bytes) const {
  if (argument < 0)
    return nullptr;
  const Buffer &memory = memories[argument];
  return memory.bytes == bytes && memory.owner.use_count() == 1 ? &memory : nullptr;
}

bool UpdatedArguments::claim(int64_t argument, const Buffer &slot) {
  if (argument < 0 || memories[argument].owner != slot.owner)
    return false;
  evict(memories[argument], &slot);
  return true;
}

void UpdatedArguments::store(int64_t argument, const Buffer &value) {
  const Buffer &memory = memories[argument];
  if (value.owner == memory.owner)
    return;
  if (value.bytes < memory.bytes)
    throw InternalError("the new value of an argument is smaller than the argument");
  evict(memory, nullptr);
  Buffer source = value;
  source.bytes = memory.bytes;
  queue.copy(memory, source);
}

bool UpdatedArguments::contains(const Buffer &buffer) const {
  return buffer.owner && std::ranges::count(memories, buffer.owner, &Buffer::owner) != 0;
}

void UpdatedArguments::evict(const Buffer &memory, const Buffer *staying) {
  if (memory.owner.use_count() == (staying ? 2 : 1))
    return;
  Buffer copy = queue.clone(memory);
  for (Buffer &slot : slots)
    if (&slot != staying && slot.owner == memory.owner)
      slot = copy;
}

} // namespace tw::runtime
