#include "compiler/kernel/index/IndexText.h"
#include "support/Error.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

namespace tw::kernel {
namespace {

/// The two symbols, and then the three loops.
using Point = std::array<int64_t, 5>;

int64_t floorOf(int64_t a, int64_t b) { return a / b - (a % b < 0); }

/// Evaluates the normal form directly, with none of the algebra's rules.
int64_t valueAt(const Index &index, const Point &point) {
  int64_t sum = index.offset();
  for (const Term &term : index.terms()) {
    int64_t part = term.coefficient;
    for (const Atom &atom : term.factors)
      part *= atom.kind == Atom::Quotient
                  ? floorOf(valueAt(atom.numerator, point), valueAt(atom.bound, point))
                  : point[atom.kind == Atom::Loop ? 2 + atom.loop().position() : atom.id];
    sum += part;
  }
  return sum;
}

/// A random index, beside the same arithmetic on plain numbers.
struct Sample {
  Index index;
  std::function<int64_t(const Point &)> expected;
};

class RandomIndices {
public:
  explicit RandomIndices(unsigned seed) : random(seed) {
    for (unsigned id = 0; id < 3; ++id)
      loops.push_back({id, size()});
  }

  Sample sample(int depth) {
    if (depth == 0) {
      unsigned id = below(4);
      Index leaf = id < 3 ? loops[id].index() : Index(below(20) - 5);
      return {leaf, [=](const Point &at) { return valueAt(leaf, at); }};
    }
    Sample a = sample(depth - 1), b = sample(int(below(depth)));
    Index by = below(2) ? loops[below(3)].extent : size();
    auto x = a.expected, y = b.expected;
    switch (below(5)) {
    case 0:
      return {a.index - b.index, [=](const Point &at) { return x(at) - y(at); }};
    case 1:
      return {a.index.floorDiv(by),
              [=](const Point &at) { return floorOf(x(at), valueAt(by, at)); }};
    case 2:
      return {a.index.mod(by), [=](const Point &at) {
                return x(at) - floorOf(x(at), valueAt(by, at)) * valueAt(by, at);
              }};
    default:
      return {a.index * by + b.index,
              [=](const Point &at) { return x(at) * valueAt(by, at) + y(at); }};
    }
  }

  Point point() {
    Point at{1 + below(6), 1 + below(9)};
    for (const Loop &loop : loops) {
      int64_t extent = valueAt(loop.extent, at);
      at[2 + loop.id.position()] = below(3) == 0 ? extent - 1 : below(extent);
    }
    return at;
  }

  Index size() {
    Index s0 = Index::symbol(0), s1 = Index::symbol(1);
    const Index sizes[] = {1, 2, 3, 4, 8, 12, 32, s0, s1, s0 * 4, s0 * s1, s1 + 2, s0.ceilDiv(4)};
    return sizes[below(std::size(sizes))];
  }

  Loops loops;

private:
  int64_t below(int64_t bound) { return int64_t(random() % bound); }
  std::mt19937 random;
};

TEST(Index, RandomExpressionsKeepTheirValuesAndBounds) {
  for (unsigned seed = 0; seed < 10000; ++seed) {
    RandomIndices random(seed);
    auto [index, expected] = random.sample(1 + int(seed % 5));
    Index bound = random.size();
    auto [big, smaller] = index.coarsen(bound);
    Interval range = index.interval();
    auto [negative, positive] = index.reach();
    bool nonNegative = index.isNonNegative(), below = index.isBelow(bound);
    for (int i = 0; i < 12; ++i) {
      Point at = random.point();
      int64_t value = expected(at), limit = valueAt(bound, at);
      ASSERT_EQ(valueAt(index, at), value) << seed;
      ASSERT_TRUE(range.low <= value && value <= range.high) << seed;
      ASSERT_TRUE(-valueAt(negative, at) <= value && value <= valueAt(positive, at)) << seed;
      ASSERT_TRUE((!nonNegative || value >= 0) && (!below || value < limit)) << seed;
      ASSERT_EQ(floorOf(valueAt(big, at), valueAt(smaller, at)), floorOf(value, limit)) << seed;
    }
  }
}

TEST(Index, TextGivesTheSameValues) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    RandomIndices random(seed);
    Index index = random.sample(4).index;
    IndexPrinter printer;
    printer.numberOf(0);
    printer.numberOf(1);
    IndexParser parser({Index::symbol(0), Index::symbol(1)});
    ASSERT_EQ(parser.parseLoops(printer.print(random.loops)), random.loops);
    Point at = random.point();
    ASSERT_EQ(valueAt(parser.parseIndices(printer.print(index))[0], at), valueAt(index, at))
        << seed;
  }
  EXPECT_THROW(IndexParser({}).parseIndices("d0 + 1"), tw::Error);
}

TEST(Index, AReshapeAndItsInverseCancel) {
  for (const Shape &shape : {Shape{6, 5, 8}, Shape{Index::symbol(0), 3, Index::symbol(1)}}) {
    Shape indices = indicesOf({{0, shape[0]}, {1, shape[1]}, {2, shape[2]}});
    EXPECT_EQ(delinearize(linearize(indices, shape), shape), indices);
    Index flat = Index::loop(0, product(shape));
    EXPECT_EQ(linearize(delinearize(flat, shape), shape), flat);
  }
}

TEST(Index, TellsTilesFromWindows) {
  Index row = Index::loop(0, 10), tap = Index::loop(1, 3);
  EXPECT_TRUE(digitsOf(row * 3 + tap));
  EXPECT_FALSE(digitsOf(row * 4 + tap));
  EXPECT_TRUE(isInjective(row * 4 + tap));
  EXPECT_FALSE(isInjective(row * 2 + tap));
  EXPECT_FALSE(isInjective(row.floorDiv(2)));
}

} // namespace
} // namespace tw::kernel
