// Holds each function to the bound that docs/reference/numerics.md states, against the C library in
// a wider type: double for f32, and long double for f64.
#include "tests/compiler/codegen/math/Expanded.h"
#include "tests/compiler/codegen/math/Samples.h"

#include <fstream>
#include <gtest/gtest.h>
#include <sstream>

namespace tw::codegen::test {
namespace {

constexpr int kBatch = 100'000;

template <typename T>
using Wide = std::conditional_t<sizeof(T) == 4, double, long double>;

/// From the row "| `name` | f32 | f64 |".
template <typename T>
double documentedBound(const std::string &name) {
  std::ifstream page(TILEWRIGHT_NUMERICS_PAGE);
  for (std::string line; std::getline(page, line);) {
    std::istringstream row(line);
    std::string bar, first;
    double f32 = 0, f64 = 0;
    if (row >> bar >> first >> bar >> f32 >> bar >> f64 && first == "`" + name + "`")
      return sizeof(T) == 4 ? f32 : f64;
  }
  ADD_FAILURE() << "docs/reference/numerics.md has no bound for " << name;
  return 0;
}

/// Infinite for a wrong NaN or a wrong sign. Infinity counts as the number after the largest.
template <typename T>
double errorInUlp(T got, Wide<T> want) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(got) || std::isnan(want))
    return std::isnan(got) == std::isnan(want) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(want) || (want == 0 && got != 0) ||
      (std::isinf(want) && !std::isinf(got)))
    return INFINITY;
  static const Wide<T> limit = std::ldexp(Wide<T>(1), Limits::max_exponent);
  Wide<T> exact = std::min(std::abs(want), limit);
  int exponent = std::clamp(std::ilogb(exact), Limits::min_exponent - 1, Limits::max_exponent - 1);
  return std::ldexp(std::abs(std::min<Wide<T>>(std::abs(got), limit) - exact),
                    Limits::digits - 1 - exponent);
}

template <typename T>
class Worst {
public:
  void add(T got, Wide<T> want, T x, long double y = 0) {
    double error = errorInUlp(got, want);
    if (error <= ulp)
      return;
    ulp = error;
    place = (std::ostringstream() << std::hexfloat << x << ", " << static_cast<double>(y)
                                  << ": got " << got << " for " << static_cast<double>(want))
                .str();
  }

  void check(const std::string &name) const {
    std::printf("%s %s: %.3f ulp\n", name.c_str(), kTypeName<T>, ulp);
    EXPECT_LE(ulp, documentedBound<T>(name)) << name << " " << kTypeName<T> << " at " << place;
  }

private:
  double ulp = 0;
  std::string place;
};

/// Floats that are unusually close to a multiple of pi/2, the closest of all among them.
template <typename T>
void addHardAngles(std::vector<T> &x) {
  x.push_back(sizeof(T) == 4 ? std::ldexp(16367173.0, 72) : std::ldexp(6381956970095103.0, 797));
  for (int64_t n = 1; n < INT64_MAX / 2; n += 1 + n / 100)
    x.push_back(n * std::numbers::pi_v<long double> / 2);
}

template <typename T, typename Reference>
void checkUnary(const std::string &name, Reference reference) {
  Expanded expanded(uniform("math." + name, kTypeName<T>));
  Worst<T> worst;
  for (int batch = -1; batch < batchCount(); ++batch) {
    std::vector<T> x = batch < 0 ? edges<T>() : samples<T>(batch, kBatch);
    if (batch < 0)
      addHardAngles(x);
    std::vector<T> y = expanded.apply<T>(x);
    for (size_t i = 0; i < x.size(); ++i)
      worst.add(y[i], reference(Wide<T>(x[i])), x[i]);
  }
  worst.check(name);
}

#define TW_UNARY(name, expression)                                                                 \
  TEST(Accuracy, name) {                                                                           \
    auto reference = [](auto x) { return expression; };                                            \
    checkUnary<float>(#name, reference);                                                           \
    checkUnary<double>(#name, reference);                                                          \
  }
#define TW_LIKE_C(name) TW_UNARY(name, std::name(x))

TW_LIKE_C(exp)
TW_LIKE_C(exp2)
TW_LIKE_C(expm1)
TW_LIKE_C(log)
TW_LIKE_C(log2)
TW_LIKE_C(log10)
TW_LIKE_C(log1p)
TW_LIKE_C(sin)
TW_LIKE_C(cos)
TW_LIKE_C(tan)
TW_LIKE_C(asin)
TW_LIKE_C(acos)
TW_LIKE_C(atan)
TW_LIKE_C(sinh)
TW_LIKE_C(cosh)
TW_LIKE_C(tanh)
TW_LIKE_C(asinh)
TW_LIKE_C(acosh)
TW_LIKE_C(atanh)
TW_LIKE_C(erf)
TW_LIKE_C(erfc)
TW_LIKE_C(cbrt)
TW_UNARY(rsqrt, 1 / std::sqrt(x))

template <typename T>
class Binary : public testing::Test {};
using Floats = testing::Types<float, double>;
TYPED_TEST_SUITE(Binary, Floats);

TYPED_TEST(Binary, atan2) {
  using T = TypeParam;
  Expanded expanded(uniform("math.atan2", kTypeName<T>, 2));
  Worst<T> worst;
  for (int batch = 0; batch < batchCount(); ++batch) {
    auto [y, x] = pairs<T>(batch, kBatch);
    std::vector<T> got = expanded.apply<T>(y, x);
    for (size_t i = 0; i < x.size(); ++i)
      worst.add(got[i], std::atan2(Wide<T>(y[i]), Wide<T>(x[i])), y[i], x[i]);
  }
  worst.check("atan2");
}

/// An exponent that takes x anywhere in T's range, where an error in log(x) counts most.
template <typename T>
double largeExponent(T x, size_t i) {
  return (i % 1999 / 999.0 - 1) * std::numeric_limits<T>::max_exponent / std::log2(std::abs(x));
}

TYPED_TEST(Binary, powf) {
  using T = TypeParam;
  Expanded expanded(uniform("math.powf", kTypeName<T>, 2));
  Worst<T> worst;
  for (int batch = 0; batch < batchCount(); ++batch) {
    auto [x, y] = pairs<T>(batch, kBatch);
    for (size_t i = 0; i < kBatch; i += 2)
      y[i] = i % 4 ? largeExponent(x[i], i) : std::round(y[i]);
    std::vector<T> got = expanded.apply<T>(x, y);
    for (size_t i = 0; i < x.size(); ++i)
      worst.add(got[i], std::pow(Wide<T>(x[i]), Wide<T>(y[i])), x[i], y[i]);
  }
  for (int n : {-1, 1, 2, 3}) {
    std::string scalar = "%n = arith.constant " + std::to_string(n) + ".0 : $B\n";
    std::vector<T> x = pairs<T>(n, kBatch).first;
    Operation power{
        scalar + "%y = math.powf %a, %n : $A", {kTypeName<T>, kTypeName<T>}, kTypeName<T>};
    std::vector<T> got = Expanded(power, kSoftwareHalves, 1).apply<T>(x, x);
    for (size_t i = 0; i < x.size(); ++i)
      worst.add(got[i], std::pow(Wide<T>(x[i]), n), x[i], n);
  }
  worst.check("powf");
}

TYPED_TEST(Binary, fpowi) {
  using T = TypeParam;
  Expanded expanded({"%y = math.fpowi %a, %b : $A, $B", {kTypeName<T>, "i64"}, kTypeName<T>});
  Worst<T> worst;
  for (int batch = 0; batch < batchCount(); ++batch) {
    auto [x, y] = pairs<T>(batch, kBatch);
    std::vector<int64_t> n(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      // Next to 1, an exponent that matters has more bits than T.
      if (i < kBatch && i % 8 == 0)
        x[i] = -1 - std::numeric_limits<T>::epsilon() * (i % 5);
      double wanted = i < kBatch && i % 2 == 0 ? largeExponent(x[i], i) : y[i];
      n[i] = std::abs(wanted) < 0x1p62 ? static_cast<int64_t>(wanted) + i % 2 + i % 3 : -INT64_MAX;
    }
    std::vector<T> got = expanded.apply<T>(x, n);
    for (size_t i = 0; i < x.size(); ++i)
      worst.add(got[i], std::pow(static_cast<long double>(x[i]), static_cast<long double>(n[i])),
                x[i], n[i]);
  }
  worst.check("fpowi");
}

} // namespace
} // namespace tw::codegen::test
