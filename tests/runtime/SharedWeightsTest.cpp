#include "tests/runtime/Helpers.h"

namespace tw::test {
namespace {

/// More than is compared at once.
constexpr int64_t count = (5 << 20) / sizeof(float);

enum class Kept { AsConstant, ByInitializer, InMutableGlobal };

class SharedWeightsTest : public testing::TestWithParam<std::string> {
protected:
  /// A module whose function returns its one weight, which is all zeros but for the `last` element.
  /// The initializer, if there is one, adds 1 to the first. So does each call to a mutable global.
  std::unique_ptr<Program> load(Kept kept, float last) {
    ModuleBuilder builder = builderFor(GetParam());
    Type type = tensorType(Element::F32, {count});
    std::vector<float> values(count);
    values.back() = last;
    auto incrementAndStore = [&](const PortT &port) {
      builder.add<OwnT>().slot = port.slot;
      builder.launch("increment", builder.set(1), {slotArgument(port.slot)});
      builder.global<StoreGlobalT>(port);
    };
    if (kept == Kept::AsConstant) {
      builder.begin("main");
      builder.result(builder.constant(type, values));
      return std::make_unique<Program>(builder.module, device);
    }
    builder.beginInitializer();
    incrementAndStore(builder.constant(type, values));
    builder.begin("main");
    PortT weight = builder.newPort(type);
    builder.global<LoadGlobalT>(weight);
    if (kept == Kept::InMutableGlobal)
      incrementAndStore(weight);
    builder.result(weight);
    return std::make_unique<Program>(builder.module, device);
  }

  static Buffer weightOf(Program &program) {
    Frame frame;
    program.invoke(program.function(""), {}, frame);
    return frame.results[0].buffer;
  }

  static std::pair<double, double> endsOf(Program &program) {
    Tensor weight = program.call(program.function(""), {}).results[0];
    return {weight.number(0), weight.number(count - 1)};
  }

  std::shared_ptr<Device> device = openDevice(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Devices, SharedWeightsTest, testing::Values("cpu", "sm_80"));

TEST_P(SharedWeightsTest, OnlyEqualBytesAreShared) {
  for (Kept kept : {Kept::AsConstant, Kept::ByInitializer}) {
    auto first = load(kept, 7), changed = load(kept, 8), second = load(kept, 7);
    EXPECT_EQ(weightOf(*first).address, weightOf(*second).address);
    EXPECT_EQ(endsOf(*second).second, 7);
    EXPECT_EQ(endsOf(*changed).second, 8);
  }
}

TEST_P(SharedWeightsTest, AWeightLastsAsLongAsAnyOfItsModules) {
  auto first = load(Kept::ByInitializer, 7), second = load(Kept::ByInitializer, 7);
  std::weak_ptr<const void> memory = weightOf(*first).owner;
  first.reset();
  auto changed = load(Kept::ByInitializer, 8);
  EXPECT_EQ(endsOf(*second), std::pair(1.0, 7.0));
  second.reset();
  EXPECT_TRUE(memory.expired());
}

TEST_P(SharedWeightsTest, AWriteReachesNoOtherModule) {
  auto reader = load(Kept::ByInitializer, 7);
  auto writer = load(Kept::InMutableGlobal, 7), otherWriter = load(Kept::InMutableGlobal, 7);
  EXPECT_EQ(endsOf(*writer).first, 2);
  EXPECT_EQ(endsOf(*writer).first, 3);
  EXPECT_EQ(endsOf(*otherWriter).first, 2);
  EXPECT_EQ(endsOf(*reader).first, 1);
}

} // namespace
} // namespace tw::test
