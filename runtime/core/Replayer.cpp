#include "runtime/core/Replayer.h"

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

std::vector<int64_t> integersOf(std::span<const Value> arguments) {
  std::vector<int64_t> integers;
  for (const Value &argument : arguments)
    integers.insert(integers.end(), argument.integers.begin(), argument.integers.end());
  return integers;
}

} // namespace

Replayer::Replayer(Program &program, const format::FunctionT &function)
    : program(program), function(function),
      launches(std::ranges::count(function.code, Action::Launch,
                                  [](const auto &step) { return step->action.type; })),
      mayRecord(program.device().gpuQueue() && isRecordable(program.module(), function)) {}

CallResult Replayer::call(std::span<const Tensor> arguments) {
  return program.download(function, invoke(program.upload(function, arguments)));
}

Frame Replayer::invoke(std::span<const Value> arguments) {
  std::unique_lock lock(mutex, std::try_to_lock);
  bool replays = lock && mayRecord;
  if (replays) {
    if (std::vector<int64_t> now = integersOf(arguments); now != integers) {
      recording.reset();
      integers = std::move(now);
      replays = false;
    } else if (!recording) {
      replays = mayRecord = record(arguments);
    }
  }
  Frame frame;
  if (!replays) {
    lock = {};
    program.invoke(function, arguments, frame);
    return frame;
  }

  Device &device = program.device();
  for (size_t index = 0; index < arguments.size(); ++index)
    device.copy(recording->arguments[index].buffer, arguments[index].buffer);
  recording->replay();
  frame.results = recording->frame.results;
  for (Value &result : frame.results)
    if (result.buffer.owner)
      result.buffer = device.clone(result.buffer);
  return frame;
}

bool Replayer::record(std::span<const Value> arguments) {
  Device &device = program.device();
  Recording made{{arguments.begin(), arguments.end()}};
  for (Value &argument : made.arguments)
    if (argument.buffer.owner)
      argument.buffer = device.allocate(argument.buffer.bytes);
  made.replay = device.record([&] { program.invoke(function, made.arguments, made.frame); });
  if (made.replay)
    recording = std::move(made);
  return recording.has_value();
}

bool Replayer::pays(std::span<const Value> arguments) const {
  // A copy is a launch too, and a GPU moves about this much in the time of one.
  constexpr uint64_t bytesPerLaunch = 2 << 20;
  uint64_t cost = 1 + function.results.size();
  for (const Value &argument : arguments)
    cost += argument.buffer.owner ? 1 + argument.buffer.bytes / bytesPerLaunch : 0;
  // The results' sizes are not known yet, and are taken to be the arguments'.
  return 2 * cost < launches;
}

} // namespace tw::runtime
