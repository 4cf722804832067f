// Convolutions, plain and transposed.
#include "compiler/input/torch/Contraction.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

struct Convolution {
  Value input, filter;
  SmallVector<int64_t> strides, dilations;
  Nums low, high;
  Num groups;

  int64_t dimensions() const { return int64_t(strides.size()); }
  /// How far the filter's last tap is from its first.
  Num reach(Call &c, int64_t i) const { return (c.size(filter, 2 + i) - 1) * dilations[i]; }
  Value inGroups(Call &c, Value x, int64_t axis) const {
    Shape shape = c.shapeOf(x);
    shape[axis] = shape[axis] / groups;
    shape.insert(shape.begin() + axis, groups);
    return c.reshape(x, shape);
  }
};

/// The loops are: batch, group, output channel, positions; then input channel, taps.
Value convolve(Call &c, const Convolution &conv) {
  int64_t count = conv.dimensions();
  Value padded = c.pad(conv.input, conv.low, conv.high, 0);
  Subscripts loops = c.loops(0, 4 + 2 * count);
  Access input{conv.inGroups(c, padded, 1), {loops[0], loops[1], loops[3 + count]}};
  Access filter{conv.inGroups(c, conv.filter, 0), {loops[1], loops[2], loops[3 + count]}};
  Shape shape{c.size(padded, 0), conv.groups, c.size(filter.tensor, 1)};
  for (int64_t i = 0; i < count; ++i) {
    Num room = c.size(padded, 2 + i) - conv.reach(c, i) - 1;
    c.require(room >= 0, "a filter no larger than the padded input");
    shape.push_back(room / conv.strides[i] + 1);
    input.at.push_back(loops[3 + i] * conv.strides[i] + loops[4 + count + i] * conv.dilations[i]);
    filter.at.push_back(loops[4 + count + i]);
  }
  Value accumulator = contract(c, int64_t(loops.size()), input, filter, shape);
  shape.erase(shape.begin() + 1);
  shape[1] = c.size(conv.filter, 0);
  return c.reshape(accumulator, shape);
}

/// The filter of a transposed convolution as that of a plain one: mirrored, and with its two
/// channel dimensions swapped.
Value mirrored(Call &c, const Convolution &conv) {
  Shape filter = c.shapeOf(conv.filter), shape = filter;
  shape[0] = filter[1] * conv.groups;
  shape[1] = filter[0] / conv.groups;
  return c.generate(shape, elementOf(conv.filter), [&](const Nums &at) {
    Nums from{at[0] / filter[1] * shape[1] + at[1], at[0] % filter[1]};
    for (size_t i = 2; i < at.size(); ++i)
      from.push_back(filter[i] - 1 - at[i]);
    return c.read(conv.filter, from);
  });
}

/// `x` with `gaps[i] - 1` zeros between its elements along dimension `first + i`.
Value spread(Call &c, Value x, int64_t first, ArrayRef<int64_t> gaps) {
  if (llvm::all_of(gaps, [](int64_t gap) { return gap == 1; }))
    return x;
  Shape shape = c.shapeOf(x);
  Nums steps(shape.size(), 1);
  for (auto [i, gap] : llvm::enumerate(gaps)) {
    steps[first + i] = gap;
    shape[first + i] = (shape[first + i] - 1) * gap + 1;
  }
  return c.insert(x, c.full(shape, elementOf(x), 0), Nums(shape.size(), 0), steps);
}

/// A transposed convolution as a plain one, of its input with zeros around and between the
/// elements.
Value convolveSpread(Call &c, Convolution conv, ArrayRef<int64_t> extra) {
  conv.input = spread(c, conv.input, 2, conv.strides);
  conv.filter = mirrored(c, conv);
  for (int64_t i = 0; i < conv.dimensions(); ++i) {
    conv.strides[i] = 1;
    conv.low[i] = conv.reach(c, i) - conv.low[i];
    conv.high[i] = conv.low[i] + extra[i];
  }
  return convolve(c, conv);
}

/// Each position of the input times each tap, as a matmul. The result's dimensions are: batch,
/// output channel, taps, positions.
Value columnsOf(Call &c, const Convolution &conv) {
  int64_t count = conv.dimensions();
  Subscripts loops = c.loops(0, 4 + 2 * count);
  Access input{conv.inGroups(c, conv.input, 1), {loops[0], loops[1], loops.back()}};
  Access filter{conv.inGroups(c, conv.filter, 0), {loops[1], loops.back(), loops[2]}};
  filter.at.append(c.loops(3, 3 + count));
  input.at.append(c.loops(3 + count, 3 + 2 * count));
  Shape shape{c.size(conv.input, 0), conv.groups, c.size(conv.filter, 1)};
  for (Value x : {conv.filter, conv.input})
    llvm::append_range(shape, ArrayRef<Num>(c.shapeOf(x)).drop_front(2));
  Value columns = contract(c, int64_t(loops.size()), input, filter, shape);
  shape[2] = shape[2] * conv.groups;
  shape.erase(shape.begin() + 1);
  return c.reshape(columns, shape);
}

/// A transposed convolution as a matmul and col2im. With a stride of s, the output at s * q + r is
/// the sum over j of tap s * j + r at position q - j.
Value convolveByColumns(Call &c, const Convolution &conv, ArrayRef<int64_t> extra) {
  int64_t count = conv.dimensions();
  Value columns = spread(c, columnsOf(c, conv), 2, conv.dilations);
  // The sums have the columns' dimensions, with r for the taps and q for the positions.
  Shape given = c.shapeOf(columns), phased = given, joined{given[0], given[1]}, overlaps;
  Axes order{0, 1};
  for (int64_t i = 0; i < count; ++i) {
    int64_t r = 2 + i, q = r + count;
    overlaps.push_back(ceilDiv(given[r], conv.strides[i]));
    phased[r] = conv.strides[i];
    phased[q] = given[q] + overlaps[i] - 1;
    joined.push_back(phased[q] * phased[r]);
    order.append({q, r});
  }
  int64_t rank = rankOf(columns);
  Type type = elementOf(columns);
  // The empty tensor only gives the loops over j their extents.
  Access extents{c.empty(overlaps, type), c.loops(rank, rank + count)};
  Access zeros{c.full(phased, type, 0), c.loops(0, rank)};
  Value sums = c.generic(rank + count, extents, zeros, [&](const Nums &x) {
    Nums at = c.position(rank + count);
    Num isInside = true;
    for (int64_t i = 0; i < count; ++i) {
      int64_t r = 2 + i, q = r + count;
      at[r] = at[r] + at[rank + i] * conv.strides[i];
      at[q] = at[q] - at[rank + i];
      isInside = isInside & (at[r] < given[r]) & (at[q] >= 0) & (at[q] < given[q]);
    }
    return x[1] + select(isInside, c.read(columns, ArrayRef(at).take_front(rank)), 0);
  });
  sums = c.reshape(c.permute(sums, order), joined);
  sums = c.pad(sums, Nums(count, 0), Nums(extra.begin(), extra.end()), 0);
  for (int64_t i = 0; i < count; ++i) {
    Num full = (given[2 + count + i] - 1) * conv.strides[i] + given[2 + i] + extra[i];
    sums = c.slice(sums, 2 + i, conv.low[i], full - 2 * conv.low[i]);
  }
  return sums;
}

/// Inserted zeros would turn an infinite weight into NaNs in outputs that do not use it, so they
/// serve only for a finite filter, and only where the columns would be much larger than the result.
Value convolveTransposed(Call &c, const Convolution &conv, ArrayRef<int64_t> extra) {
  bool hasFewColumns = llvm::all_of(llvm::seq(conv.dimensions()), [&](int64_t i) {
    return (conv.reach(c, i) < 2 * conv.strides[i]).is(1) || c.size(conv.input, 2 + i).is(1);
  });
  if (hasFewColumns)
    return convolveByColumns(c, conv, extra);
  if (!isa<FloatType>(c.element()))
    return convolveSpread(c, conv, extra);
  Value isFinite = c.reduce(c.flatten(conv.filter), 0, c.b.getI32Type(), 1, min,
                            [](const Nums &x) { return abs(x[0]) < HUGE_VAL; });
  return c.branch(
      c.read(isFinite, Num(0)), [&] { return convolveSpread(c, conv, extra); },
      [&] { return convolveByColumns(c, conv, extra); });
}

/// The operands are the input, the filter, the bias, the strides and the padding, and then these.
Value convolution(Call &c, unsigned dilationAt, unsigned groupsAt, bool transposed,
                  unsigned extraAt = 0) {
  Value x = c.tensor(0), filter = c.tensor(1), bias = c.tensorIfAny(2);
  int64_t count = rankOf(filter) - 2;
  bool batched = rankOf(x) == count + 2;
  if (count < 1 || (!batched && rankOf(x) != count + 1))
    reject("needs a filter of rank 3 or more, and an input of that rank or one less");
  Convolution conv{.input = batched ? x : c.unsqueeze(x, 0),
                   .filter = filter,
                   .strides = c.integers(3, count, 1),
                   .dilations = c.integers(dilationAt, count, 1),
                   .groups = c.scalar(groupsAt, 1)};
  if (c.isList(4) || !c.has(4)) {
    llvm::append_range(conv.low, c.integers(4, count, 0));
    conv.high = conv.low;
  } else {
    for (int64_t i = 0; i < count; ++i) {
      Num total = c.text(4) == "same" ? conv.reach(c, i) : 0;
      conv.low.push_back(total / 2);
      conv.high.push_back(total - total / 2);
    }
  }
  Value accumulator =
      transposed ? convolveTransposed(c, conv, c.integers(extraAt, count, 0)) : convolve(c, conv);
  Value result = withBias(c, accumulator, bias ? c.unsqueeze(bias, 1, count) : nullptr);
  return batched ? result : c.squeeze(result, 0);
}

// clang-format off
constexpr Rule rules[] = {
    {"convolution _convolution",
     [](Call &c) -> Results { return convolution(c, 5, 8, c.flag(6), 7); }},
    {"conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding",
     [](Call &c) -> Results { return convolution(c, 5, 6, false); }},
    {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
     [](Call &c) -> Results { return convolution(c, 7, 6, true, 5); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> convolutionRules() { return rules; }

} // namespace tw::input::torch
