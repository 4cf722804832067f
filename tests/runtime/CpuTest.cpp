#include "runtime/core/Comparison.h"
#include "runtime/core/HostMemory.h"
#include "runtime/cpu/Features.h"
#include "runtime/cpu/TaskPool.h"
#include "support/Machine.h"
#include "tests/runtime/Helpers.h"

#include <atomic>
#include <cfenv>
#include <sys/resource.h>
#include <thread>

namespace tw::test {
namespace {

/// Counts each task's runs in arguments[0], by way of the scratch memory.
void countRuns(const uint64_t *arguments, int64_t begin, int64_t end, void *scratch) {
  ASSERT_EQ(reinterpret_cast<uintptr_t>(scratch) % 64, 0);
  auto *own = static_cast<volatile int64_t *>(scratch);
  for (*own = begin; *own < end; *own = *own + 1)
    ++reinterpret_cast<int *>(arguments[0])[*own];
}

TEST(TaskPool, RunsEveryTaskOnceWhoeverCalls) {
  TaskPool pool(4);
  auto call = [&] {
    for (int64_t count = 1; count < 600; ++count) {
      std::vector<int> runs(count);
      auto argument = reinterpret_cast<uint64_t>(runs.data());
      pool.run({countRuns, 8}, &argument, count);
      ASSERT_EQ(runs, std::vector(count, 1));
    }
  };
  std::jthread other(call);
  call();
}

TEST(TaskPool, WakesEveryHelperAgainAfterTheySlept) {
  // Each task waits for the others, so this ends only if three threads run at once.
  auto meet = [](const uint64_t *arguments, int64_t, int64_t, void *) {
    auto *arrived = reinterpret_cast<std::atomic<int> *>(arguments[0]);
    for (++*arrived; *arrived < 3;)
      std::this_thread::yield();
  };
  TaskPool pool(3);
  for (int pause = 0; pause < 600; pause += 10) {
    std::atomic<int> arrived = 0;
    auto argument = reinterpret_cast<uint64_t>(&arrived);
    pool.run({meet}, &argument, 3);
    EXPECT_EQ(arrived, 3);
    std::this_thread::sleep_for(std::chrono::microseconds(pause));
  }
}

TEST(TaskPool, EndsWhileItsHelpersStartOrFallAsleep) {
  for (int round = 0; round < 3000; ++round) {
    TaskPool pool(2 + round % 3);
    std::vector<int> runs(2);
    auto argument = reinterpret_cast<uint64_t>(runs.data());
    pool.run({countRuns, 8}, &argument, 2);
    ASSERT_EQ(runs, std::vector(2, 1));
    auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(round % 300);
    while (std::chrono::steady_clock::now() < end)
      std::this_thread::yield();
  }
}

TEST(TaskPool, KernelsDoNotTakeTheCallersFloatMode) {
  struct Counts {
    std::atomic<int> arrived = 0, toNearest = 0;
  } counts;
  auto meet = [](const uint64_t *arguments, int64_t, int64_t, void *) {
    auto *shared = reinterpret_cast<Counts *>(arguments[0]);
    shared->toNearest += std::fegetround() == FE_TONEAREST;
    for (++shared->arrived; shared->arrived < 3;)
      std::this_thread::yield();
  };
  TaskPool pool(3);
  auto argument = reinterpret_cast<uint64_t>(&counts);
  std::fesetround(FE_UPWARD);
  pool.run({meet}, &argument, 3);
  int afterwards = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(counts.toNearest, 3);
  EXPECT_EQ(afterwards, FE_UPWARD);
}

TEST(Cpu, ModulesLoadedTogetherKeepTheirOwnCode) {
  ModuleBuilder builder = builderFor("cpu");
  builder.binaryFunction("main", "add");
  Program first(builder.module);
  builder.module.binaries[0]->data.assign(100, 'x');
  EXPECT_TRUE(failsWith([&] { Program second(builder.module); }, "invalid ELF header"));
}

TEST(Cpu, OneProgramServesSeveralThreads) {
  ModuleBuilder builder = builderFor("cpu");
  builder.binaryFunction("main", "add");
  Program program(builder.module, {.threads = 3});
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (int value = 1; value <= 3; ++value)
    callers.emplace_back([&, value] {
      std::vector inputs(2, literal("5000xf32", std::to_string(value)));
      Tensor expected = literal("5000xf32", std::to_string(2 * value));
      for (int call = 0; call < 100; ++call)
        ASSERT_EQ(findMismatch(program.call(program.function(""), inputs).results[0], expected, {}),
                  std::nullopt);
    });
}

TEST(Cpu, ARepeatedCallFaultsInNoPages) {
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  GTEST_SKIP() << "under a sanitizer: it faults in pages of its own";
#endif
  ModuleBuilder builder = builderFor("cpu");
  builder.binaryFunction("main", "add");
  Program program(builder.module, {.threads = 1});
  const FunctionT &main = program.function("");
  std::vector<Value> arguments = program.upload(main, std::vector(2, literal("1000000xf32")));
  auto faults = [] {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  Frame frame;
  program.invoke(main, arguments, frame);
  EXPECT_EQ(frame.results[0].buffer.address % hugePageBytes, 0);
  long before = faults();
  constexpr int calls = 20;
  for (int call = 0; call < calls; ++call)
    program.invoke(main, arguments, frame);
  EXPECT_LT(faults() - before, calls);
}

TEST(Cpu, UntouchedMemoryCountsAgainstTheMachine) {
  uint64_t third = availableMemory() / 3;
  std::vector<std::shared_ptr<void>> held;
  EXPECT_TRUE(failsWith(
      [&] {
        while (held.size() < 8)
          held.push_back(sharedHostMemory(third));
      },
      "out of memory"));
}

TEST(Cpu, RefusesCodeForAnotherProcessor) {
  TargetT target;
  target.triple = "riscv64-unknown-linux-gnu";
  EXPECT_TRUE(failsWith([&] { requireHostCanRun(target); }, "is for riscv64"));
#if defined(__x86_64__)
  EXPECT_EQ(hostHasFeature("avx2"), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(hostHasFeature("fma"), __builtin_cpu_supports("fma") != 0);
  EXPECT_EQ(hostHasFeature("bmi2"), __builtin_cpu_supports("bmi2") != 0);
  EXPECT_EQ(hostHasFeature("sse4a"), __builtin_cpu_supports("sse4a") != 0);
  EXPECT_EQ(hostHasFeature("avx512vl"), __builtin_cpu_supports("avx512vl") != 0);
  target.triple = "x86_64-pc-linux-gnu";
  target.features = {"sse2", "+sse3", "xsaves", "fast-gather"};
  EXPECT_NO_THROW(requireHostCanRun(target));
  target.features = {"sse2", "avx1024"};
  EXPECT_FALSE(hostHasFeature("avx1024"));
  EXPECT_TRUE(failsWith([&] { requireHostCanRun(target); }, "whether this one has avx1024"));
  // No processor has both.
  target.features = {"xop", "avx512f"};
  EXPECT_TRUE(failsWith([&] { requireHostCanRun(target); }, "this one lacks"));
#endif
}

TEST(Allocator, ReusesBlocksAndBoundsWhatItKeeps) {
  uint64_t held = 0, next = 0;
  auto allocator = std::make_shared<Allocator>(
      MemorySource{[&](uint64_t bytes) {
                     held += bytes;
                     return next += 256;
                   },
                   [&](uint64_t, uint64_t bytes) { held -= bytes; }, /*exactSizes=*/true});
  uint64_t first = allocator->allocate(1000).address;
  EXPECT_EQ(allocator->allocate(1024).address, first);
  EXPECT_NE(allocator->allocate(700).address, first);
  for (uint64_t mebibytes = 1; mebibytes <= 1000; ++mebibytes)
    allocator->allocate(mebibytes << 20);
  EXPECT_LT(held, uint64_t{4000} << 20);
  allocator.reset();
  EXPECT_EQ(held, 0);
}

TEST(Allocator, KeepsWhatCallsNeedAndNoMore) {
  constexpr uint64_t mebibyte = 1 << 20;
  for (bool waits : {false, true}) {
    uint64_t held = 0, obtained = 0;
    auto allocator = std::make_shared<Allocator>(
        MemorySource{[&](uint64_t bytes) {
                       held += bytes;
                       return ++obtained;
                     },
                     [&](uint64_t, uint64_t bytes) { held -= bytes; }, /*exactSizes=*/true, waits});
    auto call = [&](uint64_t bytes) {
      allocator->beginCall();
      Buffer scratch = allocator->allocate(bytes);
      return allocator->allocate(bytes);
    };

    std::vector<Buffer> results;
    results.reserve(3000);
    for (int i = 0; i < 3000; ++i)
      results.push_back(call(mebibyte));
    results.clear();
    EXPECT_EQ(held > 300 * mebibyte, waits);
    call(mebibyte);
    EXPECT_LT(held, 300 * mebibyte);

    call(1000 * mebibyte);
    call(mebibyte);
    uint64_t before = obtained;
    for (int i = 0; i < 3000; ++i)
      call(i % 500 == 0 ? 1000 * mebibyte : mebibyte);
    EXPECT_EQ(obtained, before);

    for (int i = 0; i < 3000; ++i)
      call(mebibyte);
    EXPECT_LT(held, 300 * mebibyte);
  }
}

} // namespace
} // namespace tw::test
