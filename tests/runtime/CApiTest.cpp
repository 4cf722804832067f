#include "runtime/c/tilewright.h"
#include "tests/runtime/Helpers.h"

#include <bit>
#include <thread>

namespace tw::test {
namespace {

class CApi : public testing::Test {
protected:
  void TearDown() override { tw_module_close(module); }

  tw_status open(const tw_options *options = nullptr) {
    std::string bytes = encode(builder.module);
    return tw_module_open_bytes(bytes.data(), bytes.size(), options, &module);
  }

  static bool says(const char *text) {
    return std::string(tw_last_error()).find(text) != std::string::npos;
  }

  static std::vector<float> take(tw_results *results) {
    const auto *first = static_cast<const float *>(results->tensors[0].data);
    std::vector<float> values(first, first + results->tensors[0].sizes[0]);
    tw_results_free(results);
    return values;
  }

  ModuleBuilder builder = builderFor("cpu");
  tw_module *module = nullptr;
  tw_results *results = nullptr;
};

TEST_F(CApi, DescribesItsFunctions) {
  builder.binaryFunction("sum", "add");
  tw_options options{.size = sizeof options, .device = "cpu", .threads = 3};
  ASSERT_EQ(open(&options), TW_OK);
  EXPECT_EQ(tw_api_version(), TW_API_VERSION);
  EXPECT_STREQ(tw_module_device(module), "cpu (3 threads)");
  const tw_function *sum = tw_module_function(module, 0);
  EXPECT_STREQ(sum->name, "sum");
  EXPECT_EQ(sum->argument_count, 2);
  ASSERT_EQ(sum->result_count, 1);
  EXPECT_EQ(sum->results[0].element, TW_F32);
  EXPECT_EQ(sum->results[0].sizes[0], TW_DYNAMIC);
  EXPECT_EQ(tw_module_function(module, 1), nullptr);
}

TEST_F(CApi, TakesAndReturnsSmallFloats) {
  constexpr std::pair<Element, tw_element> kinds[] = {
      {Element::F8E4M3FN, TW_F8E4M3FN},     {Element::F8E5M2, TW_F8E5M2},
      {Element::F8E4M3FNUZ, TW_F8E4M3FNUZ}, {Element::F8E5M2FNUZ, TW_F8E5M2FNUZ},
      {Element::F8E8M0FNU, TW_F8E8M0FNU},   {Element::F4E2M1FN, TW_F4E2M1FN}};
  for (auto [element, number] : kinds) {
    builder.begin(std::string(elementName(element)));
    builder.result(builder.argument(tensorType(element, {2})));
  }
  ASSERT_EQ(open(), TW_OK) << tw_last_error();
  for (auto [element, number] : kinds) {
    int64_t size = 2;
    uint8_t bytes[] = {0x3A, 0x41};
    tw_tensor argument{number, 1, &size, bytes};
    ASSERT_EQ(tw_call(module, std::string(elementName(element)).c_str(), &argument, 1, &results),
              TW_OK);
    EXPECT_EQ(results->tensors[0].element, number);
    EXPECT_EQ(*static_cast<const uint8_t *>(results->tensors[0].data), bytes[0]);
    tw_results_free(results);
  }
}

TEST_F(CApi, ThreadsCallOneModuleAtOnce) {
  builder.binaryFunction("main", "add");
  ASSERT_EQ(open(), TW_OK);
  std::vector<std::jthread> threads;
  for (int64_t size : {0, 1000, 1000, 3001})
    threads.emplace_back([this, size] {
      for (int call = 0; call < 50; ++call) {
        std::vector<float> x(size, static_cast<float>(call));
        tw_tensor arguments[] = {{TW_F32, 1, &size, x.data()}, {TW_F32, 1, &size, x.data()}};
        tw_results *own = nullptr;
        ASSERT_EQ(tw_call(module, nullptr, arguments, 2, &own), TW_OK) << tw_last_error();
        ASSERT_EQ(take(own), std::vector(size, static_cast<float>(2 * call)));
      }
    });
}

TEST_F(CApi, NeitherResultsNorGlobalsPointAtAnArgument) {
  ValueTypeT type = tensorType(Element::F32, {2});
  builder.begin("same");
  builder.result(builder.argument(type));
  builder.begin("set");
  builder.global<StoreGlobalT>(builder.argument(type));
  builder.begin("get");
  PortT global = builder.newPort(type);
  builder.global<LoadGlobalT>(global);
  builder.result(global);
  ASSERT_EQ(open(), TW_OK);

  alignas(256) float x[64] = {1, 2};
  int64_t size = 2;
  tw_tensor argument{TW_F32, 1, &size, x};
  tw_results *same = nullptr;
  ASSERT_EQ(tw_call(module, "same", &argument, 1, &same), TW_OK);
  ASSERT_EQ(tw_call(module, "set", &argument, 1, &results), TW_OK);
  tw_results_free(results);
  x[0] = 9;
  ASSERT_EQ(tw_call(module, "get", nullptr, 0, &results), TW_OK);
  tw_module_close(std::exchange(module, nullptr));
  EXPECT_EQ(take(same), (std::vector<float>{1, 2}));
  EXPECT_EQ(take(results), (std::vector<float>{1, 2}));
}

/// On the CPU, and on a GPU with the caller's tensors in either memory.
class Buffers : public CApi,
                public testing::WithParamInterface<std::pair<const char *, tw_memory>> {
protected:
  Buffers() { builder = builderFor(GetParam().first); }

  tw_buffer at(size_t start) { return {TW_F32, 1, &two, memory + start, GetParam().second}; }
  std::vector<float> read(size_t start) { return {memory + start, memory + start + 3}; }

  tw_status call(std::vector<tw_buffer> arguments, std::vector<tw_buffer> destinations) {
    return tw_enqueue(module, nullptr, nullptr, arguments.data(), arguments.size(),
                      destinations.data(), nullptr);
  }
  void finish() { tw_module_close(std::exchange(module, nullptr)); }

  const int64_t two = 2;
  const ValueTypeT pair = tensorType(Element::F32, {2});
  alignas(256) float memory[512] = {1, 2};
};
INSTANTIATE_TEST_SUITE_P(CApi, Buffers,
                         testing::Values(std::pair("cpu", TW_HOST), std::pair("sm_90", TW_HOST),
                                         std::pair("sm_90", TW_DEVICE)));

TEST_P(Buffers, EveryKindOfResultReachesItsDestination) {
  builder.begin("main");
  PortT x = builder.argument(pair);
  PortT sum = ModuleBuilder::portOf(pair, builder.allocate(builder.set(8)));
  builder.launch("add", builder.set(2),
                 {slotArgument(x.slot), slotArgument(x.slot), slotArgument(sum.slot)});
  for (const PortT &port : {sum, x, sum, builder.constant(pair, {5, 6})})
    builder.result(port);
  builder.result(ModuleBuilder::portOf(scalarType(Element::I32), 0, {builder.set(-7)}));
  ASSERT_EQ(open(), TW_OK);
  tw_buffer integer{TW_I32, 0, nullptr, memory + 300, GetParam().second};
  for (int round = 0; round < 3; ++round)
    ASSERT_EQ(call({at(0)}, {at(64), at(128), at(193), at(256), integer}), TW_OK)
        << tw_last_error();
  finish();
  using Floats = std::vector<float>;
  EXPECT_EQ((std::vector{read(64), read(128), read(193), read(256)}),
            (std::vector<Floats>{{2, 4, 0}, {1, 2, 0}, {2, 4, 0}, {5, 6, 0}}));
  EXPECT_EQ(std::bit_cast<int32_t>(memory[300]), -7);
}

TEST_P(Buffers, AnUpdatedArgumentIsWrittenWhereverItLies) {
  builder.begin("main");
  PortT x = builder.argument(pair);
  builder.function->arguments[0]->updated = true;
  auto &own = builder.add<OwnT>();
  own.slot = x.slot;
  own.argument_index = 0;
  builder.launch("increment", builder.set(2), {slotArgument(x.slot)});
  builder.add<StoreArgumentT>().slot = x.slot;
  ASSERT_EQ(open(), TW_OK);
  EXPECT_TRUE(tw_function_updates(tw_module_function(module, 0), 0));
  tw_tensor readOnly{TW_F32, 1, &two, memory};
  EXPECT_TRUE(tw_call(module, nullptr, &readOnly, 1, &results) == TW_MISUSE && says("tw_enqueue"));
  for (size_t start : {0, 0, 65})
    ASSERT_EQ(call({at(start)}, {}), TW_OK) << tw_last_error();
  finish();
  EXPECT_EQ(read(0), (std::vector<float>{3, 4, 0}));
  EXPECT_EQ(read(65), (std::vector<float>{1, 1, 0}));
}

TEST_P(Buffers, BadDestinationsAreErrors) {
  builder.binaryFunction("main", "add");
  ASSERT_EQ(open(), TW_OK);
  int64_t three = 3;
  tw_buffer longer = at(64), integers = at(64);
  longer.sizes = &three;
  integers.element = TW_I32;
  EXPECT_TRUE(call({at(0), at(0)}, {longer}) == TW_ERROR &&
              says("result 0 of @main is tensor<2xf32>, but its buffer is tensor<3xf32>"));
  EXPECT_TRUE(call({at(0), at(0)}, {integers}) == TW_ERROR && says("is tensor<2xi32>"));
  tw_buffer nowhere{.element = TW_F32};
  EXPECT_TRUE(call({at(0), at(0)}, {nowhere}) == TW_MISUSE && says("has no destination"));
  EXPECT_TRUE(call({at(0), at(128)}, {at(129)}) == TW_ERROR && says("overlaps input 1"));
  finish();
}

TEST_F(CApi, TheCallerCanStopALoopAndCallAgain) {
  builder.begin("forever");
  builder.add<JumpT>().target = 0;
  builder.binaryFunction("main", "add");
  ASSERT_EQ(open(), TW_OK);
  tw_context context{.size = sizeof context, .should_stop = [](void *) { return 1; }};
  EXPECT_EQ(tw_enqueue(module, "forever", &context, nullptr, 0, nullptr, nullptr), TW_ERROR);
  EXPECT_TRUE(says("the caller stopped the call"));
  float x = 1;
  int64_t one = 1;
  tw_buffer arguments[] = {{TW_F32, 1, &one, &x}, {TW_F32, 1, &one, &x}};
  ASSERT_EQ(tw_enqueue(module, "main", &context, arguments, 2, nullptr, &results), TW_OK);
  EXPECT_EQ(take(results), std::vector<float>{2});
}

TEST_F(CApi, BadCallsAreErrors) {
  builder.binaryFunction("main", "add");
  ASSERT_EQ(open(), TW_OK);
  float x[3] = {};
  int64_t two = 2, three = 3, negative = -1;
  auto call = [&](tw_tensor second, const char *name = "main") {
    tw_tensor arguments[] = {{TW_F32, 1, &two, x}, second};
    return tw_call(module, name, arguments, 2, &results);
  };
  EXPECT_TRUE(call({TW_F32, 1, &three, x}) == TW_ERROR && says("sizes 2 and 3 differ"));
  EXPECT_TRUE(call({TW_I32, 1, &two, x}) == TW_ERROR && says("but is tensor<2xi32>"));
  EXPECT_TRUE(call({TW_F32, 1, &negative, x}) == TW_ERROR && says("negative size"));
  EXPECT_TRUE(call({TW_F32, 1, &two, x}, "mian") == TW_ERROR && says("did you mean @main?"));
  EXPECT_TRUE(call({TW_F32, 1, &two, nullptr}) == TW_MISUSE && says("`data` of argument 1"));
  EXPECT_TRUE(call({TW_F32, 65, &two, x}) == TW_MISUSE && says("more than 64 dimensions"));
  EXPECT_EQ(results, nullptr);
  EXPECT_EQ(tw_call(nullptr, "main", nullptr, 0, &results), TW_MISUSE);
}

TEST_F(CApi, BadModulesAndOptionsAreErrors) {
  builder.begin("main");
  builder.result(builder.constant(tensorType(Element::F32, {2}), {}, "weight"));
  EXPECT_TRUE(open() == TW_ERROR && says("weight"));
  EXPECT_TRUE(tw_module_open("absent.twm", nullptr, &module) == TW_ERROR && says("absent.twm"));
  EXPECT_EQ(tw_module_open_bytes("text", 4, nullptr, &module), TW_ERROR);
  tw_options options{};
  EXPECT_TRUE(open(&options) == TW_MISUSE && says("sizeof(tw_options)"));
  options = {.size = sizeof options, .device = "cuda://x"};
  EXPECT_TRUE(open(&options) == TW_MISUSE && says("a GPU's number"));
  EXPECT_EQ(module, nullptr);
}

} // namespace
} // namespace tw::test
