#include "runtime/core/Arithmetic.h"
#include "runtime/core/Comparison.h"
#include "runtime/measure/Random.h"
#include "tests/runtime/Helpers.h"

#include <cmath>

namespace tw::test {
namespace {

TEST(Arithmetic, MatchesWideArithmeticOnEveryPairOfBytes) {
  using enum Arithmetic;
  for (int a = -128; a < 128; ++a)
    for (int b = -128; b < 128; ++b) {
      int ua = a & 255, ub = b & 255;
      std::vector<std::pair<Arithmetic, int>> expected{{Add, a + b},
                                                       {Sub, a - b},
                                                       {Mul, a * b},
                                                       {Xor, a ^ b},
                                                       {LtS, -(a < b)},
                                                       {LeU, -(ua <= ub)},
                                                       {MinU, std::min(ua, ub)},
                                                       {MaxU, std::max(ua, ub)},
                                                       {MaxS, std::max(a, b)}};
      if (b != 0)
        expected.insert(expected.end(), {{DivS, a / b},
                                         {RemS, a % b},
                                         {DivU, ua / ub},
                                         {RemU, ua % ub},
                                         {FloorDivS, std::floor(1.0 * a / b)},
                                         {CeilDivS, std::ceil(1.0 * a / b)},
                                         {CeilDivU, std::ceil(1.0 * ua / ub)}});
      if (ub < 8)
        expected.insert(expected.end(), {{Shl, ua << ub}, {ShrS, a >> ub}, {ShrU, ua >> ub}});
      for (auto [op, value] : expected)
        ASSERT_EQ(compute(op, 8, a, b, 0), static_cast<int8_t>(value))
            << EnumNameArithmetic(op) << " " << a << " " << b;
    }
}

TEST(Arithmetic, NeverTraps) {
  using enum Arithmetic;
  EXPECT_EQ(compute(DivS, 64, INT64_MIN, -1, 0), INT64_MIN);
  EXPECT_EQ(compute(RemS, 64, INT64_MIN, -1, 0), 0);
  EXPECT_EQ(compute(Shl, 64, 1, 64, 0), 0);
  EXPECT_EQ(compute(ZeroExtend, 1, -1, 0, 0), 1);
  EXPECT_EQ(compute(Truncate, 4, 0x1f, 0, 0), -1);
  EXPECT_TRUE(failsWith([] { compute(RemU, 32, 1, 0, 0); }, "division by zero"));
  EXPECT_TRUE(failsWith([] { compute(CheckedMul, 64, INT64_MAX, 2, 0); }, "overflows"));
}

TEST(Tensor, RoundsEvery16BitFloatToNearestEven) {
  for (auto [element, infinity] : {std::pair(Element::F16, 0x7c00), {Element::BF16, 0x7f80}}) {
    for (int bits = 0; bits + 1 < infinity; ++bits) {
      double low = floatFromBits(element, bits), high = floatFromBits(element, bits + 1);
      double middle = (low + high) / 2;
      ASSERT_EQ(floatToBits(element, -low), bits | 0x8000);
      ASSERT_EQ(floatToBits(element, std::nextafter(middle, low)), bits);
      ASSERT_EQ(floatToBits(element, middle), bits + bits % 2);
      ASSERT_EQ(floatToBits(element, std::nextafter(middle, high)), bits + 1);
    }
    EXPECT_EQ(floatToBits(element, 1e300), infinity);
    EXPECT_TRUE(std::isnan(floatFromBits(element, floatToBits(element, NAN))));
  }
  EXPECT_EQ(floatFromBits(Element::F16, 1), 0x1p-24);
  EXPECT_EQ(floatFromBits(Element::F16, 0x7bff), 65504);
  EXPECT_EQ(floatToBits(Element::F16, 65520), 0x7c00);
}

TEST(Tensor, PacksEarlierElementsLowAndCopiesOnWrite) {
  Tensor original = literal("3xi4", "1 -2 3"), copy = original;
  copy.setBits(0, 7);
  EXPECT_TRUE(std::ranges::equal(original.bytes(), std::array{std::byte{0xe1}, std::byte{3}}));
  EXPECT_EQ(tensorText(copy), "3xi4=7 -2 3");
  EXPECT_EQ(literal("21xi4", "-1").bytes().back(), std::byte{0x0f});
  EXPECT_EQ(tensorText(literal("9xui2", "3")), "9xui2=3 3 3 3 3 3 3 3 3");
}

TEST(Literals, ReadAndPrintLikeIree) {
  EXPECT_EQ(tensorText(literal("2x2xsi32", "[[1,2][3,4]]")), "2x2xi32=[1 2][3 4]");
  EXPECT_EQ(tensorText(literal("3xi8", "-6 250 0xFF")), "3xi8=-6 -6 -1");
  EXPECT_EQ(tensorText(literal("2x1x3xf32", "0.123456789 1e10 nan -inf -0 +2")),
            "2x1x3xf32=[[0.123457 1E+10 NAN]][[-INF -0 2]]");
  EXPECT_EQ(tensorText(literal("2x2x3xf32", "1"), 4), "2x2x3xf32=[[1 1 1][1...]]");
  EXPECT_EQ(tensorText(literal("ui64", "18446744073709551615")), "ui64=18446744073709551615");
}

TEST(Literals, RefuseWhatWouldBeMisread) {
  for (auto [shape, values, cause] :
       std::vector<std::array<const char *, 3>>{{"3xf32", "1 2", "has 3 elements, but 2 are given"},
                                                {"i8", "256", "out of range for i8"},
                                                {"i8", "-129", "out of range for i8"},
                                                {"ui8", "-1", "out of range for ui8"},
                                                {"f16", "70000", "out of range for f16"},
                                                {"i32", "1.5", "not a value of type i32"},
                                                {"f32", "1.5x", "not a value of type f32"},
                                                {"2xf8", "", "'f8' is unknown"},
                                                {"2y3xf32", "", "not a shape"},
                                                {"99999999999999999999xf32", "", "does not fit"},
                                                {"4000000000x4000000000xf32", "", "out of memory"}})
    EXPECT_TRUE(failsWith([&] { literal(shape, values); }, cause)) << shape;
}

TEST(Comparison, TreatsNanAndInfinityAsAsked) {
  auto agree = [](const char *actual, const char *expected, Tolerance tolerance) {
    return !findMismatch(literal("f32", actual), literal("f32", expected), tolerance);
  };
  EXPECT_TRUE(agree("nan", "-nan", {}));
  EXPECT_FALSE(agree("nan", "1", {100}));
  EXPECT_FALSE(agree("1", "inf", {1, 1}));
  EXPECT_TRUE(agree("inf", "inf", {}));
  EXPECT_TRUE(agree("-0", "0", {}));
  EXPECT_FALSE(agree("-0", "0", {.exact = true}));
  EXPECT_EQ(
      findMismatch(literal("i64", "9007199254740993"), literal("i64", "9007199254740992"), {9}),
      "got 9007199254740993, expected 9007199254740992");
  EXPECT_EQ(findMismatch(literal("2x3xi8"), literal("3x2xi8"), {}), "got 2x3xi8, expected 3x2xi8");
}

TEST(Random, IsTheDocumentedSequence) {
  // From an implementation of docs/reference/values.md's formula in Python.
  EXPECT_EQ(tensorText(randomTensor(parseShape("4xf32"), 1, 2)),
            "4xf32=0.484928 -0.0103881 -0.730711 -0.957734");
  EXPECT_EQ(tensorText(randomTensor(parseShape("4xi32"), 1, 2)), "4xi32=62 -2 -94 -123");
}

TEST(Random, ScalesWeightsByTheirFanIn) {
  Tensor weight = randomParameter(parseShape("16x30x10xf16"), 0, "layer.weight");
  double squares = 0;
  for (int64_t index = 0; index < weight.count(); ++index)
    squares += weight.number(index) * weight.number(index);
  EXPECT_NEAR(squares / 16, 1, 0.05);
  EXPECT_TRUE(findMismatch(weight, randomParameter(weight.type(), 0, "other.weight"), {}));
  EXPECT_LE(largestMagnitude(randomParameter(parseShape("99xf32"), 0, "layer.bias")), 0.1);
}

TEST(Random, ChoosesSizesThatTheFunctionAccepts) {
  ModuleBuilder builder;
  builder.begin("main");
  PortT a = builder.argument(parseShape("?x?xf32")), b = builder.argument(parseShape("?x?xf32"));
  builder.argument(parseShape("?x?x?x?x?x?xf32"));
  uint32_t inner = builder.compute(Arithmetic::Eq, a.registers[1], b.registers[0]);
  uint32_t outer = builder.compute(Arithmetic::Eq, builder.set(48), b.registers[1]);
  builder.require(builder.compute(Arithmetic::And, inner, outer), "", {});
  auto chosen = [&](const std::vector<Type> &given, int64_t size) {
    std::vector<Type> types = chooseInputTypes(*builder.function, given, size);
    return shapeText(types[0]) + " " + shapeText(types[1]);
  };
  EXPECT_EQ(chosen({}, 7), "7x7xf32 7x48xf32");
  EXPECT_EQ(chosen({parseShape("?x77xf32")}, 5), "5x77xf32 77x48xf32");
  EXPECT_EQ(chosen({}, 0), "16x16xf32 16x48xf32");
}

} // namespace
} // namespace tw::test
