#include "emulator/predict/Time.h"

#include <algorithm>
#include <cmath>

namespace tw::emulator {
namespace {

/// In the order of kProducts. `benchmarks/amd_model.py --fit` prints these rows.
constexpr Model kModels[] = {
    {{2.73, 211, 249, 398, 0.549, 4.36, 4.2, 5.55, 1}, 7, 14},
    {{1.98, 161, 208, 306, 0.228, 7.16, 4.35, 5.08, 1.18}, 1, 14},
    {{1.88, 922, 146, 281, 0.281, 8.8, 5.75, 7.18, 1.99}, 8, 18},
};
static_assert(std::size(kModels) == std::size(kProducts));

constexpr double kLastLevelBytes = 256 << 20;

/// Linear between the replays, and beyond them.
double cyclesAt(const Workload &load, double latency) {
  const double *points = kReplayedLatencies;
  size_t at = std::upper_bound(points + 1, std::end(kReplayedLatencies) - 1, latency) - points - 1;
  return std::lerp(load.cycles[at], load.cycles[at + 1],
                   (latency - points[at]) / (points[at + 1] - points[at]));
}

/// Caches start cold, and the last level keeps its share of what is read again.
double bytesFromHbm(const Workload &load) {
  double once = std::min(load.missed, load.footprint);
  return once +
         (load.missed - once) * (1 - kLastLevelBytes / std::max(load.footprint, kLastLevelBytes));
}

using Cost = std::pair<double, const char *>;

const char *largest(std::initializer_list<Cost> costs) {
  return std::ranges::max(costs, {}, &Cost::first).second;
}

/// A unit that is busy for most of the time; otherwise what the waves wait for.
const char *limitOfComputeUnit(const Workload &load, double cycles) {
  double waiting = cycles - load.cycles[0];
  double busiest = std::max({load.matrix, load.vector, load.lds, load.cache});
  if (2 * busiest < cycles)
    return largest({{waiting, "memory latency"},
                    {cycles - waiting - busiest, "instruction issue and barriers"}});
  return largest({{load.matrix, "MFMA"},
                  {load.vector, "VALU"},
                  {load.lds, "LDS"},
                  {load.cache, "L1 bandwidth"}});
}

} // namespace

const Model &modelOf(const Product &product) { return kModels[&product - kProducts]; }

Prediction predict(const Workload &load, const Product &product, const Constants &constants) {
  // Loads return in order, so one that misses delays the hits behind it; hence the roots.
  double fromHbm = bytesFromHbm(load), loaded = std::max(load.loaded, 1.0);
  double latency = constants.hitCycles + constants.missCycles * std::sqrt(load.missed / loaded) +
                   constants.coldCycles * std::sqrt(fromHbm / loaded);
  double cycles = cyclesAt(load, latency);
  double matrixShare = cycles > 0 ? load.matrix * load.balance / cycles : 0;
  double gigahertz = product.gigahertz / (1 + constants.slowdown * matrixShare);

  // In microseconds. The first three overlap, though not wholly when they are alike.
  double compute = cycles / gigahertz / 1e3;
  double fabric = load.missed / constants.fabricRate / 1e6;
  double hbm = fromHbm / constants.hbmRate / 1e6;
  double stores = load.stored / constants.storeRate / 1e6;
  double atomics = load.updated / constants.atomicRate / 1e6;
  double overlapped = std::cbrt(std::pow(compute, 3) + std::pow(fabric, 3) + std::pow(hbm, 3));
  return {constants.launchMicroseconds + overlapped + stores + atomics, gigahertz, latency,
          largest({{compute, limitOfComputeUnit(load, cycles)},
                   {fabric, "L2 misses"},
                   {hbm, "HBM bandwidth"},
                   {stores, "stores"},
                   {atomics, "atomics"},
                   {constants.launchMicroseconds, "the launch"}})};
}

} // namespace tw::emulator
