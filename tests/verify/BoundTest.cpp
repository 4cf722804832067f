// What the comparison accepts and what it catches. The results are computed here, by hand, in the
// ways a kernel might; no compiled code takes part.
#include "runtime/measure/Random.h"
#include "verify/compare/Compare.h"

#include <gtest/gtest.h>

#include <random>

using namespace tw;
using runtime::Element;
using runtime::Tensor;

namespace {

Tensor random(Element element, std::vector<int64_t> dims, uint64_t stream = 0) {
  return runtime::randomTensor(format::tensorType(element, std::move(dims)), 1, stream);
}

Tensor tabulate(Element element, std::vector<int64_t> dims,
                const std::function<double(int64_t)> &valueAt) {
  Tensor tensor(format::tensorType(element, std::move(dims)));
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (format::isFloat(element))
      tensor.setFloat(i, valueAt(i));
    else
      tensor.setBits(i, static_cast<int64_t>(valueAt(i)));
  }
  return tensor;
}

/// The reference for `@f`, in whose source `$T` is the first argument's element type.
class Subject {
public:
  Subject(std::string source, const std::vector<Tensor> &arguments) {
    for (size_t at; (at = source.find("$T")) != std::string::npos;)
      source.replace(at, 2, format::elementName(arguments[0].element()));
    auto program = verify::load(*context, {"test", source});
    reference.emplace(verify::buildModel(*program, "f", arguments, {}, 1));
  }

  verify::Verdict judge(const Tensor &result, double budget = 1e9) {
    return verify::compare(*reference, {&result, 1}, budget, 0).front();
  }
  std::string mismatch(const Tensor &result) { return judge(result).mismatch; }
  bool accepts(const Tensor &result) { return mismatch(result).empty(); }

private:
  std::unique_ptr<mlir::MLIRContext> context = verify::createContext();
  std::optional<verify::Reference> reference;
};

const char *const sumSource = R"(
func.func @f(%a: tensor<?x$T>) -> tensor<$T> {
  %zero = arith.constant dense<0.0> : tensor<$T>
  %s = linalg.reduce { arith.addf } ins(%a : tensor<?x$T>) outs(%zero : tensor<$T>) dimensions = [0]
  return %s : tensor<$T>
})";

/// The sum of all but `skipped` terms from position 96 on, in `lanes` interleaved parts.
template <typename Real>
Tensor sumOf(const Tensor &terms, int64_t lanes, int64_t skipped = 0) {
  std::vector<Real> parts(lanes);
  for (int64_t i = 0; i < terms.count(); ++i)
    if (i < 96 || i >= 96 + skipped)
      parts[i % lanes] += static_cast<Real>(terms.number(i));
  return tabulate(terms.element(), {},
                  [&](int64_t) { return std::accumulate(parts.begin(), parts.end(), Real(0)); });
}

TEST(Bound, ALongSumMayBeReorderedButNotLoseATile) {
  Tensor mixed = random(Element::F32, {1 << 18});
  Tensor positive =
      tabulate(Element::F32, {1 << 15}, [&](int64_t i) { return std::abs(mixed.number(i)); });
  for (const Tensor &terms : {mixed, positive}) {
    Subject subject(sumSource, {terms});
    for (int64_t lanes : {1, 5, 8, 32, 1024})
      EXPECT_EQ(subject.mismatch(sumOf<float>(terms, lanes)), "");
    EXPECT_EQ(subject.mismatch(sumOf<double>(terms, 1)), "");
    EXPECT_FALSE(subject.accepts(sumOf<float>(terms, 8, 16)));
  }
}

TEST(Bound, SumsMayCancelAndRoundOneWay) {
  Tensor noise = random(Element::F32, {4096});
  auto alternating = [&](int64_t i) { return (i % 2 ? -1e4 : 1e4) + noise.number(i); };
  auto swamped = [](int64_t i) { return i == 0 ? 1e8 : i == 1 ? -1e8 : i == 2; };
  for (const Tensor &terms :
       {tabulate(Element::F32, {4096}, alternating), tabulate(Element::F32, {4}, swamped),
        tabulate(Element::F32, {100000}, [](int64_t) { return 0.1; })}) {
    Subject subject(sumSource, {terms});
    for (int64_t lanes : {1, 2, 8, 16, 64})
      EXPECT_EQ(subject.mismatch(sumOf<float>(terms, lanes)), "") << lanes;
  }
}

TEST(Bound, ASumMayOverflowAsSomeOrderOfItsTermsDoes) {
  auto accepted = [](std::vector<double> terms) {
    Subject subject(sumSource, {tabulate(Element::F32, {std::ssize(terms)},
                                         [&](int64_t i) { return terms[i]; })});
    std::string names;
    for (double result : {INFINITY, -INFINITY, NAN, 1e37F})
      if (subject.accepts(tabulate(Element::F32, {}, [&](int64_t) { return result; })))
        names += std::isfinite(result) ? "finite " : std::to_string(result) + " ";
    return names;
  };
  EXPECT_EQ(accepted({3e38, -3e38, 3e38, -3e38, 1e37}), "inf -inf nan finite ");
  EXPECT_EQ(accepted({3e38, 3e38, 3e38, -1}), "inf ");
  EXPECT_EQ(accepted({-3e38, -3e38, 5}), "-inf ");
  EXPECT_EQ(accepted({INFINITY, 1, 2}), "inf ");
  EXPECT_EQ(accepted({3e37, -2e37}), "finite ");
}

TEST(Bound, HalvesAreSummedInF32) {
  Subject subject(sumSource, {tabulate(Element::F16, {4096}, [](int64_t) { return 1; })});
  EXPECT_TRUE(subject.accepts(tabulate(Element::F16, {}, [](int64_t) { return 4096; })));
  EXPECT_EQ(
      subject.mismatch(tabulate(Element::F16, {}, [](int64_t) { return 2048; })).substr(0, 38),
      "it is 2048, but the reference has 4096");
}

TEST(Bound, DoublesAreNotSummedInF32) {
  Tensor terms = random(Element::F64, {10000});
  Subject subject(sumSource, {terms});
  EXPECT_EQ(subject.mismatch(sumOf<double>(terms, 4)), "");
  EXPECT_FALSE(subject.accepts(sumOf<float>(terms, 4)));
}

const char *const layersSource = R"(
!m = tensor<?x?xf32>
func.func private @layer(%x: !m, %w: !m) -> !m {
  %c0 = arith.constant 0.0 : f32
  %zero = linalg.fill ins(%c0 : f32) outs(%x : !m) -> !m
  %y = linalg.matmul ins(%x, %w : !m, !m) outs(%zero : !m) -> !m
  %z = math.tanh %y : !m
  return %z : !m
}
func.func @f(%x: !m, %w: !m) -> !m {
  %a = call @layer(%x, %w) : (!m, !m) -> !m
  %b = call @layer(%a, %w) : (!m, !m) -> !m
  %c = call @layer(%b, %w) : (!m, !m) -> !m
  return %c : !m
})";

/// Sums backwards with FMA, and has a tanh that is 3 ulp off. `mask` clears bits of the operands.
Tensor threeLayers(Tensor x, const Tensor &w, uint32_t mask = ~0U) {
  int64_t n = w.dims()[0];
  auto read = [&](const Tensor &t, int64_t i) {
    return std::bit_cast<float>(static_cast<uint32_t>(t.bits(i)) & mask);
  };
  for (int layer = 0; layer < 3; ++layer)
    x = tabulate(Element::F32, x.dims(), [&](int64_t i) {
      float sum = 0;
      for (int64_t k = n - 1; k >= 0; --k)
        sum = std::fma(read(x, i / n * n + k), read(w, k * n + i % n), sum);
      return std::bit_cast<float>(std::bit_cast<int>(std::tanh(sum)) + (i % 2 ? 3 : -3));
    });
  return x;
}

TEST(Bound, FollowsErrorsThroughAChain) {
  Tensor x = random(Element::F32, {37, 67}), w = random(Element::F32, {67, 67}, 1);
  Subject subject(layersSource, {x, w});
  Tensor result = threeLayers(x, w);
  EXPECT_EQ(subject.mismatch(result), "");
  EXPECT_FALSE(subject.accepts(threeLayers(x, w, ~0x1FFFU))) << "tf32 is not f32";

  result.setFloat(5 * 67 + 66, result.number(5 * 67 + 66) + 1e-3);
  std::string mismatch = subject.mismatch(result);
  EXPECT_TRUE(mismatch.starts_with("element [5, 66] is")) << mismatch;
  EXPECT_TRUE(mismatch.ends_with("1 of 2479 compared elements differ")) << mismatch;
}

TEST(Bound, ASampleHasTheEdges) {
  Tensor x = random(Element::F32, {301, 67}), w = random(Element::F32, {67, 67}, 1);
  Subject subject(layersSource, {x, w});
  Tensor right = threeLayers(x, w);
  verify::Verdict verdict = subject.judge(right, 1e6);
  EXPECT_EQ(verdict.mismatch, "");
  EXPECT_GT(verdict.compared, 100);
  EXPECT_LT(verdict.compared * 3 * 67, 1.25e6) << "each element takes three sums of 67 terms";
  for (int64_t corner : {0, 66, 300 * 67, 301 * 67 - 1}) {
    Tensor wrong = right;
    wrong.setFloat(corner, 2);
    EXPECT_NE(subject.judge(wrong, 1e6).mismatch, "") << corner;
  }
}

/// `body` computes %y, a `result`, from %a and %b.
std::string elementwise(const std::string &result, const std::string &body) {
  return llvm::formatv(R"(
func.func @f(%p: tensor<?x$T>, %q: tensor<?x$T>) -> tensor<?x{0}> {{
  %c0 = arith.constant 0 : index
  %n = tensor.dim %p, %c0 : tensor<?x$T>
  %e = tensor.empty(%n) : tensor<?x{0}>
  %r = linalg.map ins(%p, %q : tensor<?x$T>, tensor<?x$T>) outs(%e : tensor<?x{0}>)
      (%a: $T, %b: $T, %out: {0}) {{
    {1}
    linalg.yield %y : {0}
  }
  return %r : tensor<?x{0}>
})",
                       result, body);
}

TEST(Bound, AnFmaMayExposeWhatCancels) {
  Tensor a = random(Element::F32, {5000}), b = random(Element::F32, {5000}, 1);
  Subject subject(elementwise("f32", "%m = arith.mulf %a, %b : f32 %o = arith.mulf %b, %a : f32 "
                                     "%y = arith.subf %m, %o : f32"),
                  {a, b});
  auto residue = [&](int64_t i) {
    double product = a.number(i) * b.number(i);
    return product - static_cast<float>(product);
  };
  EXPECT_EQ(subject.mismatch(tabulate(Element::F32, {5000}, residue)), "");
  EXPECT_FALSE(
      subject.accepts(tabulate(Element::F32, {5000}, [](int64_t i) { return (i == 9) * 1e-5; })));
}

TEST(Bound, AnIntegerMayFlipOnlyWhereARoundingDecidesIt) {
  Tensor a = random(Element::F16, {20000}), b = random(Element::F16, {20000}, 1);
  Subject subject(elementwise("i32",
                              "%k = arith.constant 100.0 : f16 %m = arith.mulf %a, %b : f16 "
                              "%s = arith.mulf %m, %k : f16 %y = arith.fptosi %s : f16 to i32"),
                  {a, b});
  Tensor partlyWide = tabulate(Element::I32, {20000}, [&](int64_t i) {
    return 100 * verify::roundToNearest(a.number(i) * b.number(i), llvm::APFloat::S_IEEEhalf);
  });
  EXPECT_EQ(subject.mismatch(partlyWide), "");
  partlyWide.setBits(7, partlyWide.integer(7) + 2);
  EXPECT_FALSE(subject.accepts(partlyWide));
}

TEST(Bound, ExactOpsAllowNothing) {
  Tensor a = random(Element::F32, {100}), b = random(Element::F32, {100}, 1);
  Subject subject(elementwise("f32", "%y = arith.maximumf %a, %b : f32"), {a, b});
  Tensor result =
      tabulate(Element::F32, {100}, [&](int64_t i) { return std::max(a.number(i), b.number(i)); });
  EXPECT_TRUE(subject.accepts(result));
  for (uint64_t wrong : {result.bits(99) + 1, uint64_t{0x7FC00000}, uint64_t{0x7F800000}}) {
    result.setBits(99, wrong);
    EXPECT_FALSE(subject.accepts(result));
  }
  EXPECT_EQ(subject.mismatch(random(Element::F32, {99})),
            "it is 99xf32, but the reference has 100xf32");
}

TEST(Bound, UndefinedIntegersAreSkippedAndTheRestAreExact) {
  for (Element element : {Element::I4, Element::I8, Element::I64}) {
    int width = format::bitWidth(element);
    Tensor a = tabulate(element, {4}, [](int64_t) { return 6; });
    Tensor b = tabulate(element, {4}, [](int64_t i) { return static_cast<double>(i - 1); });
    a.setBits(0, uint64_t{1} << (width - 1));
    Subject division(elementwise("$T", "%y = arith.divsi %a, %b : $T"), {a, b});
    Tensor quotients = tabulate(element, {4}, [](int64_t i) { return i == 2 ? 6 : 3; });
    EXPECT_EQ(division.mismatch(quotients), "");
    quotients.setBits(3, 4);
    EXPECT_TRUE(division.mismatch(quotients).starts_with("element [3] is 4"));

    Subject shift(elementwise("$T", "%y = arith.shrui %a, %b : $T"), {a, b});
    verify::Verdict verdict =
        shift.judge(tabulate(element, {4}, [](int64_t i) { return i ? 6 >> (i - 1) : 5; }));
    EXPECT_EQ(verdict.mismatch, "");
    EXPECT_EQ(verdict.undefined, 1);
  }
}

TEST(Arithmetic, RoundsHalvesAsApFloatDoes) {
  std::mt19937_64 generator(1); // NOLINT(bugprone-random-generator-seed)
  for (verify::FloatKind kind : {llvm::APFloat::S_IEEEhalf, llvm::APFloat::S_BFloat})
    for (int i = 0; i < 20000; ++i) {
      // Short significands make many ties.
      double value = std::ldexp(static_cast<double>(generator() % 16384) - 8192,
                                static_cast<int>(generator() % 290) - 160);
      ASSERT_EQ(verify::roundToNearest(value, kind),
                verify::fromBits(verify::toBits(value, kind), kind));
    }
}

} // namespace
