// Each kernel's share of a call's time, and of the device's measured peak.
#pragma once

#include "runtime/measure/Benchmark.h"
#include "tools/cli/report/Json.h"

namespace tw::tools {

struct Share : runtime::KernelTime {
  /// Fractions. That of the peak is zero where it is not known.
  double ofTime = 0, ofPeak = 0;
  bool isMemoryBound = false;
  /// Only for a predicted time: what takes most of it.
  std::string limit;

  std::string ofTimeText() const;
  std::string ofPeakText() const;
  void addTo(JsonObject &json) const;
};

/// The slowest first. May take some milliseconds to measure the peak.
std::vector<Share> sharesOf(const runtime::Timing &timing, runtime::Device &device);

} // namespace tw::tools
