#include "tests/format/ModuleBuilder.h"
#include "tests/support/Expectations.h"

#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tw::test {
namespace {

ModuleT sample() {
  ModuleBuilder builder;
  builder.binary("code");
  builder.binaryFunction("main", "add");
  builder.constant(tensorType(Element::F32, {3}), {1, 2, 3});
  builder.constant(tensorType(Element::F32, {0}), {});
  builder.constant(tensorType(Element::F16, {7}), {}, "weight");
  builder.global<StoreGlobalT>(builder.constant(tensorType(Element::F32, {}), {4}));
  JumpT &jump = builder.add<JumpT>();
  jump.target = builder.position();
  return builder.module;
}

TEST(Module, SurvivesARoundTrip) {
  std::string bytes = encode(sample());
  EXPECT_TRUE(looksLikeModule(bytes));
  ModuleT module = decode(bytes, "m.twm");
  EXPECT_EQ(module.constants[0]->data, sample().constants[0]->data);
  EXPECT_EQ(module.constants[3]->data, sample().constants[3]->data);
  EXPECT_EQ(module.constants[2]->key, "weight");
  EXPECT_EQ(encode(module), bytes);
  EXPECT_EQ(encode(decode(std::string_view("x" + bytes).substr(1), "unaligned")), bytes);
}

TEST(Module, IsToldFromSources) {
  for (const char *source : {"", "func.func", "ML\xefR", "\xef\xbb\xbfmodule", "\x89PNG"})
    EXPECT_FALSE(looksLikeModule(source)) << source;
}

TEST(Module, EveryCutIsReported) {
  std::string bytes = encode(sample());
  for (size_t size = 1; size < bytes.size(); ++size)
    ASSERT_TRUE(failsWith([&] { decode(bytes.substr(0, size), "m.twm"); },
                          "m.twm: error: the module is cut short"))
        << size;
}

TEST(Module, EveryChangedByteIsReported) {
  std::string bytes = encode(sample());
  for (size_t position = 0; position < bytes.size(); ++position) {
    std::string changed = bytes;
    changed[position] ^= 0x10;
    ASSERT_TRUE(failsWith([&] { decode(changed, "m.twm"); }, "m.twm: error: ")) << position;
  }
}

TEST(Module, ANewerVersionIsNamed) {
  std::string bytes = encode(sample());
  bytes[8] = formatVersion + 1;
  EXPECT_TRUE(failsWith([&] { decode(bytes, ""); }, "has format version 3"));
}

TEST(Module, DamageUnderAFreshChecksumIsRefusedOrHarmless) {
  constexpr size_t headerBytes = 32, tableBytesAt = 12, checksumAt = 24;
  std::string bytes = encode(sample());
  uint32_t tableBytes = 0;
  std::memcpy(&tableBytes, &bytes[tableBytesAt], sizeof tableBytes);
  int refused = 0, opened = 0;
  for (size_t position = headerBytes; position < headerBytes + tableBytes; ++position)
    for (int change : {0x01, 0x08, 0xff}) {
      std::string changed = bytes;
      changed[position] = static_cast<char>(changed[position] ^ change);
      uint64_t checksum =
          XXH3_64bits_withSeed(&changed[headerBytes], changed.size() - headerBytes, tableBytes);
      std::memcpy(&changed[checksumAt], &checksum, sizeof checksum);
      try {
        EXPECT_EQ(findFlaw(decode(changed, "")), std::nullopt);
        ++opened;
      } catch (const Error &) {
        ++refused;
      }
    }
  EXPECT_GT(refused, 0);
  EXPECT_GT(opened, 0);
}

TEST(Validation, FindsIndicesOutOfRange) {
  auto flawAfter = [](void (*change)(ModuleT &)) {
    ModuleT module = sample();
    change(module);
    return findFlaw(module).value_or("none");
  };
  EXPECT_EQ(flawAfter([](ModuleT &) {}), "none");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.binaries.clear(); }), "binary 0 is out of range");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.kernels.clear(); }),
            "kernel 0 is out of range in @main at instruction 5");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.constants.pop_back(); }),
            "constant 3 is out of range in @main at instruction 9");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.global_count = 0; }),
            "global 0 is out of range in @main at instruction 10");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.functions[0]->register_count = 2; }),
            "register 2 is out of range in @main at instruction 0");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.functions[0]->slot_count = 2; }),
            "slot 2 is out of range in @main");
  EXPECT_EQ(flawAfter([](ModuleT &m) { ++m.functions[0]->code.back()->action.AsJump()->target; }),
            "jump target 13 is out of range in @main at instruction 11");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.functions[0]->results[0]->registers.clear(); }),
            "a port's registers do not match its type in @main");
  EXPECT_EQ(flawAfter([](ModuleT &m) { m.constants[0]->data.pop_back(); }),
            "a constant's bytes do not match its type");
}

TEST(Validation, EncodingAFlawedModuleIsOurBug) {
  ModuleT module = sample();
  module.kernels.clear();
  EXPECT_THROW(encode(module), InternalError);
}

TEST(Types, CountBytes) {
  EXPECT_EQ(byteCount(tensorType(Element::I4, {3, 3})), 5);
  EXPECT_EQ(byteCount(tensorType(Element::I2, {5})), 2);
  EXPECT_EQ(byteCount(tensorType(Element::I1, {9})), 9);
  EXPECT_EQ(byteCount(scalarType(Element::Index)), 8);
  EXPECT_EQ(byteCount(tensorType(Element::F32, {INT64_MAX, INT64_MAX, 0})), 0);
  EXPECT_EQ(byteCount(tensorType(Element::F32, {int64_t{1} << 59})), std::nullopt);
  EXPECT_EQ(byteCount(tensorType(Element::F32, {dynamicSize})), std::nullopt);
  EXPECT_EQ(typeText(tensorType(Element::BF16, {2, dynamicSize})), "tensor<2x?xbf16>");
}

} // namespace
} // namespace tw::test
