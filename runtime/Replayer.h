// Repeated calls of one function, as a graph on a device that records them.
#pragma once

#include "runtime/Program.h"

namespace tw::runtime {

/// Whether any of its instructions is of that kind.
bool has(const format::FunctionT &function, format::Action action);

class Replayer {
public:
  Replayer(Program &program, const format::FunctionT &function);

  /// As Program::call. When two calls in a row have the same sizes and integer scalars, the second
  /// is recorded, and it and later ones replay that. A call that finds another under way does not.
  CallResult call(std::span<const Tensor> arguments);

private:
  struct Recording {
    std::vector<Value> arguments;
    Frame frame;
    std::function<void()> replay;
  };

  Program &program;
  const format::FunctionT &function;
  std::mutex mutex;
  bool mayRecord;
  /// What the last call's launches depended on.
  std::optional<std::vector<int64_t>> integers;
  std::optional<Recording> recording;
};

} // namespace tw::runtime
