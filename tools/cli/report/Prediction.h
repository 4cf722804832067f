// The time that the emulator predicts for a call on a GPU.
//
// A prediction needs only a few workgroups of each launch, so a call can be sampled: it takes a
// fraction of a second whatever its size, but checks nothing and leaves wrong results. A command
// samples only calls whose results it does not look at.
#pragma once

#include "runtime/measure/Benchmark.h"
#include "tools/cli/Settings.h"

#include <map>
#include <optional>

namespace tw::tools {

struct Prediction {
  /// Its median, and a row for each kernel that ran.
  runtime::Timing timing;
  /// By kernel index: what takes most of its time.
  std::map<uint32_t, std::string> limits;
  /// Such as `predicted for an MI300X, with a median error of 7% on AMD's GEMMs`.
  std::string label;
  /// Roughly how long one core would take to emulate the whole call.
  double secondsToEmulate = 0;
};

/// Whether the emulator has a model of time for the chip, such as `gfx942`.
bool hasModel(const std::string &chip);

/// Throws if the device is an emulator with no model of time. `user` is what needs the times.
void requireTimes(runtime::Device &device, const std::string &user, const std::string &advice = "");

/// Has an emulator of `chip` predict for the product that `target` names, if it has a model of that
/// one. Call it before the emulator starts.
void chooseProduct(const std::string &target, const std::string &chip);

/// Whether the device is an emulator that runs only what its prediction needs, with wrong results.
bool onlySamples(runtime::Device &device);

/// While this lives an emulator samples its launches, unless the user has forbidden that or it has
/// no model of time. It leaves launches out once it has executed `instructions`.
class Sampling {
public:
  explicit Sampling(runtime::Device &device, uint64_t instructions = UINT64_MAX) : device(device) {
    device.sample(instructions);
  }
  Sampling(const Sampling &) = delete;
  Sampling &operator=(const Sampling &) = delete;
  ~Sampling() { device.sample(0); }

private:
  runtime::Device &device;
};

/// Makes one call. The device must be an emulator that keeps counts and has times.
Prediction predictCall(runtime::Program &program, const format::FunctionT &function,
                       std::span<const runtime::Value> arguments);

/// Makes a sampled call. There is no result if the device does not sample, if the host program
/// depends on what kernels compute or keeps it, or if a kernel faults on another's wrong results.
std::optional<Prediction> predictFromSamples(runtime::Program &program,
                                             const format::FunctionT &function,
                                             std::span<const runtime::Value> arguments);

/// One call of each function, if that can be predicted in about a second. It starts an emulator of
/// its own, and makes up the parameters. Whatever goes wrong, there is just no result.
std::optional<Prediction> predictQuickly(const format::ModuleT &module,
                                         std::span<const format::FunctionT *const> functions,
                                         const Settings &settings);

} // namespace tw::tools
