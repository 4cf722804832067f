#include "compiler/kernel/plan/Forcing.h"
#include "compiler/kernel/plan/Plan.h"
#include "support/Error.h"

#include <gtest/gtest.h>

namespace tw::kernel {
namespace {

enum class Order : uint8_t { Rows, Columns };
auto namesOf(Order) { return std::to_array<llvm::StringLiteral>({"rows", "columns"}); }

struct Step {
  int64_t distance = 0;
  bool operator==(const Step &) const = default;
  static void fields(auto &self, auto &&field) { field("distance", self.distance); }
};

struct TilePlan {
  int64_t rows = 1, parts = 1;
  bool prefetches = false;
  Order order = Order::Rows;
  std::optional<Step> first;
  std::vector<Step> steps;

  bool operator==(const TilePlan &) const = default;
  static constexpr llvm::StringLiteral kind = "tile";
  llvm::StringRef path() const { return "tiled"; }
  static void fields(auto &self, auto &&field) {
    field("rows", self.rows);
    field("parts", self.parts, 1);
    field("prefetch", self.prefetches);
    field("order", self.order);
    field("first", self.first);
    field("steps", self.steps);
  }
};

struct OtherPlan {
  static constexpr llvm::StringLiteral kind = "other";
  static void fields(auto &, auto &&) {}
};

TEST(Fields, APlanSurvivesTheIr) {
  mlir::MLIRContext context;
  TilePlan tile{-8, 2, true, Order::Columns, Step{0}, {}};
  for (int64_t distance = 0; distance < 12; ++distance)
    tile.steps.push_back({distance});
  Plan written(tile, "it fits", "mma");
  written.split = 4;

  Plan read(written.toAttribute(&context));
  EXPECT_EQ(read.getIf<TilePlan>(), tile);
  EXPECT_FALSE(read.getIf<OtherPlan>());
  EXPECT_EQ(read.path(), "tiled");
  EXPECT_EQ(read.reason, "it fits");
  EXPECT_EQ(read.instruction, "mma");
  EXPECT_EQ(read.split, 4);
}

TEST(Fields, UsualValuesAndInnerStructsAreNotShown) {
  TilePlan tile{.rows = 8, .first = Step{3}};
  EXPECT_EQ(Fields::of(tile).describe(), "prefetch=0 rows=8 order=rows");
  EXPECT_EQ(Fields::of(tile).as<TilePlan>(), tile);
}

TEST(Fields, AnUnknownWordIsTheUsersError) {
  EXPECT_THROW(Fields().set("order", llvm::Twine("spiral")).as<TilePlan>(), Error);
}

TEST(Forcing, NarrowsCandidatesOnlyWhereOneSuits) {
  std::vector<int> candidates{16, 32, 64};
  keepIfAny(candidates, [](int side) { return side == 48; });
  EXPECT_EQ(candidates, (std::vector{16, 32, 64}));
  keepIfAny(candidates, [](int side) { return side >= 32; });
  EXPECT_EQ(candidates, (std::vector{32, 64}));
}

} // namespace
} // namespace tw::kernel
