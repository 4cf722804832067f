#include "runtime/core/MutableGlobals.h"

#include "runtime/core/Workspace.h"
#include "support/Error.h"

#include <algorithm>

namespace tw::runtime {

MutableGlobals::MutableGlobals(Program &program)
    : program(program), isOnGpu(!program.isOnCpu()),
      isMutable(findMutableGlobals(program.module())), homes(isMutable.size()) {
  if (!isOnGpu)
    return;
  for (uint32_t index = 0; index < homes.size(); ++index)
    if (const Buffer &first = program.globals[index].buffer; isMutable[index] && first.owner)
      moveTo(index, first.isExclusive() ? first : program.device().clone(first));
  program.device().synchronize();
}

MutableGlobals::Uses MutableGlobals::usesOf(const format::FunctionT &function) const {
  Uses uses;
  auto note = [&](const auto *access) {
    if (!access || !isMutable[access->global_index])
      return;
    if (std::ranges::count(uses.globals, access->global_index) == 0)
      uses.globals.push_back(access->global_index);
    uses.hasHostState |= !access->port->registers.empty();
  };
  for (const auto &instruction : function.code) {
    note(instruction->action.AsLoadGlobal());
    note(instruction->action.AsStoreGlobal());
  }
  return uses;
}

MutableGlobals::Turn::Turn(MutableGlobals &globals, const format::FunctionT &function,
                           const Uses &uses, Queue &queue)
    : globals(globals), uses(uses), queue(queue) {
  if (uses.hasHostState && queue.isCaptured())
    throw Error("", "@" + function.name +
                        " cannot be captured in a graph: it uses a mutable global that is an "
                        "integer or has a dynamic size, which the host keeps");
  if (globals.holder == std::this_thread::get_id())
    throw Error("", "@" + function.name +
                        " is called in the middle of another call that uses the module's globals");
  lock = std::unique_lock(globals.mutex);
  // A captured call runs when its graph is replayed, which the caller orders.
  if (globals.lastTurn && !queue.isCaptured())
    queue.follow(*globals.lastTurn);
  globals.holder = std::this_thread::get_id();
}

void MutableGlobals::Turn::end() {
  if (!globals.isOnGpu) {
    for (uint32_t index : uses.globals)
      globals.keepOnHost(globals.program.globals[index].buffer, queue);
    return;
  }
  globals.bringHome(uses.globals, queue);
  if (std::shared_ptr<const Fence> fence = queue.finish())
    globals.lastTurn = std::move(fence);
}

void MutableGlobals::keepOnHost(Buffer &buffer, Queue &queue) {
  Workspace::Origin origin = Workspace::originOf(buffer);
  if (origin == Workspace::Origin::Temporary)
    buffer = Workspace::unwrap(buffer);
  else if (origin != Workspace::Origin::Elsewhere || buffer.isLent())
    buffer = queue.clone(buffer);
}

void MutableGlobals::bringHome(std::span<const uint32_t> indices, Queue &queue) {
  std::vector<std::pair<uint32_t, Buffer>> strays;
  for (uint32_t index : indices) {
    const Buffer &value = program.globals[index].buffer;
    if (!value.owner ||
        (value.address == homes[index].address && value.bytes == homes[index].bytes))
      continue;
    // Two globals may have swapped their values.
    bool isInAHome = std::ranges::any_of(
        indices, [&](uint32_t other) { return homes[other].address == value.address; });
    strays.emplace_back(index, isInAHome ? queue.clone(value) : value);
  }
  for (const auto &[index, value] : strays) {
    Buffer home = homes[index];
    if (!home.owner || home.bytes != value.bytes) {
      // Homes come from the device's allocator, which knows only of the device's stream.
      queue.synchronize();
      home = program.device().allocate(value.bytes);
      program.device().synchronize();
    }
    queue.copy(home, value);
    moveTo(index, std::move(home));
  }
}

/// The global's reference is counted apart from ours, so that it can still be the only one.
void MutableGlobals::moveTo(uint32_t index, Buffer home) {
  program.globals[index].buffer = home.countedApart();
  homes[index] = std::move(home);
}

} // namespace tw::runtime
