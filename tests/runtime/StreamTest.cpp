// Calls on a caller's streams, through the C API and on the mock driver, whose memory is the
// host's.
#include "runtime/c/tilewright.h"
#include "tests/runtime/Helpers.h"
#include "tests/runtime/MockCuda.h"

#include <deque>
#include <map>
#include <thread>

namespace tw::test {
namespace {

constexpr int64_t count = 64;
constexpr size_t tensorBytes = count * sizeof(float);

struct alignas(256) Floats : std::array<float, count> {
  explicit Floats(float value = -1) { fill(value); }
  tw_buffer buffer(const int64_t *size = &count) { return {TW_F32, 1, size, data(), TW_DEVICE}; }
};

float firstOf(const tw_results *results) {
  return *static_cast<const float *>(results->tensors[0].data);
}

/// As PyTorch's does, it gives a released block to the next request on the same stream.
class CachingAllocator : public tw_allocator {
public:
  CachingAllocator() : tw_allocator{take, giveBack, this} {}
  CachingAllocator(const CachingAllocator &) = delete;
  ~CachingAllocator() {
    EXPECT_EQ(liveBytes, 0);
    for (auto &[key, block] : idle)
      std::free(block);
  }

  size_t liveBytes = 0, peakBytes = 0, requests = 0;
  /// Called with each block that is released, as another thread's turn might come then.
  std::function<void(void *block, void *stream)> afterRelease;

private:
  static void *take(void *user, size_t bytes, void *stream) {
    auto &self = *static_cast<CachingAllocator *>(user);
    std::lock_guard lock(self.mutex);
    ++self.requests;
    self.peakBytes = std::max(self.peakBytes, self.liveBytes += bytes);
    auto found = self.idle.find({stream, bytes});
    return found == self.idle.end() ? std::aligned_alloc(256, bytes)
                                    : self.idle.extract(found).mapped();
  }

  static void giveBack(void *user, void *block, size_t bytes, void *stream) {
    auto &self = *static_cast<CachingAllocator *>(user);
    std::lock_guard lock(self.mutex);
    self.liveBytes -= bytes;
    self.idle.insert({{stream, bytes}, block});
    if (self.afterRelease)
      self.afterRelease(block, stream);
  }

  std::mutex mutex;
  std::multimap<std::pair<void *, size_t>, void *> idle;
};

class Streams : public testing::Test {
protected:
  void SetUp() override {
    mockCuda() = {};
    mockCudaContexts() = {&mockCuda()};
    cuStreamCreate(&first, 0);
    cuStreamCreate(&second, 0);
  }

  void TearDown() override {
    tw_module_close(module);
    cuStreamDestroy_v2(first);
    cuStreamDestroy_v2(second);
    mockCudaContexts().clear();
    EXPECT_EQ(mockCuda().liveObjects, 0);
    EXPECT_EQ(mockCuda().callsOutOfContext, 0);
    int mode = 0;
    cuThreadExchangeStreamCaptureMode(&mode);
    EXPECT_EQ(mode, 0) << "the thread's capture mode has changed";
  }

  /// `name(x) = x * 2^steps`, in a launch and a buffer of dynamic size for each step. With
  /// `keepsInput` each step adds `x` and doubles nothing.
  void chain(const std::string &name, int steps, bool keepsInput = false) {
    ValueTypeT type = tensorType(Element::F32, {dynamicSize});
    builder.begin(name);
    PortT x = builder.argument(type);
    uint32_t size = x.registers[0], value = x.slot;
    uint32_t bytes = builder.compute(Arithmetic::Mul, size, builder.set(4));
    for (int step = 0; step < steps; ++step) {
      uint32_t next = builder.allocate(bytes);
      builder.launch(
          "add", size,
          {slotArgument(value), slotArgument(keepsInput ? x.slot : value), slotArgument(next)});
      if (step != 0)
        builder.add<ReleaseT>().slot = value;
      value = next;
    }
    builder.result(ModuleBuilder::portOf(type, value, {size}));
  }

  /// `accumulate(x)` adds `x` to a global that starts at 0, and returns its old value.
  void accumulator() {
    ValueTypeT type = tensorType(Element::F32, {count});
    builder.beginInitializer();
    builder.global<StoreGlobalT>(builder.constant(type, std::vector<float>(count)));
    builder.begin("accumulate");
    PortT x = builder.argument(type), old = builder.newPort(type);
    builder.global<LoadGlobalT>(old);
    uint32_t sum = builder.allocate(builder.set(tensorBytes));
    builder.launch("add", builder.set(count),
                   {slotArgument(old.slot), slotArgument(x.slot), slotArgument(sum)});
    builder.global<StoreGlobalT>(ModuleBuilder::portOf(type, sum));
    builder.result(old);
  }

  /// Ends the function with a check that its first argument is not negative.
  void checkSign() {
    AssertionT &assertion = *builder.module.assertions.emplace_back(std::make_unique<AssertionT>());
    assertion.message = "got {}, which is below {}";
    assertion.is_index = true;
    builder.launch("checkSign", builder.set(1),
                   {slotArgument(builder.function->arguments[0]->slot), {ArgumentKind::Status, 0}});
  }

  void open() {
    std::string bytes = encode(builder.module);
    ASSERT_EQ(tw_module_open_bytes(bytes.data(), bytes.size(), nullptr, &module), TW_OK);
    mockCuda().waits = mockCuda().copies = mockCuda().allocations = 0;
  }

  void enqueue(void *stream, Floats &x, Floats &y, const char *name = nullptr,
               const int64_t *size = &count) {
    tw_context context{sizeof context, stream, allocator};
    tw_buffer argument = x.buffer(size), destination = y.buffer(size);
    ASSERT_EQ(tw_enqueue(module, name, &context, &argument, 1, &destination, nullptr), TW_OK)
        << tw_last_error();
  }

  /// Records `work` in the strict mode that PyTorch uses.
  std::shared_ptr<void> capture(const std::function<void()> &work) {
    void *graph = nullptr;
    cuStreamBeginCapture_v2(first, 0);
    work();
    EXPECT_EQ(cuStreamEndCapture(first, &graph), 0);
    return {graph, cuGraphDestroy};
  }

  CachingAllocator callers;
  const tw_allocator *allocator = &callers;
  ModuleBuilder builder = builderFor("sm_90");
  tw_module *module = nullptr;
  void *first = nullptr, *second = nullptr;
};

/// With the caller's allocator, and with the runtime's.
class EitherAllocator : public Streams, public testing::WithParamInterface<bool> {
protected:
  EitherAllocator() { allocator = GetParam() ? &callers : nullptr; }
};
INSTANTIATE_TEST_SUITE_P(Streams, EitherAllocator, testing::Bool());

TEST_P(EitherAllocator, ACallIsQueuedAfterTheCallersWorkAndCopiesNothing) {
  chain("main", 6);
  open();
  Floats source(3), x, y;
  for (int call = 0; call < 4; ++call) {
    x = y = Floats();
    mockCuda().copies = mockCuda().waits = 0;
    cuMemcpyDtoDAsync_v2(uintptr_t(x.data()), uintptr_t(source.data()), tensorBytes, first);
    enqueue(first, x, y);
    EXPECT_EQ(y[0], -1);
    EXPECT_EQ(mockCuda().waits, 0);
    EXPECT_EQ(mockCuda().copies, 1);
    cuStreamSynchronize(first);
    EXPECT_EQ(y, Floats(3 * 64));
  }
  EXPECT_EQ(mockCuda().graphs, 1);
  EXPECT_EQ(mockCuda().graphLaunches, 3);
  EXPECT_EQ(mockCuda().allocations == 0, GetParam());
}

TEST_P(EitherAllocator, OneStreamNeverGetsMemoryThatAnotherStillUses) {
  chain("main", 1);
  open();
  Floats one(1), two(2);
  tw_context context{sizeof context, first, allocator};
  tw_buffer argument = one.buffer();
  tw_results *results = nullptr;
  ASSERT_EQ(tw_enqueue(module, nullptr, &context, &argument, 1, nullptr, &results), TW_OK);
  const void *memory = results->tensors[0].data;
  tw_results_free(results);

  context.stream = second;
  argument = two.buffer();
  ASSERT_EQ(tw_enqueue(module, nullptr, &context, &argument, 1, nullptr, &results), TW_OK);
  EXPECT_NE(results->tensors[0].data, memory);
  cuStreamSynchronize(second);
  EXPECT_EQ(mockCuda().kernelsRun, 1) << "the streams are independent";
  cuStreamSynchronize(first);
  EXPECT_EQ(firstOf(results), 4);
  tw_results_free(results);
}

TEST_P(EitherAllocator, ACapturedCallReplaysOnNewValues) {
  chain("main", 6);
  open();
  Floats x(1), y, other(5), ignored;
  for (int warmUps : {0, 3}) {
    for (int call = 0; call < warmUps; ++call)
      enqueue(first, x, y);
    std::shared_ptr<void> graph = capture([&] { enqueue(first, x, y); });
    for (float value : {2, 7}) {
      enqueue(second, other, ignored);
      cuStreamSynchronize(first);
      x = Floats(value);
      cuGraphLaunch(graph.get(), first);
      cuStreamSynchronize(first);
      cuStreamSynchronize(second);
      EXPECT_EQ(y, Floats(value * 64));
    }
  }
}

TEST_P(EitherAllocator, GlobalsAreOrderedAcrossStreamsAndGraphs) {
  accumulator();
  open();
  Floats one(1), y[5];
  enqueue(first, one, y[0]);
  enqueue(second, one, y[1]);
  enqueue(nullptr, one, y[2]);
  EXPECT_EQ(mockCuda().waits, 0);
  cuStreamSynchronize(nullptr);
  EXPECT_EQ(y[2][0], 2);

  std::shared_ptr<void> graph = capture([&] { enqueue(first, one, y[3]); });
  for (float before : {3, 5}) {
    cuGraphLaunch(graph.get(), first);
    enqueue(first, one, y[4]);
    cuStreamSynchronize(first);
    EXPECT_EQ(y[3][0], before);
    EXPECT_EQ(y[4][0], before + 1);
  }
}

TEST_P(EitherAllocator, ThreadsCallOnStreamsOfTheirOwnOrOnOne) {
  chain("main", 6);
  open();
  std::vector<std::jthread> threads;
  for (void *stream : {first, first, second, second})
    threads.emplace_back([this, stream, start = float(threads.size())] {
      Floats x(start), y;
      for (int call = 0; call < 100; ++call) {
        x = Floats(x[0] + 4);
        enqueue(stream, x, y);
        EXPECT_TRUE(mockCudaContexts().empty());
        mockCudaContexts() = {&mockCuda()};
        cuStreamSynchronize(stream);
        mockCudaContexts().clear();
        ASSERT_EQ(y, Floats(x[0] * 64));
      }
    });
}

TEST_F(Streams, NewAddressesArePatchedIntoOneGraph) {
  chain("main", 20);
  open();
  std::deque<Floats> xs, ys(30);
  for (size_t call = 0; call < ys.size(); ++call)
    enqueue(first, xs.emplace_back(float(call)), ys[call]);
  cuStreamSynchronize(first);
  for (size_t call = 0; call < ys.size(); ++call)
    EXPECT_EQ(ys[call], Floats(float(call << 20)));
  EXPECT_EQ(mockCuda().graphs, 1);
  EXPECT_EQ(mockCuda().launches, 2 * 20) << "the first call, and the recording";
  EXPECT_EQ(mockCuda().patches, 2 * 28);
  EXPECT_EQ(mockCuda().copies, 0);
}

TEST_F(Streams, AddressesThatAlternateGetAGraphEach) {
  chain("main", 20, /*keepsInput=*/true);
  open();
  Floats x[] = {Floats(1), Floats(2)}, y;
  for (int call = 0; call < 20; ++call) {
    mockCuda().launches = 0;
    enqueue(first, x[call % 2], y);
    cuStreamSynchronize(first);
    EXPECT_EQ(y, Floats(x[call % 2][0] * 21));
  }
  EXPECT_EQ(mockCuda().graphs, 2);
  EXPECT_EQ(mockCuda().launches + mockCuda().patches, 0);
}

TEST_F(Streams, ADriverThatRefusesPatchesStillGivesTheValues) {
  chain("main", 6);
  open();
  mockCuda().refusesPatches = true;
  std::deque<Floats> ys(6);
  Floats x(1);
  for (Floats &y : ys)
    enqueue(first, x, y);
  cuStreamSynchronize(first);
  EXPECT_EQ(ys, std::deque(6, Floats(64)));
}

TEST_F(Streams, SizesThatKeepChangingAreSeldomRecorded) {
  chain("main", 6);
  open();
  Floats x(1), y;
  for (int call = 0; call < 1280; ++call) {
    int64_t size = 1 + call % 50;
    enqueue(first, x, y, nullptr, &size);
    cuStreamSynchronize(first);
    ASSERT_EQ(std::exchange(y[size - 1], 0), 64);
  }
  EXPECT_LE(mockCuda().graphs, 32 + 1280 / 64);
}

TEST_F(Streams, GraphsKeepNoMemoryAndACallTakesOneArena) {
  chain("short", 6);
  chain("long", 30);
  open();
  Floats x(1), y;
  for (int round = 0; round < 3; ++round) {
    callers.requests = 0;
    enqueue(first, x, y, "short");
    enqueue(first, x, y, "long");
    EXPECT_EQ(callers.liveBytes, 0);
  }
  cuStreamSynchronize(first);
  EXPECT_EQ(callers.requests, 2);
  EXPECT_EQ(callers.peakBytes, 2 * tensorBytes);
}

TEST_F(Streams, MemoryIsReleasedOnlyOnceItsLaunchesAreQueued) {
  // The last allocation's size is a scalar argument, so a call can stray from the last one's plan.
  chain("main", 6);
  uint32_t extra = builder.argument(scalarType(Element::Index)).registers[0];
  builder.add<ReleaseT>().slot = builder.allocate(extra);
  open();
  Floats x(1), y;
  callers.afterRelease = [](void *, void *stream) {
    cuStreamSynchronize(stream);
    EXPECT_GE(mockCuda().kernelsRun, 2) << "the stream has been given none of the call's work";
  };
  tw_context context{sizeof context, first, allocator};
  for (int64_t bytes : {8, 8, 8, 4096, 8, 8, 8}) {
    mockCuda().kernelsRun = 0;
    y = Floats();
    tw_buffer arguments[] = {x.buffer(), {TW_I64, 0, nullptr, &bytes}}, destination = y.buffer();
    ASSERT_EQ(tw_enqueue(module, nullptr, &context, arguments, 2, &destination, nullptr), TW_OK);
    cuStreamSynchronize(first);
    EXPECT_EQ(y, Floats(64));
  }
}

TEST_F(Streams, ClosingAModuleWaitsForItsCalls) {
  chain("main", 1);
  open();
  Floats x(1), y;
  enqueue(first, x, y);
  tw_module_close(std::exchange(module, nullptr));
  EXPECT_EQ(y, Floats(2));
}

TEST_F(Streams, WhatACaptureCannotHoldIsRefusedWithoutSpoilingIt) {
  chain("main", 1);
  open();
  Floats x(1), y;
  capture([&] {
    tw_context context{sizeof context, first, allocator};
    tw_buffer argument = x.buffer(), destination = y.buffer();
    argument.memory = TW_HOST;
    EXPECT_EQ(tw_enqueue(module, nullptr, &context, &argument, 1, &destination, nullptr), TW_ERROR);
    EXPECT_STREQ(tw_last_error(), "error: the call has to copy a value from the host, which cannot "
                                  "be done while its stream is captured in a graph");
    // Nor does a call on another stream, which allocates and waits.
    tw_tensor onHost{TW_F32, 1, &count, x.data()};
    tw_results *results = nullptr;
    ASSERT_EQ(tw_call(module, nullptr, &onHost, 1, &results), TW_OK) << tw_last_error();
    EXPECT_EQ(firstOf(results), 2);
    tw_results_free(results);
  });
}

/// Calls go directly, then from the runtime's graph, and then from the caller's.
class FailedChecks : public Streams, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Streams, FailedChecks, testing::Values(0, 1, 2));

TEST_P(FailedChecks, StopTheStreamOnceTheMessageIsPrinted) {
  chain("main", 6);
  checkSign();
  open();
  Floats x(1), y;
  for (int call = 0; call < 3 * GetParam(); ++call)
    enqueue(first, x, y);
  EXPECT_EQ(mockCuda().waits, 0);
  ASSERT_EQ(cuStreamSynchronize(first), 0);
  x = Floats(-7);
  testing::internal::CaptureStderr();
  if (GetParam() == 2)
    cuGraphLaunch(capture([&] { enqueue(first, x, y); }).get(), first);
  else
    enqueue(first, x, y);
  EXPECT_NE(cuStreamSynchronize(first), 0);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "tilewright: test.mlir:1:1: error: got -7, which is below 0\n");
}

TEST_F(Streams, ACallThatWaitsForItsChecksLeavesTheModuleUsable) {
  chain("main", 6);
  checkSign();
  open();
  tw_context context{.size = sizeof context, .stream = first, .waits_for_checks = 1};
  Floats x, y;
  for (float value : {-1, 2, 3, 4, -5, -6, 7}) {
    x = Floats(value);
    tw_buffer argument = x.buffer(), destination = y.buffer();
    tw_status status = tw_enqueue(module, nullptr, &context, &argument, 1, &destination, nullptr);
    ASSERT_EQ(status, value < 0 ? TW_ERROR : TW_OK);
    if (value < 0)
      EXPECT_EQ(tw_last_error(),
                "test.mlir:1:1: error: got " + std::to_string(int(value)) + ", which is below 0");
    else
      EXPECT_EQ(y, Floats(value * 64));
  }
  EXPECT_GT(mockCuda().graphLaunches, 0);
}

TEST_F(Streams, AFailedCheckKeepsAGlobalFromBeingReplaced) {
  accumulator();
  checkSign();
  std::vector<std::unique_ptr<InstructionT>> &code = builder.function->code;
  std::rotate(code.begin(), code.end() - 2, code.end());
  open();
  auto oldValue = [&](float added) {
    Floats x(added);
    tw_tensor argument{TW_F32, 1, &count, x.data()};
    tw_results *results = nullptr;
    float old = tw_call(module, nullptr, &argument, 1, &results) == TW_OK ? firstOf(results) : -1;
    tw_results_free(results);
    return old;
  };
  EXPECT_EQ(oldValue(5), 0);
  EXPECT_EQ(oldValue(-2), -1);
  EXPECT_EQ(oldValue(1), 5);
}

} // namespace
} // namespace tw::test
