// The groups' lengths are data, and the host never sees them. Each group is padded to whole blocks
// of rows, which leaves an ordinary batch matmul that gathers its rows, and one matrix for each
// block. With blocks of 2, and groups that end at rows 3, 3 and 4:
//
//   rows    a b c d          blocks   a b | c - | d -
//   groups  0 0 0 2          groups   0   | 0   | 2
//
// There are as many blocks as the rows could need. What the padding gives is dropped.
#include "compiler/input/torch/GroupedMatmul.h"

#include "compiler/input/build/Indexing.h"
#include "compiler/input/torch/Contraction.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

/// Large blocks read each matrix less often, and small ones waste fewer rows. Below the last entry
/// each row is a block, as suits decoding.
struct Blocking {
  int64_t blockRows, leastRowsPerGroup;
};
constexpr Blocking blockings[] = {{64, 128}, {16, 8}};

class GroupedMatmul {
public:
  explicit GroupedMatmul(Call &c)
      : c(c), i64(c.b.getI64Type()), rows(c.tensor(0)), matrices(c.tensor(1)),
        ends(c.castElements(c.tensor(2), i64)), rowCount(c.size(rows, 0)),
        groupCount(c.size(matrices, 0)), columns(c.size(matrices, 2)) {}

  Value lower() {
    c.require(equal(c.size(ends, 0), groupCount) & (groupCount > 0), "an offset for each matrix");
    return inLargestOf(blockings);
  }

private:
  Value inLargestOf(ArrayRef<Blocking> choices) {
    if (choices.empty())
      return rowByRow();
    Num suits = rowCount >= groupCount * choices[0].leastRowsPerGroup;
    auto own = [&] { return inBlocks(choices[0].blockRows); };
    auto smaller = [&] { return inLargestOf(choices.drop_front()); };
    if (suits.isLiteral())
      return suits.is(0) ? smaller() : own();
    return c.branch(suits, own, smaller);
  }

  /// For each of `count` positions, `step` apart: the sum of `terms` over the groups whose `limits`
  /// it has reached.
  Value sumOfPassed(const Num &count, int64_t step, Value limits, Value terms) {
    Value positions =
        c.generate({count, groupCount}, i64, [&](const Nums &at) { return at[0] * step; });
    return c.flatten(c.reduce({positions, limits, terms}, 1, i64, 0, operator+,
                              [](const Nums &v) { return select(v[1] <= v[0], v[2], 0); }));
  }

  /// Each of the `blocks` times the matrix of the group in which it starts.
  Value multiply(Value blocks, int64_t blockRows, Value limits) {
    Num count = c.size(blocks, 0);
    Value groups = sumOfPassed(count, blockRows, limits, c.full({groupCount}, i64, 1));
    Subscripts d = c.loops(0, 4);
    Value sums =
        contract(c, 4, {blocks, {d[0], d[1], d[3]}},
                 {take(c, matrices, 0, groups), {d[0], d[3], d[2]}}, {count, blockRows, columns});
    return c.reshape(withBias(c, sums, nullptr), {count * blockRows, columns});
  }

  Value withoutUngrouped(Value products) {
    return c.map(products, c.element(), [&](const Nums &v) {
      return select(c.position(1)[0] < c.read(ends, groupCount - 1), v[0], 0);
    });
  }

  Value rowByRow() { return withoutUngrouped(multiply(c.unsqueeze(rows, 1), 1, ends)); }

  Value inBlocks(int64_t blockRows) {
    Value paddings = c.generate({groupCount}, i64, [&](const Nums &at) {
      Num start = select(at[0] > 0, c.read(ends, at[0] - 1), 0);
      return (start - c.read(ends, at[0])) & (blockRows - 1);
    });
    Value earlier = c.generate({groupCount, groupCount}, i64, [&](const Nums &at) {
      return select(at[1] <= at[0], c.read(paddings, at[1]), 0);
    });
    Value added = c.reduce(earlier, 1, i64, 0, operator+, [](const Nums &v) { return v[0]; });
    Value paddedEnds =
        c.map({ends, c.flatten(added)}, i64, [](const Nums &v) { return v[0] + v[1]; });

    Num count = (rowCount + groupCount * (blockRows - 1)) / blockRows;
    Value shifts = c.unsqueeze(sumOfPassed(count, blockRows, paddedEnds, paddings), 1);
    Value sources = c.map(shifts, {count, blockRows}, i64, [&](const Nums &v) {
      Nums at = c.position(2);
      return at[0] * blockRows + at[1] - v[0];
    });
    Value products = multiply(take(c, rows, 0, sources), blockRows, paddedEnds);
    Value places = c.map(sumOfPassed(rowCount, 1, ends, paddings), i64,
                         [&](const Nums &v) { return c.position(1)[0] + v[0]; });
    return withoutUngrouped(take(c, products, 0, places));
  }

  Call &c;
  Type i64;
  Value rows, matrices, ends;
  Num rowCount, groupCount, columns;
};

} // namespace

Results groupedMatmul(Call &c) {
  if (!c.has(2) || c.has(3) || rankOf(c.tensor(0)) != 2 || rankOf(c.tensor(1)) != 3 ||
      rankOf(c.tensor(2)) != 1)
    reject("is supported only for rows, a batch of matrices and offsets, without a bias");
  return GroupedMatmul(c).lower();
}

} // namespace tw::input::torch
