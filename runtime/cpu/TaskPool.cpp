// A fork-join pool for kernels that may take only a microsecond. Waking a thread takes longer than
// that, which is why a general pool with a queue of closures does not serve. So:
//
// - The caller starts on the job at once, and never waits for a helper that has not arrived.
// - A helper that has finished a job lingers, watching `generation` for the next one. Only after
//   `lingerTime` does it sleep. A caller wakes as many sleepers as `awake` falls short by.
//
// A job lives on its caller's stack. A helper counts itself `inside` before it reads `current`, and
// the caller clears `current` before it waits for `inside` to be zero. Those four accesses are
// sequentially consistent, so no helper can hold a job whose caller has returned.
#include "runtime/cpu/TaskPool.h"

#include "runtime/core/HostMemory.h"
#include "runtime/core/Interrupt.h"
#include "support/Error.h"
#include "support/Threads.h"

#include <algorithm>
#include <cerrno>
#include <cfenv>
#include <chrono>
#include <exception>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace tw::runtime {
namespace {

constexpr size_t cacheLine = 64;
constexpr auto lingerTime = std::chrono::microseconds(200);

/// How many calls of `fork` lie between the first process that had a pool and this one.
unsigned forks = 0;

/// The calling thread's scratch memory.
void *scratchOf(uint64_t bytes) {
  if (bytes == 0)
    return nullptr;
  thread_local std::shared_ptr<void> memory;
  thread_local uint64_t capacity = 0;
  if (bytes > capacity) {
    // A panel that is meant to fill the L2 cache does so evenly only if it is physically
    // contiguous.
    constexpr uint64_t fitsInFirstLevel = 32 << 10;
    bytes = std::max(bytes, bytes > fitsInFirstLevel ? hugePageBytes : fitsInFirstLevel);
    memory = sharedHostMemory(bytes);
    capacity = bytes;
  }
  return memory.get();
}

/// One round of a wait, some tens of nanoseconds. Every `patience` rounds it gives way, in case
/// threads outnumber free cores.
void relax(unsigned round, unsigned patience) {
  if (round % patience == patience - 1)
    return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// The scheduler often wakes a thread on its waker's core, above all in a virtual machine, and
/// takes many milliseconds to move it. This moves the calling thread at once, and leaves it free.
void leaveCore(int core) {
  cpu_set_t allowed, others;
  if (core < 0 || sched_getcpu() != core || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return;
  others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

/// Kernels round to nearest and keep denormals. A caller may have its thread do otherwise, as
/// `torch.set_flush_denormal` does. Helpers start during a launch, and so inherit the default.
/// Unlike the whole floating-point environment, the modes cost only nanoseconds to switch.
class DefaultFloatMode {
public:
  DefaultFloatMode() {
    ::fegetmode(&saved);
    ::fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode &) = delete;
  ~DefaultFloatMode() { ::fesetmode(&saved); }

private:
  femode_t saved{};
};

/// Sizes one thread's chunks so that each takes about an InterruptCheck's period at most. A chunk's
/// tasks may share packed operands, so a launch is not cut up unless it may be long.
class Pace {
public:
  explicit Pace(bool isInterruptible) : limit(isInterruptible ? firstLimit : INT64_MAX) {
    if (isInterruptible)
      start = coarseTime();
  }

  int64_t mostTasks() const { return limit; }

  void finished(int64_t tasks) {
    if (limit == INT64_MAX)
      return;
    using namespace std::chrono_literals;
    std::chrono::nanoseconds now = coarseTime(), elapsed = now - std::exchange(start, now);
    // The clock may be a tick behind.
    double periods = (elapsed + 4.0ms) / InterruptCheck::period;
    limit = std::max<int64_t>(1, static_cast<double>(tasks) / periods);
  }

private:
  /// Most tasks take from ten microseconds to a millisecond.
  static constexpr int64_t firstLimit = 256;

  int64_t limit;
  std::chrono::nanoseconds start{};
};

/// On one cache line, so that a helper gets all of it with one miss.
struct alignas(cacheLine) Job {
  /// Chunks shrink with the work that is left: few claims at first, an even finish at the end.
  /// Only the caller's thread has an InterruptCheck, so only it can throw.
  void work() {
    Pace pace(isInterruptible);
    int64_t begin = next.load(std::memory_order_relaxed);
    while (begin < count) {
      int64_t share = threads == 1 ? count - begin : (count - begin) / (2 * threads);
      int64_t end = begin + std::clamp<int64_t>(share, 1, pace.mostTasks());
      if (!next.compare_exchange_weak(begin, end, std::memory_order_relaxed))
        continue;
      // The check may make a call of its own, and so replace the scratch memory.
      kernel.function(arguments, begin, end, scratchOf(kernel.scratchBytes));
      pace.finished(end - begin);
      InterruptCheck::poll();
      begin = next.load(std::memory_order_relaxed);
    }
  }

  CpuKernel kernel;
  const uint64_t *arguments;
  int64_t count;
  int threads;
  bool isInterruptible = InterruptCheck::isSet();
  std::atomic<int64_t> next = 0;
};

/// POSIX's, because std::counting_semaphore can lose a wake-up in libstdc++ (GCC bug 104928).
class Semaphore {
public:
  Semaphore() { ::sem_init(&handle, /*pshared=*/0, /*value=*/0); }
  Semaphore(const Semaphore &) = delete;
  ~Semaphore() { ::sem_destroy(&handle); }

  void release() { ::sem_post(&handle); }
  void acquire() {
    while (::sem_wait(&handle) != 0 && errno == EINTR)
      continue;
  }

private:
  sem_t handle{};
};

} // namespace

class TaskPool::Team {
public:
  Team() = default;
  Team(const Team &) = delete;
  ~Team() { stopHelpers(); }

  /// False if another caller has the team.
  bool run(Job &job) {
    if (isTaken.exchange(true, std::memory_order_acquire))
      return false;
    if (!std::exchange(hasStarted, true))
      startHelpers(job.threads - 1);
    callersCore.store(sched_getcpu(), std::memory_order_relaxed);
    current = &job;
    ++generation;
    int64_t wanted = std::min<int64_t>(std::ssize(helpers), job.count - 1);
    while (awake < wanted) {
      ++awake;
      wakeUps.release();
    }
    std::exception_ptr interruption;
    try {
      job.work();
    } catch (...) {
      interruption = std::current_exception();
      job.next = job.count;
    }
    current = nullptr;
    // On a busy machine giving way costs a whole time slice, so the caller is slow to do it.
    for (unsigned round = 0; inside != 0; ++round)
      relax(round, /*patience=*/16384);
    isTaken.store(false, std::memory_order_release);
    if (interruption)
      std::rethrow_exception(interruption);
    return true;
  }

  const unsigned birth = forks;

private:
  void startHelpers(int count) {
    try {
      while (std::ssize(helpers) < count)
        helpers.emplace_back([this] { serve(); });
    } catch (const std::system_error &) {
      // Our threads have used up the process's addresses or its quota of threads. Half as many
      // can do all of the work, and leave room for the rest of the program.
      int half = static_cast<int>(helpers.size() / 2);
      stopHelpers();
      startHelpers(half);
    }
  }

  void stopHelpers() {
    isStopping = true;
    for (size_t left = helpers.size(); left > 0; --left)
      wakeUps.release();
    helpers.clear();
    isStopping = false;
  }

  void serve() {
    while (true) {
      wakeUps.acquire();
      if (isStopping)
        return;
      // Not sooner: while helpers are being started, there may be no memory left.
      reserveSignalStack();
      helpUntilIdle();
    }
  }

  void helpUntilIdle() {
    uint64_t seen = 0;
    while (awaitJob(seen)) {
      seen = generation;
      leaveCore(callersCore.load(std::memory_order_relaxed));
      ++inside;
      if (Job *job = current)
        join(*job);
      --inside;
    }
  }

  /// False when it is time to sleep.
  bool awaitJob(uint64_t seen) {
    auto deadline = std::chrono::steady_clock::now() + lingerTime;
    for (unsigned round = 0; generation == seen; ++round) {
      relax(round, /*patience=*/256);
      if (round % 64 != 63)
        continue;
      // While the others finish this job, the next is as near as ever.
      bool busy = current.load(std::memory_order_relaxed) != nullptr;
      if (std::chrono::steady_clock::now() < deadline + (busy ? 10 : 0) * lingerTime)
        continue;
      --awake;
      // A caller that still counted us as awake has woken nobody in our place.
      if (generation == seen)
        return false;
      ++awake;
    }
    return true;
  }

  static void join(Job &job) {
    try {
      scratchOf(job.kernel.scratchBytes);
    } catch (const Error &) {
      // The caller has its scratch memory, and can do all of the work.
      return;
    }
    job.work();
  }

  // Set by the caller whose job the team has.
  std::atomic<bool> isTaken = false;
  bool hasStarted = false;
  std::vector<std::jthread> helpers;

  // Written by the caller, and watched by the helpers. `generation` counts the jobs so far.
  alignas(cacheLine) std::atomic<uint64_t> generation = 0;
  std::atomic<Job *> current = nullptr;
  std::atomic<int> callersCore = -1;
  std::atomic<bool> isStopping = false;

  // Written by the helpers. One counts as `awake` from when a wake-up is released for it.
  alignas(cacheLine) std::atomic<int> inside = 0;
  std::atomic<int> awake = 0;
  Semaphore wakeUps;
};

TaskPool::TaskPool(int threads) : threads(threads), team(new Team) {
  [[maybe_unused]] static int registered = ::pthread_atfork(nullptr, nullptr, [] { ++forks; });
}

TaskPool::~TaskPool() {
  if (Team *own = team; own->birth == forks)
    delete own;
}

/// A parent's team has no threads in this process, so it can be neither used nor destroyed.
TaskPool::Team &TaskPool::livingTeam() {
  Team *known = team;
  if (known->birth == forks)
    return *known;
  auto fresh = std::make_unique<Team>();
  return team.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

void TaskPool::run(const CpuKernel &kernel, const uint64_t *arguments, int64_t count) {
  DefaultFloatMode mode;
  Job job{kernel, arguments, count, threads};
  if (count > 1 && threads > 1 && livingTeam().run(job))
    return;
  job.threads = 1;
  job.work();
}

} // namespace tw::runtime
