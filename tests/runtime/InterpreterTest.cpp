// Every device must pass these.
#include "runtime/measure/Benchmark.h"
#include "tests/runtime/Helpers.h"

namespace tw::test {
namespace {

class Interpreter : public testing::TestWithParam<std::string> {
protected:
  void increment(uint32_t slot, int64_t count) {
    builder.add<OwnT>().slot = slot;
    builder.launch("increment", builder.set(count), {slotArgument(slot)});
  }

  ModuleBuilder builder = builderFor(GetParam());
  Type pair = tensorType(Element::F32, {2});
};

INSTANTIATE_TEST_SUITE_P(Devices, Interpreter, testing::Values("cpu", "sm_80"));

TEST_P(Interpreter, RunsDynamicAndEmptyShapes) {
  builder.binaryFunction("main", "addFloor");
  Program program(builder.module);
  EXPECT_EQ(callText(program, {literal("3xf32", "1 2 3"), literal("3xf32", "10.5")}),
            "3xf32=11 12 13");
  EXPECT_EQ(callText(program, {literal("0xf32"), literal("0xf32")}), "0xf32=");
}

TEST_P(Interpreter, RefusesWrongArguments) {
  builder.binaryFunction("main", "add");
  Program program(builder.module);
  Tensor good = literal("3xf32");
  auto refuses = [&](const std::vector<Tensor> &arguments, const char *message) {
    return failsWith([&] { callText(program, arguments); }, message);
  };
  EXPECT_TRUE(refuses({good}, "test.mlir:1:1: error: @main(tensor<?xf32>, tensor<?xf32>) takes 2"));
  EXPECT_TRUE(refuses({good, literal("3xf16")}, "input 1 of @main must be tensor<?xf32>"));
  EXPECT_TRUE(refuses({literal("3x1xf32"), good}, "but is tensor<3x1xf32>"));
  EXPECT_TRUE(refuses({good, literal("40xf32")}, "test.mlir:3:1: error: sizes 3 and 40 differ"));
  EXPECT_EQ(callText(program, {good, good}), "3xf32=0 0 0");
}

TEST_P(Interpreter, NeverWritesArgumentsConstantsOrSharedBuffers) {
  builder.begin("main");
  PortT argument = builder.argument(pair), constant = builder.constant(pair, {5, 6});
  increment(argument.slot, 2);
  increment(constant.slot, 2);
  PortT alias = builder.newPort(pair);
  auto &share = builder.add<ShareT>();
  share.slot = alias.slot;
  share.source_slot = constant.slot;
  increment(constant.slot, 2);
  for (const PortT &port : {argument, alias, constant})
    builder.result(port);
  Program program(builder.module);
  Tensor input = literal("2xf32", "1 2");
  for (int call = 0; call < 2; ++call)
    EXPECT_EQ(callText(program, {input}), "2xf32=2 3; 2xf32=6 7; 2xf32=7 8");
  EXPECT_EQ(tensorText(input), "2xf32=1 2");
}

TEST_P(Interpreter, LoopsInPlaceAsOftenAsATensorSays) {
  builder.begin("main");
  PortT count = builder.argument(tensorType(Element::I32, {})), value = builder.argument(pair);
  auto &read = builder.add<ReadT>();
  read.slot = count.slot;
  read.element = Element::I32;
  uint32_t left = read.result = builder.newRegister(), top = builder.position();
  auto &exit = builder.add<JumpIfZeroT>();
  exit.condition = left;
  increment(value.slot, 2);
  builder.compute(Arithmetic::Sub, left, builder.set(1), left);
  builder.add<JumpT>().target = top;
  exit.target = builder.position();
  builder.result(value);

  struct Addresses : Observer {
    void afterLaunch(const LaunchState &state) override {
      seen.push_back(state.slots[state.launch.arguments[0].index()].address);
    }
    std::vector<uint64_t> seen;
  } addresses;
  Program program(builder.module);
  std::vector inputs{literal("i32", "3"), literal("2xf32", "1 2")};
  EXPECT_EQ(tensorText(program.call(program.function(""), inputs, &addresses).results[0]),
            "2xf32=4 5");
  EXPECT_EQ(addresses.seen, std::vector(3, addresses.seen.at(0)));
  EXPECT_EQ(callText(program, {literal("i32", "0"), inputs[1]}), "2xf32=1 2");

  const FunctionT &main = program.function("");
  Timing timing = benchmark(program, main, program.upload(main, inputs), {0, 0, 3});
  EXPECT_FALSE(timing.replayed);
  EXPECT_EQ(timing.samples, 3);
  EXPECT_EQ(timing.kernels.at(0).launches, 3);
}

TEST_P(Interpreter, AViewOutlivesItsSourceSlot) {
  builder.begin("main");
  PortT whole = builder.argument(tensorType(Element::F32, {66})), part = builder.newPort(pair);
  increment(whole.slot, 65);
  auto &view = builder.add<ViewT>();
  view.slot = part.slot;
  view.source_slot = whole.slot;
  view.offset = 256;
  view.bytes = 8;
  builder.add<ReleaseT>().slot = whole.slot;
  builder.launch("increment", builder.set(66), {slotArgument(builder.allocate(builder.set(264)))});
  builder.result(part);
  Program program(builder.module);
  EXPECT_EQ(callText(program, {literal("66xf32", "7")}), "2xf32=8 7");
}

TEST_P(Interpreter, GlobalsLastBetweenCallsAndLeaveOldResultsAlone) {
  builder.beginInitializer();
  builder.global<StoreGlobalT>(builder.constant(pair, {10, 20}));
  builder.begin("main");
  PortT state = builder.newPort(pair);
  builder.global<LoadGlobalT>(state);
  increment(state.slot, 2);
  builder.global<StoreGlobalT>(state);
  builder.result(state);
  Program program(builder.module);
  Tensor first = program.call(program.function("main"), {}).results[0];
  EXPECT_EQ(callText(program), "2xf32=12 22");
  EXPECT_EQ(tensorText(first), "2xf32=11 21");
}

TEST_P(Interpreter, PassesScalarsThrough) {
  builder.begin("main");
  for (Element element : {Element::I1, Element::I8, Element::F16})
    builder.result(builder.argument(scalarType(element)));
  Program program(builder.module);
  EXPECT_EQ(callText(program, {literal("i1", "1"), literal("i8", "250"), literal("f16", "1.5")}),
            "i1=1; i8=-6; f16=1.5");
}

TEST_P(Interpreter, RecordsFailedChecksAndGoesOn) {
  builder.begin("main");
  PortT a = builder.constant(pair, {1, 2}), b = builder.constant(pair, {1, 2.5});
  PortT zero = ModuleBuilder::portOf(scalarType(Element::I32), 0, {builder.set(0)});
  builder.check(CheckKind::Equal, a, b);
  builder.check(CheckKind::Equal, a, a);
  builder.check(CheckKind::AlmostEqual, a, b).rtol = 0.2;
  builder.check(CheckKind::False, zero, zero);
  builder.check(CheckKind::True, zero, zero);
  Program program(builder.module);
  EXPECT_EQ(program.call(program.function(""), {}).failedChecks,
            (std::vector<std::string>{
                "test.mlir:5:1: error: check.expect_eq failed: at [1] got 2, expected 2.5; 1 of 2 "
                "elements differs",
                "test.mlir:9:1: error: check.expect_true failed: the value is 0"}));
}

TEST_P(Interpreter, MemoryThatCannotBeHadIsAnErrorAtTheOp) {
  builder.begin("main");
  builder.allocate(builder.argument(scalarType(Element::Index)).registers[0]);
  Program program(builder.module);
  EXPECT_TRUE(failsWith([&] { callText(program, {literal("i64", "0x400000000000")}); },
                        "test.mlir:2:1: error: out of memory: cannot allocate 64.0 TiB"));
  EXPECT_TRUE(failsWith([&] { callText(program, {literal("i64", "0x7fffffffffffffff")}); },
                        "out of memory"));
  EXPECT_TRUE(failsWith([&] { callText(program, {literal("i64", "-4")}); }, "negative size"));
}

TEST_P(Interpreter, ResultsOutliveTheProgram) {
  builder.binaryFunction("main", "add");
  std::optional<Program> program(builder.module);
  std::vector inputs(2, literal("2xf32", "1 2"));
  Tensor sum = program->call(program->function("main"), inputs).results[0];
  program.reset();
  EXPECT_EQ(tensorText(sum), "2xf32=2 4");
}

TEST_P(Interpreter, AMissingKernelIsNamed) {
  builder.binaryFunction("main", "absent");
  EXPECT_TRUE(failsWith([&] { Program program(builder.module); }, "absent"));
}

} // namespace
} // namespace tw::test
