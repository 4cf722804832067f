#include "runtime/core/Caller.h"

#include "support/Error.h"

#include <cstring>

namespace tw::runtime {

using namespace format;
using Origin = Workspace::Origin;

namespace {

Type typeOf(const LentTensor &tensor) {
  return tensorType(tensor.element, {tensor.sizes.begin(), tensor.sizes.end()});
}

Buffer memoryOf(const LentTensor &tensor) {
  uint64_t bits = storageBits(tensor.element);
  for (int64_t size : tensor.sizes)
    bits *= size;
  return lentMemory(reinterpret_cast<uintptr_t>(tensor.data), (bits + 7) / 8);
}

/// Kernels write such elements in whole words, which may end past a tensor's last byte.
bool isPacked(Element element) { return storageBits(element) < 8; }

bool overlap(const Buffer &a, const Buffer &b) {
  return std::max(a.address, b.address) < std::min(a.address + a.bytes, b.address + b.bytes);
}

} // namespace

Caller::Caller(Program &program) : program(program), globals(program) {
  for (const auto &function : program.module().functions)
    callees.emplace_back(*function, globals.usesOf(*function));
}

Caller::~Caller() { program.device().awaitCalls(); }

Call::Call(Caller &caller, size_t position, CallContext given)
    : caller(caller), callee(caller.callees.at(position)), device(caller.program.device()),
      isOnCpu(caller.program.isOnCpu()), context(std::move(given)),
      where(device.queueOn(context.stream, context.allocate)) {
  arguments.reserve(function().arguments.size());
  if (where->isCaptured() && !context.allocate) {
    std::lock_guard lock(caller.mutex);
    caller.capturedQueues.push_back(where);
  }
}

Call::~Call() {
  try {
    if (!isFinished)
      finish();
  } catch (const Error &) {
    // The device has failed, and says so again to whoever uses it next.
    return;
  }
}

const PortT &Call::nextPort(Element element, std::span<const int64_t> sizes) const {
  size_t index = arguments.size();
  if (index == function().arguments.size())
    throw InternalError("@" + function().name + " is passed too many arguments");
  checkArgument(caller.program.module(), function(), index, element, sizes);
  return *function().arguments[index];
}

void Call::add(const PortT &port, std::span<const int64_t> sizes, Buffer buffer) {
  Value &value = arguments.emplace_back(Value{std::move(buffer)});
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    if (port.type->dims[axis] == dynamicSize)
      value.integers.push_back(sizes[axis]);
}

void Call::pass(const LentTensor &tensor) {
  const PortT &port = nextPort(tensor.element, tensor.sizes);
  Buffer lent = memoryOf(tensor);
  bool isOnDevice = isOnCpu || tensor.memory == Memory::Device;
  bool isInteger = livesInRegister(*port.type);
  if (isOnDevice && !isInteger && device.canUse(lent, tensor.element) &&
      !(port.updated && isPacked(tensor.element)))
    return add(port, tensor.sizes, std::move(lent));

  Type type = typeOf(tensor);
  if (port.updated)
    staged.push_back({arguments.size(), type, lent, isOnDevice});
  copied.emplace_back(arguments.size(), lent);
  if (isOnDevice && !isInteger)
    return add(port, tensor.sizes, where->clone(lent));
  bool isOnHost = isOnCpu || tensor.memory == Memory::Host;
  pass(isOnHost ? Tensor(type, {lent.owner, tensor.data}) : where->download(lent, type));
}

void Call::pass(const Tensor &tensor) {
  const PortT &port = nextPort(tensor.element(), tensor.dims());
  if (livesInRegister(*port.type))
    arguments.push_back({{}, {signExtend(tensor.bits(0), bitWidth(port.type->element))}});
  else
    add(port, tensor.dims(), where->borrow(tensor));
}

void Call::receive(size_t result, const LentTensor &tensor) {
  Output output{result, typeOf(tensor), memoryOf(tensor),
                isOnCpu || tensor.memory == Memory::Device};
  if (const Type &wanted = *function().results.at(result)->type; !fits(output.type, wanted))
    throw Error("", "result " + std::to_string(result) + " of @" + function().name + " is " +
                        typeText(wanted) + ", but its buffer is " + typeText(output.type));
  destinations.resize(function().results.size());
  // A wrong guess of where a buffer is going must not put a global in the caller's memory.
  if (output.isOnDevice && !isPacked(tensor.element) && callee.uses.globals.empty() &&
      device.canUse(output.memory, tensor.element))
    destinations[result] = output.memory;
  received.push_back(std::move(output));
}

/// The interpreter checks the updated arguments that it is given in place against each other.
void Call::checkOverlaps() const {
  auto refuse = [&](const char *kind, size_t index, const char *otherKind, size_t otherIndex) {
    throw Error("", kind + std::to_string(index) + " of @" + function().name + " overlaps " +
                        otherKind + std::to_string(otherIndex) + ", and the call writes it");
  };
  for (const Output &result : received) {
    for (size_t index = 0; index < arguments.size(); ++index)
      if (overlap(result.memory, arguments[index].buffer))
        refuse("result ", result.index, "input ", index);
    for (const Output &other : received)
      if (&other != &result && overlap(result.memory, other.memory))
        refuse("result ", result.index, "result ", other.index);
    for (const auto &[index, memory] : copied)
      if (overlap(result.memory, memory))
        refuse("result ", result.index, "input ", index);
  }
  for (const Output &argument : staged) {
    for (size_t index = 0; index < arguments.size(); ++index)
      if (function().arguments[index]->updated && overlap(argument.memory, arguments[index].buffer))
        refuse("input ", argument.index, "input ", index);
    for (const Output &other : staged)
      if (&other != &argument && overlap(argument.memory, other.memory))
        refuse("input ", argument.index, "input ", other.index);
  }
}

std::vector<Value> Call::run() {
  checkArgumentCount(caller.program.module(), function(), arguments.size());
  checkOverlaps();
  Frame frame{.queue = where.get()};
  if (!isOnCpu)
    frame.onFailure = where->isCaptured() ? OnFailure::StopStream : context.onFailure;
  std::optional<MutableGlobals::Turn> turn;
  if (!callee.uses.globals.empty())
    turn.emplace(caller.globals, function(), callee.uses, *where);
  try {
    invoke(frame);
    secureResults(frame.results);
  } catch (...) {
    if (turn)
      turn->end();
    throw;
  }
  if (turn)
    turn->end();
  turn.reset();
  if (!frame.failedChecks.empty())
    throw Error("", "@" + function().name + " failed a check: " + frame.failedChecks.front());

  for (const Output &argument : staged)
    deliver(argument, arguments[argument.index].buffer);
  return std::move(frame.results);
}

void Call::invoke(Frame &frame) {
  std::vector<int64_t> sizes;
  for (const Value &argument : arguments)
    if (argument.buffer.owner)
      sizes.insert(sizes.end(), argument.integers.begin(), argument.integers.end());
  auto workspace = std::make_shared<Workspace>(
      callee.plans, std::move(sizes), *where,
      [this](uint64_t bytes) { return allocateResult(bytes); }, destinations);
  frame.workspace = workspace.get();
  if (workspace->isPlanned())
    where->holdLaunches();
  auto awaitsChecks = [&] { return frame.status && frame.onFailure == OnFailure::Raise; };
  try {
    caller.program.invoke(function(), arguments, frame);
  } catch (...) {
    workspace->finish(/*isComplete=*/false);
    // Globals may have been given the values of the launches so far.
    where->releaseLaunches();
    // The next call may get this one's status record.
    if (awaitsChecks())
      where->synchronize();
    throw;
  }
  workspace->finish(/*isComplete=*/true);
  where->releaseLaunches();
  if (awaitsChecks()) {
    where->synchronize();
    frame.raiseFailure();
  }
}

/// A result may be an argument, a constant, a global or another result, and may have ended up in
/// another one's destination. So all are moved clear before any destination is written.
void Call::secureResults(std::vector<Value> &results) {
  std::vector<bool> isReceived(received.empty() ? 0 : results.size());
  for (const Output &output : received) {
    isReceived[output.index] = true;
    const PortT &port = *function().results[output.index];
    if (Type type = runtime::typeOf(port, results[output.index]); type.dims != output.type.dims)
      throw Error("", "result " + std::to_string(output.index) + " of @" + function().name +
                          " is " + typeText(type) + ", but its buffer is " + typeText(output.type));
  }
  for (size_t index = 0; index < results.size(); ++index) {
    Buffer &buffer = results[index].buffer;
    if (!buffer.owner)
      continue;
    Origin origin = Workspace::originOf(buffer);
    if (!received.empty() && isReceived[index] &&
        (origin != Origin::Destination || buffer.address == destinations[index].address))
      continue;
    if (origin == Origin::Result && buffer.isExclusive()) {
      buffer = Workspace::unwrap(buffer);
      continue;
    }
    Buffer own = allocateResult(buffer.bytes);
    where->copy(own, buffer);
    buffer = std::move(own);
  }
  for (const Output &output : received) {
    const PortT &port = *function().results[output.index];
    Value &value = results[output.index];
    deliver(output,
            value.buffer.owner ? value.buffer : where->upload(download(output.index, value)));
    value.buffer = livesInRegister(*port.type) ? Buffer() : output.memory;
  }
}

void Call::deliver(const Output &output, const Buffer &value) {
  if (output.memory.bytes == 0 || value.address == output.memory.address)
    return;
  if (output.isOnDevice)
    return where->copy(output.memory, {value.owner, value.address, output.memory.bytes});
  std::memcpy(reinterpret_cast<void *>(output.memory.address),
              where->download(value, output.type).bytes().data(), output.memory.bytes);
}

Buffer Call::allocateResult(uint64_t bytes) {
  return isOnCpu && context.allocate ? allocatePadded(context.allocate, bytes)
                                     : where->allocate(bytes);
}

Tensor Call::download(size_t result, const Value &value) {
  return caller.program.download(*function().results[result], value, *where);
}

void Call::wait() { where->synchronize(); }

std::shared_ptr<const Fence> Call::finish() {
  isFinished = true;
  return where->finish();
}

} // namespace tw::runtime
