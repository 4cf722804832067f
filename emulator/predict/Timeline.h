// The predicted schedule of one SIMD for each kernel, in Chrome's trace format.
#pragma once

#include "emulator/exec/Dispatch.h"

namespace tw::emulator {

/// Thread-safe.
class Timeline {
public:
  /// Keeps the first launch of each kernel.
  void add(const Dispatch &dispatch);
  /// Empty if there was none.
  std::string json();

private:
  struct Slice {
    const char *activity;
    u64 begin;
    u64 end;
  };
  struct Launch {
    std::string kernel;
    double gigahertz;
    /// By wave.
    std::map<unsigned, std::vector<Slice>> slices;
  };

  std::mutex mutex;
  std::vector<Launch> launches;
  bool warned = false;
};

} // namespace tw::emulator
