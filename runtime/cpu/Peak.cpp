#include "runtime/cpu/Peak.h"

#include "runtime/core/HostMemory.h"
#include "runtime/cpu/Features.h"

#include <chrono>
#include <cstring>

namespace tw::runtime {
namespace {

/// Enough independent accumulators to hide the latency of any processor's multiply-add.
constexpr int chains = 12;
constexpr uint64_t multiplyAddRounds = 1 << 17;
/// Beyond this size nothing stays in cache.
constexpr uint64_t smallestRead = 16 << 10, largestRead = 128 << 20;

template <int Bytes>
using Vector = float __attribute__((vector_size(Bytes), may_alias));

template <int Bytes>
[[gnu::always_inline]] inline void multiplyAdds() {
#pragma clang fp contract(fast)
  volatile Vector<Bytes> opaque = {};
  Vector<Bytes> sums[chains], factor = opaque;
  for (auto &sum : sums)
    sum = opaque;
  for (uint64_t round = 0; round < multiplyAddRounds; ++round)
#pragma unroll
    for (auto &sum : sums)
      sum = sum * factor + factor;
  for (auto &sum : sums)
    opaque = sum;
}

/// The arguments are the memory, each task's bytes of it, and the passes over those. Several
/// streams get more from memory than one does.
template <int Bytes>
[[gnu::always_inline]] inline void read(const uint64_t *arguments, int64_t task) {
  constexpr uint64_t streams = 4;
  auto *data = reinterpret_cast<const volatile Vector<Bytes> *>(arguments[0] + task * arguments[1]);
  uint64_t length = arguments[1] / Bytes / streams;
  for (uint64_t pass = 0; pass < arguments[2]; ++pass)
    for (uint64_t i = 0; i < length; i += 2)
#pragma unroll
      for (uint64_t j = 0; j < 2 * streams; ++j) [[maybe_unused]]
        Vector<Bytes> value = data[j / 2 * length + i + j % 2];
}

/// A kernel that multiplies if it has no arguments, and otherwise reads.
template <int Bytes>
[[gnu::always_inline]] inline void probe(const uint64_t *arguments, int64_t begin, int64_t end) {
  for (int64_t task = begin; task < end; ++task) {
    if (arguments)
      read<Bytes>(arguments, task);
    else
      multiplyAdds<Bytes>();
  }
}

void probe16(const uint64_t *arguments, int64_t begin, int64_t end, void *) {
  probe<16>(arguments, begin, end);
}

#if defined(__x86_64__)
[[gnu::target("avx,fma")]] void probe32(const uint64_t *arguments, int64_t begin, int64_t end,
                                        void *) {
  probe<32>(arguments, begin, end);
}

[[gnu::target("avx512f")]] void probe64(const uint64_t *arguments, int64_t begin, int64_t end,
                                        void *) {
  probe<64>(arguments, begin, end);
}
#endif

/// The probe with the widest vectors, and their bytes.
std::pair<CpuKernel, int> widestProbe() {
#if defined(__x86_64__)
  if (hostHasFeature("avx512f"))
    return {{probe64}, 64};
  if (hostHasFeature("fma"))
    return {{probe32}, 32};
#endif
  return {{probe16}, 16};
}

double bestSeconds(TaskPool &pool, const uint64_t *arguments, int tasks, int tries) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int attempt = 0; attempt < tries; ++attempt) {
    auto start = std::chrono::steady_clock::now();
    pool.run(widestProbe().first, arguments, tasks);
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

} // namespace

double Peak::flopsPerSecond() {
  if (flops == 0) {
    double lanes = widestProbe().second / double(sizeof(float));
    flops =
        2 * lanes * chains * multiplyAddRounds * threads / bestSeconds(pool, nullptr, threads, 16);
  }
  return flops;
}

double Peak::bytesPerSecond(double bytes) {
  uint64_t size = smallestRead;
  while (size < largestRead && double(2 * size) <= bytes)
    size *= 2;
  auto [entry, isNew] = bandwidths.try_emplace(size);
  if (isNew) {
    uint64_t each = format::alignTo(size / threads + 1, 1024);
    uint64_t passes = std::max<uint64_t>((8 << 20) / each, 1);
    std::shared_ptr<void> memory = sharedHostMemory(each * threads);
    std::memset(memory.get(), 1, each * threads);
    uint64_t arguments[] = {reinterpret_cast<uintptr_t>(memory.get()), each, passes};
    entry->second = double(each * threads * passes) / bestSeconds(pool, arguments, threads, 3);
  }
  return entry->second;
}

Limit Peak::limitOf(const Work &work) {
  std::scoped_lock lock(mutex);
  double arithmetic = work.f32Flops > 0 ? work.f32Flops / flopsPerSecond() : 0;
  // No memory is so slow as to matter with this much arithmetic for each byte.
  double memory = work.f32Flops > 64 * work.bytes ? 0 : work.bytes / bytesPerSecond(work.bytes);
  return {1000 * std::max(arithmetic, memory), memory > arithmetic};
}

} // namespace tw::runtime
