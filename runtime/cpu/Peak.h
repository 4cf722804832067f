// What this processor can do at best, measured when first asked for.
#pragma once

#include "runtime/core/Device.h"
#include "runtime/cpu/TaskPool.h"

#include <map>
#include <mutex>

namespace tw::runtime {

class Peak {
public:
  /// `threads` are those of the pool.
  Peak(TaskPool &pool, int threads) : pool(pool), threads(threads) {}

  /// The least time for `work`: by its arithmetic, or by reading as many bytes from whichever cache
  /// or memory holds them, if that takes longer.
  Limit limitOf(const Work &work);

private:
  double flopsPerSecond();
  double bytesPerSecond(double bytes);

  TaskPool &pool;
  int threads;
  std::mutex mutex;
  double flops = 0;
  /// By the bytes that were read.
  std::map<uint64_t, double> bandwidths;
};

} // namespace tw::runtime
