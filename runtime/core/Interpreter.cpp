// format::findFlaw has put every index in range, so none is checked here.
//
// A buffer may go back to its allocator while launches that use it are still queued. That is safe
// because an allocator serves one stream: whoever gets the memory next is ordered after them.
#include "runtime/core/Interpreter.h"

#include "runtime/core/Arithmetic.h"
#include "runtime/core/Comparison.h"
#include "runtime/core/Interrupt.h"
#include "runtime/core/Workspace.h"
#include "runtime/io/Printing.h"
#include "support/Error.h"

#include <utility>

namespace tw::runtime {

using namespace format;

void Interpreter::run(const FunctionT &function, std::span<const Value> arguments) {
  queue.beginCall();
  isInitializer = &function == program.module().initializer.get();
  for (Value &result : frame.results)
    result.buffer = {};
  frame.results.resize(function.results.size());
  frame.failedChecks.clear();
  frame.replayable = true;
  registers.assign(function.register_count, 0);
  slots.clear();
  slots.resize(function.slot_count);
  try {
    placeIndex = function.place_index;
    for (size_t index = 0; index < arguments.size(); ++index)
      bind(*function.arguments[index], arguments[index]);
    updated.bind(function);
    for (size_t position = 0, end = function.code.size(); position < end;) {
      const InstructionT &instruction = *function.code[position];
      placeIndex = instruction.place_index;
      size_t next = step(instruction.action, position + 1);
      if (next <= position)
        InterruptCheck::poll();
      position = next;
    }
    for (size_t index = 0; index < function.results.size(); ++index)
      capture(*function.results[index], frame.results[index]);
  } catch (const Error &error) {
    slots.clear();
    raiseEarlierFailure();
    if (error.hasPlace())
      throw;
    throw Error(place(), error.cause());
  }
  slots.clear();
}

size_t Interpreter::step(const ActionUnion &action, size_t next) {
  switch (action.type) {
  case Action::Set:
    registers[action.AsSet()->result] = action.AsSet()->value;
    break;
  case Action::Compute: {
    const ComputeT &op = *action.AsCompute();
    registers[op.result] =
        compute(op.op, op.bits, registers[op.a], registers[op.b], registers[op.c]);
    break;
  }
  case Action::Read: {
    const ReadT &read = *action.AsRead();
    frame.replayable = false;
    Tensor value = program.download(held(read.slot), scalarType(read.element), queue);
    frame.raiseFailure();
    registers[read.result] = signExtend(value.bits(0), bitWidth(read.element));
    break;
  }
  case Action::Allocate:
    allocate(*action.AsAllocate());
    break;
  case Action::View:
    view(*action.AsView());
    break;
  case Action::Share: {
    const ShareT &share = *action.AsShare();
    Buffer &source = slots[share.source_slot];
    slots[share.slot] = share.move ? std::exchange(source, {}) : source;
    break;
  }
  case Action::Own:
    own(*action.AsOwn());
    break;
  case Action::Release:
    slots[action.AsRelease()->slot] = {};
    break;
  case Action::LoadConstant:
    slots[action.AsLoadConstant()->slot] =
        program.constants[action.AsLoadConstant()->constant_index];
    break;
  case Action::LoadGlobal: {
    std::unique_lock lock = lockGlobals();
    bind(*action.AsLoadGlobal()->port, program.globals[action.AsLoadGlobal()->global_index]);
    break;
  }
  case Action::StoreGlobal:
    storeGlobal(*action.AsStoreGlobal());
    break;
  case Action::StoreArgument:
    storeArgument(*action.AsStoreArgument());
    break;
  case Action::Launch:
    launch(*action.AsLaunch());
    if (frame.status && program.isOnCpu())
      frame.raiseFailure();
    break;
  case Action::Jump:
    return action.AsJump()->target;
  case Action::JumpIfZero:
    return registers[action.AsJumpIfZero()->condition] == 0 ? action.AsJumpIfZero()->target : next;
  case Action::Require:
    if (registers[action.AsRequire()->condition] == 0)
      fail(*action.AsRequire());
    break;
  case Action::Check:
    check(*action.AsCheck());
    break;
  case Action::NONE:
    break;
  }
  return next;
}

void Interpreter::allocate(const AllocateT &allocate) {
  int64_t bytes = registers[allocate.bytes];
  if (bytes < 0)
    throw Error("", "a tensor has a negative size: " + std::to_string(bytes) + " bytes");
  slots[allocate.slot] = {};
  // The kernel that fills this memory does not look whether a check has failed.
  bool mayHaveFailed = frame.status && frame.onFailure == OnFailure::Raise && !program.isOnCpu();
  const Buffer *vacant = mayHaveFailed ? nullptr : updated.vacant(allocate.argument_index, bytes);
  slots[allocate.slot] = vacant ? *vacant : memoryFor(allocate.slot, bytes);
}

Buffer Interpreter::memoryFor(uint32_t slot, uint64_t bytes) {
  return frame.workspace ? frame.workspace->allocate(slot, bytes) : queue.allocate(bytes);
}

void Interpreter::own(const OwnT &own) {
  const Buffer &buffer = held(own.slot);
  if (updated.claim(own.argument_index, buffer))
    return;
  if (buffer.isExclusive())
    return;
  if (buffer.writable && own.global_index >= 0) {
    std::unique_lock lock = lockGlobals();
    if (program.globals[own.global_index].buffer.owner == buffer.owner &&
        buffer.owner.use_count() == 2) {
      if (lock)
        writingGlobals = std::move(lock);
      return;
    }
  }
  Buffer copy = memoryFor(own.slot, buffer.bytes);
  queue.copy(copy, buffer);
  slots[own.slot] = std::move(copy);
}

void Interpreter::storeGlobal(const StoreGlobalT &store) {
  frame.replayable = false;
  Value value;
  capture(*store.port, value);
  // Kernels that write a global in place stop by themselves after a failed check.
  if (!writingGlobals || !value.buffer.owner ||
      value.buffer.owner != program.globals[store.global_index].buffer.owner)
    raiseEarlierFailure();
  if (updated.contains(value.buffer))
    value.buffer = queue.clone(value.buffer);
  if (isInitializer)
    value.buffer = program.constants.keep(store.global_index, value.buffer, program.device());
  std::unique_lock lock = lockGlobals();
  program.globals[store.global_index] = std::move(value);
}

void Interpreter::storeArgument(const StoreArgumentT &store) {
  const Buffer &value = held(store.slot);
  if (!updated.contains(value))
    raiseEarlierFailure();
  updated.store(store.argument_index, value);
}

std::unique_lock<std::mutex> Interpreter::lockGlobals() {
  return writingGlobals ? std::unique_lock<std::mutex>() : std::unique_lock(program.globalsMutex);
}

void Interpreter::view(const ViewT &view) {
  Buffer part = held(view.source_slot);
  if (view.offset > part.bytes || view.bytes > part.bytes - view.offset)
    throw InternalError("a view lies outside its buffer at " + place());
  part.address += view.offset;
  part.bytes = view.bytes;
  slots[view.slot] = std::move(part);
}

void Interpreter::launch(const LaunchT &launch) {
  Grid grid{1, 1, 1};
  for (size_t axis = 0; axis < launch.grid.size(); ++axis)
    if (grid[axis] = registers[launch.grid[axis]]; grid[axis] <= 0)
      return;
  std::vector<uint64_t> &values = frame.kernelArguments;
  values.resize(launch.arguments.size());
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = valueOf(launch.arguments[index]);
  if (!observer)
    return queue.launch(*program.executable, launch.kernel_index, grid, values);
  const KernelT &kernel = *program.module().kernels[launch.kernel_index];
  LaunchState state{launch, kernel, place(), grid, registers, slots, program.device()};
  state.work = program.executable->workOf(launch.kernel_index, values);
  observer->beforeLaunch(state);
  queue.launch(*program.executable, launch.kernel_index, grid, values);
  observer->afterLaunch(state);
}

uint64_t Interpreter::valueOf(const Argument &argument) {
  if (argument.kind() == ArgumentKind::Slot)
    return held(argument.index()).address;
  if (argument.kind() == ArgumentKind::Register)
    return registers[argument.index()];
  if (!frame.status)
    frame.status = program.statuses.acquire(frame.onFailure);
  return frame.status ? frame.status->address() : 0;
}

void Interpreter::raiseEarlierFailure() {
  // Waiting also keeps this call's kernels from writing the record once the next call has it.
  if (frame.status && frame.onFailure == OnFailure::Raise && !queue.isCaptured())
    queue.synchronize();
  frame.raiseFailure();
}

void Interpreter::check(const CheckT &check) {
  frame.replayable = false;
  Tensor actual = fetch(*check.actual);
  std::optional<std::string> mismatch;
  std::string name;
  if (check.kind == CheckKind::Equal) {
    name = "eq";
    mismatch = findMismatch(actual, fetch(*check.expected), {.exact = true});
  } else if (check.kind == CheckKind::AlmostEqual) {
    name = "almost_eq";
    mismatch = findMismatch(actual, fetch(*check.expected), {check.atol, check.rtol});
  } else {
    bool wanted = check.kind == CheckKind::True;
    name = wanted ? "true" : "false";
    for (int64_t index = 0; index < actual.count() && !mismatch; ++index)
      if ((actual.number(index) != 0) != wanted)
        mismatch = "the value is " + elementText(actual, index);
  }
  if (mismatch)
    frame.failedChecks.emplace_back(
        Error(place(), "check.expect_" + name + " failed: " + *mismatch).what());
}

void Interpreter::fail(const RequireT &require) const {
  std::string message = require.message;
  size_t position = 0;
  for (uint32_t value : require.values)
    if (position = message.find("{}", position); position != std::string::npos)
      message.replace(position, 2, std::to_string(registers[value]));
  throw Error("", message);
}

void Interpreter::bind(const PortT &port, const Value &value) {
  bool inRegister = livesInRegister(*port.type);
  if (value.integers.size() != port.registers.size() || (!inRegister && !value.buffer.owner))
    throw Error("", "a " + typeText(*port.type) + " is read before it has a value");
  for (size_t index = 0; index < port.registers.size(); ++index)
    registers[port.registers[index]] = value.integers[index];
  if (!inRegister)
    slots[port.slot] = value.buffer;
}

void Interpreter::capture(const PortT &port, Value &value) const {
  value.integers.resize(port.registers.size());
  for (size_t index = 0; index < port.registers.size(); ++index)
    value.integers[index] = registers[port.registers[index]];
  if (!livesInRegister(*port.type))
    value.buffer = held(port.slot);
}

Tensor Interpreter::fetch(const PortT &port) const {
  Value value;
  capture(port, value);
  return program.download(port, value, queue);
}

const Buffer &Interpreter::held(uint32_t slot) const {
  if (!slots[slot].owner)
    throw InternalError("slot " + std::to_string(slot) + " is used while empty at " + place());
  return slots[slot];
}

} // namespace tw::runtime
