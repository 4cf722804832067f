#include "runtime/core/Caller.h"
#include "runtime/measure/Benchmark.h"
#include "tests/runtime/Helpers.h"
#include "tests/runtime/MockCuda.h"

#include <thread>

namespace tw::test {
namespace {

class Cuda : public testing::Test {
protected:
  void SetUp() override { mockCuda() = {}; }
  void TearDown() override {
    EXPECT_EQ(mockCuda().liveObjects, 0);
    EXPECT_EQ(mockCuda().callsOutOfContext, 0);
    EXPECT_TRUE(mockCudaContexts().empty());
  }

  ModuleBuilder builder = builderFor("sm_90");
  std::vector<Tensor> inputs = std::vector(2, literal("2xf32", "1 2"));
};

TEST_F(Cuda, OnlySm80CodeRunsOnNewerCards) {
  mockCuda().capability = 100;
  EXPECT_EQ(openDevice("sm_80")->description(), "Mock (sm_100)");
  EXPECT_TRUE(failsWith([] { openDevice("sm_90"); }, "found only Mock (sm_100)"));
  mockCuda().capability = 75;
  EXPECT_TRUE(failsWith([] { openDevice("sm_80"); }, "found only Mock (sm_75)"));
  EXPECT_TRUE(failsWith([] { openDevice("sm_80", {.ordinal = 1}); }, "the driver sees 1 GPU"));
  EXPECT_TRUE(failsWith([] { openDevice("sm_80", {"hip"}); }, "use --device=cuda"));
}

TEST_F(Cuda, TheJitLogIsInTheError) {
  builder.binary("bad");
  EXPECT_TRUE(
      failsWith([&] { Program program(builder.module); }, "line 1; error assembly aborted"));
}

TEST_F(Cuda, AsksForLargeSharedMemory) {
  KernelT &kernel = builder.binaryFunction("main", "add");
  kernel.shared_bytes = 200 << 10;
  Program program(builder.module);
  EXPECT_EQ(callText(program, inputs), "2xf32=2 4");
  mockCuda().sharedBytesOfBlock = 99 << 10;
  EXPECT_TRUE(failsWith([&] { Program other(builder.module); },
                        "needs 200.0 KiB of shared memory, and Mock (sm_90) allows 99.0 KiB"));
}

TEST_F(Cuda, APersistentKernelGetsTheWorkgroupsThatTheCardHolds) {
  KernelT &kernel = builder.binaryFunction("main", "add");
  auto launched = [&](unsigned cluster, const char *type) {
    kernel.persistent_cluster = cluster;
    Program program(builder.module);
    callText(program, std::vector(2, literal(type, "1")));
    return mockCuda().lastGridX;
  };
  mockCuda().multiprocessors = 114;
  mockCuda().strayMultiprocessors = 3;
  EXPECT_EQ(launched(0, "1000xf32"), 1000);
  EXPECT_EQ(launched(1, "1000xf32"), 114);
  EXPECT_EQ(launched(2, "1000xf32"), 110);
  EXPECT_EQ(launched(2, "6xf32"), 6);
  mockCuda().multiprocessors = 4;
  EXPECT_TRUE(failsWith([&] { launched(2, "6xf32"); }, "no room for a cluster"));
}

TEST_F(Cuda, AFaultIsAnError) {
  builder.binaryFunction("main", "crash");
  Program program(builder.module);
  EXPECT_TRUE(failsWith([&] { callText(program, inputs); }, "CUDA_ERROR_ILLEGAL_ADDRESS"));
}

TEST_F(Cuda, AGridPastTheLimitIsNotTruncated) {
  builder.begin("main");
  builder.launch("crash", builder.set((int64_t{1} << 32) + 1), {});
  Program program(builder.module);
  EXPECT_TRUE(failsWith([&] { callText(program); }, "needs 4294967297 workgroups along x"));
}

TEST_F(Cuda, RunsFromAnyThread) {
  builder.binaryFunction("main", "add");
  Program program(builder.module);
  std::thread([&] { EXPECT_EQ(callText(program, inputs), "2xf32=2 4"); }).join();
}

TEST_F(Cuda, TheCallersContextStaysCurrent) {
  builder.binaryFunction("main", "add");
  for (int step = 0; step < 4; ++step)
    builder.launch("increment", builder.set(2), {slotArgument(builder.function->results[0]->slot)});
  builder.binaryFunction("faulty", "crash");
  auto useTheGpuUnder = [&](const std::vector<void *> &callers) {
    mockCudaContexts() = callers;
    auto expectUnchanged = [&](const char *after) {
      EXPECT_EQ(mockCudaContexts(), callers) << "after " << after;
    };
    {
      Program program(builder.module);
      expectUnchanged("loading");
      Caller caller(program);
      for (const char *step : {"a call", "recording a graph", "replaying it"}) {
        Call call(caller, 0);
        for (const Tensor &input : inputs)
          call.pass(input);
        EXPECT_EQ(tensorText(call.download(0, call.run().at(0))), "2xf32=6 8");
        expectUnchanged(step);
      }
      EXPECT_TRUE(failsWith([&] { program.device().allocate(1ULL << 40); }, "out of memory"));
      expectUnchanged("running out of memory, which frees the cached buffers");
      EXPECT_TRUE(failsWith([&] { program.call(program.function("faulty"), inputs); }, "ILLEGAL"));
      expectUnchanged("a fault");
    }
    expectUnchanged("destruction");
  };
  int otherGpu = 0;
  void *sameGpu = &mockCuda();
  for (const auto &callers :
       std::vector<std::vector<void *>>{{}, {&otherGpu}, {sameGpu}, {sameGpu, &otherGpu}})
    std::thread(useTheGpuUnder, callers).join();
}

TEST_F(Cuda, AThreadThatDropsTheLastBufferKeepsItsContext) {
  Buffer buffer = openDevice("sm_90")->allocate(16);
  std::thread([&] {
    int otherGpu = 0;
    mockCudaContexts() = {&otherGpu};
    buffer = {};
    EXPECT_EQ(mockCudaContexts(), std::vector<void *>{&otherGpu});
  }).join();
}

TEST_F(Cuda, BenchmarksReplayAGraphAndUseDeviceTime) {
  builder.binaryFunction("main", "add");
  builder.launch("increment", builder.set(2), {slotArgument(builder.function->results[0]->slot)});
  Program program(builder.module);
  const FunctionT &main = program.function("main");
  Timing timing = benchmark(program, main, program.upload(main, inputs), {0, 0, 50});
  EXPECT_TRUE(timing.replayed);
  EXPECT_EQ(timing.medianMs, 0.5);
  ASSERT_EQ(timing.kernels.size(), 2);
  EXPECT_EQ(timing.kernels[0].milliseconds, 0.25);
  EXPECT_GE(mockCuda().graphLaunches, 50);
  EXPECT_LT(mockCuda().launches, 10);
  EXPECT_EQ(mockCuda().allocations, 4);
}

TEST_F(Cuda, CachedMemoryGivesWayWhenTheCardIsFull) {
  mockCuda().freeBytes = 4096;
  std::shared_ptr<Device> device = openDevice("sm_90");
  device->allocate(3072);
  Buffer smaller = device->allocate(2048);
  EXPECT_EQ(mockCuda().freeBytes, 2048);
  EXPECT_TRUE(failsWith([&] { device->allocate(3072); }, "cannot allocate 3.0 KiB on Mock"));
}

} // namespace
} // namespace tw::test
