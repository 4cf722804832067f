// Runs one call of a host function.
#pragma once

#include "runtime/core/Program.h"
#include "runtime/core/UpdatedArguments.h"

namespace tw::runtime {

class Interpreter {
public:
  Interpreter(Program &program, Frame &frame, Observer *observer)
      : program(program), queue(frame.queue ? *frame.queue : program.device()), frame(frame),
        registers(frame.registers), slots(frame.slots), observer(observer), updated(queue, slots) {}

  void run(const format::FunctionT &function, std::span<const Value> arguments);

private:
  /// Returns the position of the next instruction.
  size_t step(const format::ActionUnion &action, size_t next);
  void allocate(const format::AllocateT &allocate);
  /// New memory for the slot, which it does not hold yet.
  Buffer memoryFor(uint32_t slot, uint64_t bytes);
  void view(const format::ViewT &view);
  void own(const format::OwnT &own);
  void storeGlobal(const format::StoreGlobalT &store);
  void storeArgument(const format::StoreArgumentT &store);
  void launch(const format::LaunchT &launch);
  uint64_t valueOf(const format::Argument &argument);
  /// A failed check comes before any error that its clamped indices may have led to, and before
  /// what was computed from them replaces an argument or a global.
  void raiseEarlierFailure();
  void check(const format::CheckT &check);
  [[noreturn]] void fail(const format::RequireT &require) const;

  void bind(const format::PortT &port, const Value &value);
  void capture(const format::PortT &port, Value &value) const;
  /// Empty if this call has the lock already.
  std::unique_lock<std::mutex> lockGlobals();
  Tensor fetch(const format::PortT &port) const;
  const Buffer &held(uint32_t slot) const;
  const std::string &place() const { return placeOf(program.module(), placeIndex); }

  Program &program;
  Queue &queue;
  Frame &frame;
  std::vector<int64_t> &registers;
  std::vector<Buffer> &slots;
  Observer *observer;
  UpdatedArguments updated;
  /// Held from the first write into a global's memory, so that no other call sees half of it.
  std::unique_lock<std::mutex> writingGlobals;
  uint32_t placeIndex = 0;
  bool isInitializer = false;
};

} // namespace tw::runtime
