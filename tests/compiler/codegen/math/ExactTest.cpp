// The expansions whose results are exact, against the C library and LLVM's software floats.
#include "tests/compiler/codegen/math/Expanded.h"
#include "tests/compiler/codegen/math/Samples.h"
#include "llvm/Support/Regex.h"

#include <gtest/gtest.h>
#include <numeric>

namespace tw::codegen::test {
namespace {

using llvm::APFloat;
using llvm::APInt;

template <typename T>
class Exact : public testing::Test {};
using Floats = testing::Types<float, double>;
TYPED_TEST_SUITE(Exact, Floats);

TYPED_TEST(Exact, Remainder) {
  using T = TypeParam;
  auto [x, y] = pairs<T>(1, 30'000);
  for (auto [support, lanes] : {std::pair{kSoftwareHalves, 4}, {kAllSoftware, 1}}) {
    auto got = Expanded(uniform("arith.remf", kTypeName<T>, 2), support, lanes).apply<T>(x, y);
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_PRED2(same<T>, got[i], std::fmod(x[i], y[i])) << x[i] << " % " << y[i];
  }
}

TYPED_TEST(Exact, Rounding) {
  using T = TypeParam;
  std::vector<T> x = pairs<T>(1, 10'000).first;
  std::pair<const char *, T (*)(T)> functions[] = {{"math.round", std::round},
                                                   {"math.floor", std::floor},
                                                   {"math.ceil", std::ceil},
                                                   {"math.trunc", std::trunc},
                                                   {"math.roundeven", std::nearbyint}};
  for (auto [name, reference] : functions) {
    auto got = Expanded(uniform(name, kTypeName<T>), kAllSoftware).apply<T>(x);
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_PRED2(same<T>, got[i], reference(x[i])) << name << " " << x[i];
  }
}

TYPED_TEST(Exact, EmulatedFma) {
  using T = TypeParam;
  auto [a, b] = pairs<T>(1, 100'000);
  std::vector<T> c = samples<T>(7, a.size());
  for (size_t i = 0; i < a.size(); i += 3)
    c[i] = i % 2 ? -a[i] * b[i] : edges<T>()[i / 6 % edges<T>().size()];
  auto got = Expanded(uniform("math.fma", kTypeName<T>, 3), kAllSoftware).apply<T>(a, b, c);
  for (size_t i = 0; i < a.size(); ++i) {
    if (sizeof(T) == 8 && a[i] != 0 && b[i] != 0 && std::abs(a[i] * b[i]) < 0x1p-969)
      continue;
    ASSERT_PRED2(same<T>, got[i], std::fma(a[i], b[i], c[i]))
        << std::hexfloat << a[i] << " " << b[i] << " " << c[i];
  }
}

TYPED_TEST(Exact, ScalarsAndSincosMatchVectors) {
  using T = TypeParam;
  std::vector<T> x = samples<T>(1, 10'000);
  for (auto [name, results] : {std::pair{"math.sin", "%y, %other"}, {"math.cos", "%other, %y"}}) {
    Operation both{std::string(results) + " = math.sincos %a : $A", {kTypeName<T>}, kTypeName<T>};
    auto got = Expanded(both, kSoftwareHalves, 1).apply<T>(x);
    auto want = Expanded(uniform(name, kTypeName<T>)).apply<T>(x);
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_PRED2(same<T>, got[i], want[i]) << name << " " << x[i];
  }
}

TYPED_TEST(Exact, ResultsThatTheTypeHolds) {
  using T = TypeParam;
  std::vector<T> bases, exponents, powers;
  for (int base = -100; base <= 100; ++base) {
    int64_t power = 1;
    for (int n = 0; n < 24 && std::abs(power) < 1 << 24; ++n, power *= base) {
      bases.push_back(base);
      exponents.push_back(n);
      powers.push_back(power);
    }
  }
  auto unary = [](const char *name, const std::vector<T> &x) {
    return Expanded(uniform(name, kTypeName<T>)).apply<T>(x);
  };
  EXPECT_EQ(Expanded(uniform("math.powf", kTypeName<T>, 2)).apply<T>(bases, exponents), powers);
  EXPECT_EQ(unary("math.log10", {1, 10, 1e3, 1e7, 1e10}), (std::vector<T>{0, 1, 3, 7, 10}));
  EXPECT_EQ(unary("math.log2", {0x1p-140, 0.5, 8}), (std::vector<T>{-140, -1, 3}));
  EXPECT_EQ(unary("math.exp2", {-140, 0, 127}), (std::vector<T>{0x1p-140, 1, 0x1p127}));
  EXPECT_EQ(unary("math.cbrt", {-27, 0.125, 1e6}), (std::vector<T>{-3, 0.5, 100}));
  for (const char *name : {"math.tanh", "math.erf"})
    EXPECT_EQ(unary(name, {-INFINITY, 100}), (std::vector<T>{-1, 1})) << name;
  EXPECT_EQ(unary("math.exp", {-INFINITY, 0, INFINITY}), (std::vector<T>{0, 1, INFINITY}));
}

TEST(Exact, Clamp) {
  Expanded clamp({"%y = math.clampf %a to [%b, %c] : $A", {"f32", "f32", "f32"}, "f32"});
  auto got = clamp.apply<float>(std::vector<float>{-5, 1.5, 9, NAN}, std::vector<float>(4, 1),
                                std::vector<float>(4, 2));
  EXPECT_EQ(std::vector(got.begin(), got.end() - 1), (std::vector<float>{1, 1.5, 2}));
  EXPECT_TRUE(std::isnan(got[3]));
}

TEST(Exact, EveryPairOfBytes) {
  std::vector<int8_t> a, b;
  for (int i = 0; i < 65536; ++i) {
    a.push_back(static_cast<int8_t>(i));
    b.push_back(static_cast<int8_t>(i >> 8));
  }
  // A case returns NaN where the result is unspecified; the op still runs there and must not trap.
  auto ratio = [](double x, double y) { return y == 0 || (x == -128 && y == -1) ? NAN : x / y; };
  std::pair<const char *, std::function<double(int, int)>> cases[] = {
      {"arith.ceildivsi", [&](int x, int y) { return std::ceil(ratio(x, y)); }},
      {"arith.floordivsi", [&](int x, int y) { return std::floor(ratio(x, y)); }},
      {"arith.ceildivui", [&](int x, int y) { return std::ceil(ratio(x & 255, y & 255)); }},
      {"arith.divsi", [&](int x, int y) { return std::trunc(ratio(x, y)); }},
      {"arith.divui", [&](int x, int y) { return std::trunc(ratio(x & 255, y & 255)); }},
      {"arith.remsi", [](int x, int y) { return std::fmod(x, y); }},
      {"arith.remui", [](int x, int y) { return std::fmod(x & 255, y & 255); }},
      {"arith.shli", [](int x, int y) { return y >= 0 && y < 8 ? x << y : NAN; }},
      {"arith.shrsi", [](int x, int y) { return y >= 0 && y < 8 ? x >> y : NAN; }},
      {"math.ipowi", [](int x, int y) -> double {
         if (y < 0)
           return x == 0 ? NAN : std::trunc(std::pow(x, y));
         return llvm::APIntOps::pow(APInt(8, x & 255), y).getZExtValue();
       }}};
  for (const auto &[name, reference] : cases) {
    auto got = Expanded(uniform(name, "i8", 2)).apply<int8_t>(a, b);
    for (size_t i = 0; i < a.size(); ++i)
      if (double want = reference(a[i], b[i]); !std::isnan(want))
        ASSERT_EQ(got[i], static_cast<int8_t>(static_cast<int>(want)))
            << name << " " << +a[i] << ", " << +b[i];
  }
}

class Half : public testing::TestWithParam<std::string> {
protected:
  const llvm::fltSemantics &format() const {
    return GetParam() == "f16" ? APFloat::IEEEhalf() : APFloat::BFloat();
  }
  APFloat half(uint16_t bits) const { return {format(), APInt(16, bits)}; }

  static std::vector<uint16_t> everyValue() {
    std::vector<uint16_t> bits(65536);
    std::iota(bits.begin(), bits.end(), 0);
    return bits;
  }

  bool matches(uint16_t got, const APFloat &want) const {
    return want.isNaN() ? half(got).isNaN() : half(got).bitwiseIsEqual(want);
  }

  /// Tries every value, the ties between them, and the floats next to those.
  template <typename T>
  void checkNarrowing(const char *mode, llvm::RoundingMode rounding) const {
    std::vector<T> x = pairs<T>(1, 10'000).first;
    for (uint16_t bits : everyValue()) {
      T value = half(bits).convertToFloat();
      T tie = value + (value - half(bits - 1).convertToFloat()) / 2;
      x.insert(x.end(), {value, tie, std::nextafter(tie, T(0)), std::nextafter(tie, 2 * tie)});
    }
    auto got = Expanded(cast("arith.truncf", kTypeName<T>, GetParam(), mode)).apply<uint16_t>(x);
    for (size_t i = 0; i < x.size(); ++i) {
      APFloat want(x[i]);
      bool inexact = false;
      want.convert(format(), rounding, &inexact);
      ASSERT_TRUE(matches(got[i], want)) << mode << " " << std::hexfloat << x[i];
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Half, testing::Values("f16", "bf16"));

TEST_P(Half, Widening) {
  auto got = Expanded(cast("arith.extf", GetParam(), "f64")).apply<double>(everyValue());
  for (uint16_t bits : everyValue())
    ASSERT_PRED2(same<double>, got[bits], half(bits).convertToDouble());
}

TEST_P(Half, NarrowingRoundsOnce) {
  using enum llvm::RoundingMode;
  checkNarrowing<float>("", NearestTiesToEven);
  checkNarrowing<double>("", NearestTiesToEven);
  checkNarrowing<float>("toward_zero", TowardZero);
  checkNarrowing<float>("upward", TowardPositive);
  checkNarrowing<double>("downward", TowardNegative);
  checkNarrowing<float>("to_nearest_away", NearestTiesToAway);
}

TEST_P(Half, IntegersRoundOnce) {
  std::vector<uint64_t> n;
  for (int shift = 0; shift < 56; ++shift)
    for (uint64_t top : {1, 257, 259, 511, 2049, 2051, 4095})
      for (uint64_t near : {(top << shift) - 1, top << shift, (top << shift) + 1})
        n.insert(n.end(), {near, -near});
  for (bool isSigned : {false, true}) {
    auto got = Expanded(cast(isSigned ? "arith.sitofp" : "arith.uitofp", "i64", GetParam()))
                   .apply<uint16_t>(n);
    for (size_t i = 0; i < n.size(); ++i) {
      APFloat want(format());
      want.convertFromAPInt(APInt(64, n[i]), isSigned, APFloat::rmNearestTiesToEven);
      ASSERT_TRUE(matches(got[i], want)) << n[i];
    }
  }
}

TEST_P(Half, ArithmeticIsCorrectlyRounded) {
  std::vector<uint16_t> a = everyValue(), b = a;
  std::shuffle(b.begin(), b.end(), std::mt19937(a.size()));
  using Reference = APFloat (*)(const APFloat &, const APFloat &);
  std::pair<const char *, Reference> cases[] = {
      {"arith.addf", [](const APFloat &x, const APFloat &y) { return x + y; }},
      {"arith.mulf", [](const APFloat &x, const APFloat &y) { return x * y; }},
      {"arith.divf", [](const APFloat &x, const APFloat &y) { return x / y; }},
      {"arith.maximumf", llvm::maximum},
      {"arith.minnumf", llvm::minimumnum}};
  for (auto [name, reference] : cases) {
    auto got = Expanded(uniform(name, GetParam(), 2)).apply<uint16_t>(a, b);
    for (size_t i = 0; i < a.size(); ++i)
      ASSERT_TRUE(matches(got[i], reference(half(a[i]), half(b[i])))) << name << " " << a[i];
  }
}

TEST_P(Half, Classes) {
  std::pair<const char *, bool (APFloat::*)() const> cases[] = {{"isnan", &APFloat::isNaN},
                                                                {"isinf", &APFloat::isInfinity},
                                                                {"isfinite", &APFloat::isFinite},
                                                                {"isnormal", &APFloat::isNormal}};
  for (auto [name, reference] : cases) {
    Operation test{"%y = math." + std::string(name) + " %a : $A", {GetParam()}, "i1"};
    auto got = Expanded(test).apply<uint8_t>(everyValue());
    for (uint16_t bits : everyValue())
      ASSERT_EQ(got[bits], (half(bits).*reference)()) << name << " " << bits;
  }
}

TEST(Backends, NeedNoLibrary) {
  std::vector<Operation> operations;
  for (const char *type : {"f16", "bf16"}) {
    for (const char *name : {"math.floor", "math.roundeven", "math.sqrt", "math.absf"})
      operations.push_back(uniform(name, type));
    for (const char *name : {"arith.maximumf", "arith.divf", "math.copysign"})
      operations.push_back(uniform(name, type, 2));
    operations.push_back(uniform("math.fma", type, 3));
    operations.insert(operations.end(),
                      {uniform("math.tanh", type), uniform("arith.negf", type),
                       uniform("arith.minnumf", type, 2), cast("arith.truncf", "f64", type),
                       cast("arith.sitofp", "i64", type), cast("arith.fptoui", type, "i32")});
    operations.push_back({"%less = arith.cmpf olt, %a, %b : $A\n"
                          "%y = arith.select %less, %b, %c : $M, $A",
                          {type, type, type},
                          type});
  }
  operations.insert(operations.end(), {uniform("arith.remf", "f64", 2), uniform("math.sin", "f32"),
                                       uniform("math.round", "f32"), uniform("math.log", "f32")});
  struct Chip {
    const char *triple, *cpu;
    MathSupport support;
  };
  for (Chip chip : {Chip{"x86_64-linux-gnu", "x86-64", kAllSoftware},
                    {"x86_64-linux-gnu", "haswell", {true, false}},
                    {"aarch64-linux-gnu", "generic", {true, false}},
                    {"nvptx64-nvidia-cuda", "sm_80", {true, true}},
                    {"amdgcn-amd-amdhsa", "gfx942", {true, false}}}) {
    std::string assembly = assemblyOf(operations, chip.support, chip.triple, chip.cpu);
    llvm::SmallVector<llvm::StringRef> call;
    EXPECT_NE(assembly.find("loop0x4"), std::string::npos);
    EXPECT_FALSE(llvm::Regex("\t(call|bl\t|s_swappc)[^\n]*").match(assembly, &call))
        << chip.cpu << call[0].str();
  }
}

} // namespace
} // namespace tw::codegen::test
