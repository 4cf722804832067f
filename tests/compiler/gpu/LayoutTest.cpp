// The laws of the layout algebra, on the header's examples and on random layouts.
#include "compiler/gpu/layout/Layout.h"
#include "support/Error.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

using namespace tw::gpu;
using enum Dim;
using tw::kernel::Index;

namespace {

const Layout example =
    Layout::run(Item, Column, 2) * Layout::run(Lane, Row, 4) * Layout::run(Lane, Column, 2);

std::vector<Point> inputsOf(const Layout &layout) {
  std::vector<Point> points(1);
  for (Dim dim : allDims)
    for (size_t i = 0, before = points.size(); i < before; ++i)
      for (int64_t value = 1; value < layout.inputSize(dim); ++value) {
        points.push_back(points[i]);
        points.back()[dim] = value;
      }
  return points;
}

/// From 4 x 8 values of `from` to 8 x 4 values of `to`. About three in ten are bijections.
Layout randomLayout(std::mt19937 &random, std::pair<Dim, Dim> from, std::pair<Dim, Dim> to) {
  auto images = [&](size_t bits) {
    std::vector<Point> points(bits);
    for (Point &point : points) {
      point[to.first] = int64_t(random() % 8);
      point[to.second] = int64_t(random() % 4);
    }
    return points;
  };
  Layout sizes = Layout::run(from.first, to.second, 4) * Layout::run(from.second, to.first, 8);
  return sizes ^ Layout::ofBits(from.first, images(2)) ^ Layout::ofBits(from.second, images(3));
}

class RandomLayouts : public testing::TestWithParam<int> {
protected:
  std::mt19937 random{unsigned(GetParam())};
  Layout first = randomLayout(random, {Item, Lane}, {Row, Column});
  Layout second = randomLayout(random, {Column, Row}, {Lane, Item});
  Layout third = randomLayout(random, {Item, Lane}, {Row, Column});
};
INSTANTIATE_TEST_SUITE_P(Seeds, RandomLayouts, testing::Range(0, 24));

} // namespace

TEST(Layout, GivesTheTableInItsHeader) {
  constexpr int64_t lanes[4][4] = {{0, 0, 4, 4}, {1, 1, 5, 5}, {2, 2, 6, 6}, {3, 3, 7, 7}};
  for (int64_t row = 0; row < 4; ++row)
    for (int64_t column = 0; column < 4; ++column) {
      Point holder{.item = column % 2, .lane = lanes[row][column]};
      EXPECT_EQ(example.at(holder), (Point{.row = row, .column = column}));
      EXPECT_EQ(example.inverse().at({.row = row, .column = column}), holder);
    }
}

TEST(Layout, ASwizzleIsAnXor) {
  Layout swizzle = Layout::run(Column, Column, 4) ^ Layout::run(Row, Column, 4);
  for (const Point &point : inputsOf(swizzle))
    EXPECT_EQ(swizzle.at(point).column, point.row ^ point.column);
}

TEST(Layout, IgnoresHigherBits) {
  EXPECT_EQ(example.at({.item = 3, .lane = 13}), example.at({.item = 1, .lane = 5}));
}

TEST(Layout, RunsJoin) {
  EXPECT_EQ(Layout::run(Lane, Row, 2) * Layout::run(Lane, Row, 8), Layout::run(Lane, Row, 16));
  EXPECT_EQ(example.runLength(Lane, Row), 4);
  EXPECT_EQ(example.runLength(Item, Column), 2);
  EXPECT_EQ(example.runLength(Lane, Column), 1);
}

TEST(Layout, ALanesOwnTileHasNoGaps) {
  Layout repeated = example * Layout::run(Item, Row, 2) * Layout::run(Item, Column, 2);
  EXPECT_EQ(repeated.only(Item), Layout::run(Item, Column, 2) * Layout::run(Item, Row, 2) *
                                     Layout::run(Item, Column, 2));
}

TEST(Layout, RefusesWhatItCannotExpress) {
  EXPECT_THROW(Layout::run(Lane, Row, 24), tw::InternalError);
  EXPECT_THROW((example * Layout::broadcast(Lane, 2)).inverse(), tw::InternalError);
}

TEST(Layout, FieldsBecomeDivisionsAndRemainders) {
  Index lane = Index::loop(0, 8), item = Index::loop(1, 2);
  Position position = example.indexAt({.item = item, .lane = lane});
  EXPECT_EQ(position.row, lane.mod(4));
  EXPECT_EQ(position.column, lane.floorDiv(4) * 2 + item);
}

TEST_P(RandomLayouts, AreLinear) {
  for (const Point &x : inputsOf(first))
    for (const Point &y : inputsOf(first)) {
      Point both = first.at({.item = x.item ^ y.item, .lane = x.lane ^ y.lane});
      ASSERT_EQ(both.row, first.at(x).row ^ first.at(y).row);
      ASSERT_EQ(both.column, first.at(x).column ^ first.at(y).column);
    }
}

TEST_P(RandomLayouts, Compose) {
  for (const Point &point : inputsOf(first))
    EXPECT_EQ(first.then(second).at(point), second.at(first.at(point)));
  EXPECT_EQ(first.then(second).then(third), first.then(second.then(third)));
}

TEST_P(RandomLayouts, Multiply) {
  EXPECT_EQ((first * second) * third, first * (second * third));
  EXPECT_EQ(first * Layout(), first);
  EXPECT_EQ(Layout() * first, first);
  Layout repeated = first * third;
  for (const Point &point : inputsOf(repeated)) {
    Point inner = first.at(point);
    Point outer = third.at({.item = point.item / 4, .lane = point.lane / 8});
    ASSERT_EQ(repeated.at(point),
              (Point{.row = outer.row * 8 + inner.row, .column = outer.column * 4 + inner.column}));
  }
}

TEST_P(RandomLayouts, HaveAnInverseIfTheyReachEachOutputOnce) {
  std::set<std::pair<int64_t, int64_t>> reached;
  for (const Point &point : inputsOf(first))
    reached.insert({first.at(point).row, first.at(point).column});
  ASSERT_EQ(first.isBijective(), reached.size() == 32);
  if (!first.isBijective())
    return;
  EXPECT_EQ(first.then(first.inverse()), Layout::run(Item, Item, 4) * Layout::run(Lane, Lane, 8));
  EXPECT_EQ(first.inverse().inverse(), first);
}

TEST_P(RandomLayouts, MeanTheSameAsIndices) {
  Position general = first.indexAt({.item = Index::loop(0, 4), .lane = Index::loop(1, 8)});
  auto xorOfNumbers = [](const Index &x, const Index &y, int64_t) -> Index {
    return x.offset() ^ y.offset();
  };
  for (const Point &point : inputsOf(first)) {
    Position own = first.indexAt({.item = point.item, .lane = point.lane}, xorOfNumbers);
    for (Dim dim : {Row, Column}) {
      Index wanted = first.at(point)[dim];
      EXPECT_EQ(general[dim].substitute(0, point.item).substitute(1, point.lane), wanted);
      EXPECT_EQ(own[dim], wanted);
    }
  }
}
