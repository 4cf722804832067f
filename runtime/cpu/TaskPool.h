// Spreads a CPU kernel's tasks over threads.
#pragma once

#include <atomic>
#include <cstdint>

namespace tw::runtime {

struct CpuKernel {
  void (*function)(const uint64_t *arguments, int64_t begin, int64_t end, void *scratch) = nullptr;
  uint64_t scratchBytes = 0;
};

class TaskPool {
public:
  /// `threads` counts the caller. The others start with the first launch that has work for them.
  explicit TaskPool(int threads);
  ~TaskPool();

  /// Runs tasks [0, count) and returns when they are done. While one thread's launch has the pool,
  /// another's runs on its own thread alone. The thread's InterruptCheck may end it early.
  void run(const CpuKernel &kernel, const uint64_t *arguments, int64_t count);

private:
  class Team;
  Team &livingTeam();

  int threads;
  std::atomic<Team *> team;
};

} // namespace tw::runtime
