// From a workload to its time on a product. Every fitted constant of the model is here.
#pragma once

#include "emulator/predict/Workload.h"

namespace tw::emulator {

/// Only doubles, so that the script that fits them can pass an array.
struct Constants {
  /// What an empty kernel takes.
  double launchMicroseconds;
  /// A load's cycles on a busy chip if it hits L2, and what is added if all miss it, or all come
  /// from HBM.
  double hitCycles, missCycles, coldCycles;
  /// With every matrix unit busy, a cycle takes 1 + this times as long.
  double slowdown;
  /// Terabytes a second: into the L2s, from HBM, of stores, and of atomics.
  double fabricRate, hbmRate, storeRate, atomicRate;
};

struct Model {
  Constants constants;
  /// In percent, on kernels that were left out of the fit.
  unsigned medianError, errorAt90;
};

const Model &modelOf(const Product &product);

struct Prediction {
  double microseconds = 0;
  double gigahertz = 0;
  double memoryLatency = 0;
  /// What takes the most time, in a few words.
  const char *limit = "";
};

Prediction predict(const Workload &load, const Product &product, const Constants &constants);

} // namespace tw::emulator
