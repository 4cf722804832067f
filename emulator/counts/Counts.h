// Sums the profiles of launches by kernel, and prints them.
#pragma once

#include "emulator/predict/Time.h"

namespace tw::emulator {

/// Thread-safe.
class Counts {
public:
  void record(const std::shared_ptr<const Program> &program, const Dispatch &dispatch,
              const Profile &profile);
  /// Notes a launch that was to be sampled, and was given up.
  void recordOmission();

  /// The counts since the last call, as JSON or as a table. They are marked as sampled if any
  /// launch was, or if the device `isSampling`.
  std::string take(const Options &options, bool isSampling, bool json);

  struct Entry {
    std::shared_ptr<const Program> program;
    /// Of the launch with the most workgroups.
    LaunchShape shape;
    Profile profile;
    /// Whether any launch's counts were scaled from its samples.
    bool sampled = false;
    u64 launches = 0;
    u64 workgroups = 0;
    u64 waves = 0;
    /// The predicted time of all launches, and the prediction for the longest.
    double microseconds = 0;
    Prediction longest;
    Workload workload;
  };

private:
  std::mutex mutex;
  /// In order of first launch.
  std::vector<Entry> entries;
  u64 omittedLaunches = 0;
};

} // namespace tw::emulator
