// Repeated calls of one function, as a graph on a device that records them.
#pragma once

#include "runtime/core/Program.h"

namespace tw::runtime {

class Replayer {
public:
  Replayer(Program &program, const format::FunctionT &function);

  /// As Program::call. When two calls in a row have the same sizes and integer scalars, the second
  /// is recorded, and it and later ones replay that. A call that finds another under way does not.
  CallResult call(std::span<const Tensor> arguments);
  /// The same for values on the device, whose launches may still be running on return. A recording
  /// has buffers of its own, so the arguments and the results are copied.
  Frame invoke(std::span<const Value> arguments);
  /// Whether those copies are likely to take less time than the launches that they save.
  bool pays(std::span<const Value> arguments) const;

private:
  struct Recording {
    std::vector<Value> arguments;
    Frame frame;
    std::function<void()> replay;
  };

  /// False if the device cannot.
  bool record(std::span<const Value> arguments);

  Program &program;
  const format::FunctionT &function;
  std::mutex mutex;
  const int64_t launches;
  bool mayRecord;
  /// What the last call's launches depended on.
  std::optional<std::vector<int64_t>> integers;
  std::optional<Recording> recording;
};

} // namespace tw::runtime
