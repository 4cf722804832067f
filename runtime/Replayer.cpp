#include "runtime/Replayer.h"

namespace tw::runtime {
namespace {

using format::Action;

/// Whether sizes and scalars alone decide its launches, and the addresses of its globals stay.
bool isRecordable(const format::ModuleT &module, const format::FunctionT &function) {
  return has(function, Action::Launch) && !has(function, Action::Read) &&
         !has(function, Action::Check) && std::ranges::none_of(module.functions, [](auto &other) {
           return has(*other, Action::StoreGlobal);
         });
}

std::vector<int64_t> integersOf(const format::FunctionT &function,
                                std::span<const Tensor> arguments) {
  std::vector<int64_t> integers;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Tensor &argument = arguments[index];
    if (format::livesInRegister(*function.arguments[index]->type))
      integers.push_back(argument.integer(0));
    integers.insert(integers.end(), argument.dims().begin(), argument.dims().end());
  }
  return integers;
}

} // namespace

bool has(const format::FunctionT &function, Action action) {
  return std::ranges::any_of(function.code,
                             [&](const auto &step) { return step->action.type == action; });
}

Replayer::Replayer(Program &program, const format::FunctionT &function)
    : program(program), function(function), mayRecord(isRecordable(program.module(), function)) {}

CallResult Replayer::call(std::span<const Tensor> arguments) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (lock && !mayRecord)
    lock.unlock();
  if (!lock)
    return program.call(function, arguments);

  checkArguments(program.module(), function, arguments);
  if (std::vector<int64_t> now = integersOf(function, arguments); now != integers) {
    recording.reset();
    integers = std::move(now);
    return program.call(function, arguments);
  }
  Device &device = program.device();
  if (recording) {
    for (size_t index = 0; index < arguments.size(); ++index)
      if (const Buffer &buffer = recording->arguments[index].buffer; buffer.owner)
        device.overwrite(buffer, arguments[index]);
  } else {
    Recording made{program.upload(function, arguments)};
    made.replay = device.record([&] { program.invoke(function, made.arguments, made.frame); });
    if (mayRecord = made.replay != nullptr; !mayRecord)
      return program.call(function, arguments);
    recording = std::move(made);
  }
  recording->replay();
  device.synchronize();
  CallResult outcome;
  for (size_t index = 0; index < function.results.size(); ++index)
    outcome.results.push_back(
        program.download(*function.results[index], recording->frame.results[index]));
  return outcome;
}

} // namespace tw::runtime
