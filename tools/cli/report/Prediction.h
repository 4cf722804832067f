// The time that the emulator predicts for a call on a GPU.
#pragma once

#include "runtime/measure/Benchmark.h"

#include <map>

namespace tw::tools {

struct Prediction {
  /// Its median, and a row for each kernel that ran.
  runtime::Timing timing;
  /// By kernel index: what takes most of its time.
  std::map<uint32_t, std::string> limits;
  /// Such as `predicted for an MI300X, with a median error of 7% on AMD's GEMMs`.
  std::string label;
};

/// Throws if the device is an emulator with no model of time. `user` is what needs the times.
void requireTimes(runtime::Device &device, const std::string &user, const std::string &advice = "");

/// Has an emulator of `chip` predict for the product that `target` names, if it has a model of that
/// one. Call it before the emulator starts.
void chooseProduct(const std::string &target, const std::string &chip);

/// Whether the device is an emulator that runs only what its prediction needs, with wrong results.
bool onlySamples(runtime::Device &device);

/// Makes one call. The device must be an emulator that keeps counts and has times.
Prediction predictCall(runtime::Program &program, const format::FunctionT &function,
                       std::span<const runtime::Value> arguments);

} // namespace tw::tools
