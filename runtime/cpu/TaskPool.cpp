// Eigen's pool owns the threads and puts them to sleep. Waking one takes longer than many kernels
// do, so a helper that has been woken stays a short while and watches for the next job, and the
// caller starts at once and never waits for a helper that has not arrived.
//
// A job lives on its caller's stack. A helper counts itself `inside` before it reads `current`, and
// the caller clears `current` before it waits for `inside` to be zero. Those four accesses are
// sequentially consistent, so no helper can hold a job whose caller has returned.
#include "runtime/cpu/TaskPool.h"

#include "runtime/core/HostMemory.h"
#include "support/Error.h"
#include "support/Threads.h"

#include <unsupported/Eigen/CXX11/ThreadPool>

#include <cfenv>
#include <chrono>
#include <optional>
#include <pthread.h>
#include <sched.h>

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

struct Job {
  /// Chunks shrink with the work that is left: few claims at first, an even finish at the end.
  void work(void *scratch) {
    int64_t begin = next.load(std::memory_order_relaxed);
    while (begin < count) {
      int64_t end = begin + std::max<int64_t>(1, (count - begin) / (2 * threads));
      if (!next.compare_exchange_weak(begin, end, std::memory_order_relaxed))
        continue;
      kernel.function(arguments, begin, end, scratch);
      begin = next.load(std::memory_order_relaxed);
    }
  }

  CpuKernel kernel;
  const uint64_t *arguments;
  int64_t count;
  int threads;
  std::atomic<int64_t> next = 0;
};

/// Eigen's pool cannot unwind from a thread that fails to start, so this one carries on without it.
struct Environment : Eigen::StlThreadEnvironment {
  class EnvThread {
  public:
    EnvThread(std::function<void()> body, std::atomic<int> &running) {
      ++running;
      try {
        thread = std::jthread([body = std::move(body), &running] {
          body();
          --running;
        });
      } catch (const std::system_error &) {
        --running;
      }
    }
    void OnCancel() {}

  private:
    std::jthread thread;
  };
  EnvThread *CreateThread(std::function<void()> body) const {
    return new EnvThread(std::move(body), *running);
  }

  std::atomic<int> *running = nullptr;
};

} // namespace

class TaskPool::Team {
public:
  Team() = default;
  Team(const Team &) = delete;
  ~Team() {
    if (!pool)
      return;
    // The pool's own way of stopping waits for threads that never started. Cancelling does not, but
    // misses a thread that is about to sleep, so it is repeated.
    do {
      pool->Cancel();
      std::this_thread::yield();
    } while (running != 0);
  }

  /// False if another caller has the team.
  bool run(Job &job, void *scratch) {
    std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock)
      return false;
    if (!pool)
      pool.emplace(job.threads - 1, /*allow_spinning=*/false, Environment{{}, &running});
    callersCore.store(sched_getcpu(), std::memory_order_relaxed);
    current = &job;
    ++generation;
    for (int64_t wanted = std::min<int64_t>(job.threads, job.count) - 1; awake < wanted;) {
      ++awake;
      pool->Schedule([this] { help(); });
    }
    job.work(scratch);
    current = nullptr;
    // On a busy machine giving way costs a whole time slice, so the caller is slow to do it.
    for (unsigned round = 0; inside != 0; ++round)
      relax(round, /*patience=*/16384);
    return true;
  }

  const unsigned birth = forks;

private:
  void help() {
    reserveSignalStack();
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
    void *scratch = nullptr;
    try {
      scratch = scratchOf(job.kernel.scratchBytes);
    } catch (const Error &) {
      // The caller has its scratch memory, and can do all of the work.
      return;
    }
    job.work(scratch);
  }

  std::mutex mutex;
  alignas(cacheLine) std::atomic<uint64_t> generation = 0;
  std::atomic<Job *> current = nullptr;
  std::atomic<int> callersCore = -1;
  alignas(cacheLine) std::atomic<int> inside = 0;
  std::atomic<int> awake = 0, running = 0;
  std::optional<Eigen::ThreadPoolTempl<Environment>> pool;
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
  void *scratch = scratchOf(kernel.scratchBytes);
  if (count > 1 && threads > 1)
    if (Job job{kernel, arguments, count, threads}; livingTeam().run(job, scratch))
      return;
  kernel.function(arguments, 0, count, scratch);
}

} // namespace tw::runtime
