// Matrix products, convolutions and attention. A sum of narrow floats stays in f32 until its bias
// has been added.
#include "compiler/input/torch/Rules.h"
#include "compiler/ir/Tw.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

Value contract(Call &c, int64_t loopCount, const Access &lhs, const Access &rhs,
               const Shape &shape) {
  Type type = computeType(c.element());
  Access sums{c.full(shape, type, 0), c.loops(0, int64_t(shape.size()))};
  return c.generic(loopCount, {lhs, rhs}, sums,
                   [&](const Nums &v) { return v[2] + v[0].to(type) * v[1].to(type); });
}

/// NumPy's matmul: a vector is a row on the left and a column on the right, and batches broadcast.
Value matmul(Call &c, Value lhs, Value rhs) {
  Shape left = c.shapeOf(lhs), right = c.shapeOf(rhs);
  if (left.empty() || right.empty())
    reject("needs tensors of rank 1 or more");
  auto batchOf = [](ArrayRef<Num> s) { return Shape(s.drop_back(std::min<size_t>(s.size(), 2))); };
  Shape shape = c.broadcastShape({batchOf(left), batchOf(right)});
  Subscripts batch = c.loops(0, int64_t(shape.size())), rows = batch, columns = batch;
  auto nextLoop = [&] { return c.b.getAffineDimExpr(shape.size()); };
  if (left.size() > 1) {
    rows.push_back(nextLoop());
    shape.push_back(left[left.size() - 2]);
  }
  std::optional<AffineExpr> column;
  if (right.size() > 1) {
    column = nextLoop();
    shape.push_back(right.back());
  }
  rows.push_back(nextLoop());
  columns.push_back(nextLoop());
  if (column)
    columns.push_back(*column);
  // Only batch dimensions broadcast.
  auto access = [&](Value x, const Subscripts &at) {
    Access read = c.broadcast(x, at);
    size_t own = std::min<size_t>(read.at.size(), 2);
    std::copy(at.end() - own, at.end(), read.at.end() - own);
    return read;
  };
  return contract(c, int64_t(shape.size()) + 1, access(lhs, rows), access(rhs, columns), shape);
}

Value withBias(Call &c, Value sums, Value bias, const Num &beta = 1, const Num &alpha = 1) {
  Type type = elementOf(sums);
  // With a beta of 0 the bias is ignored, even if it holds a NaN.
  Values inputs{sums};
  if (bias && !beta.is(0))
    inputs.push_back(bias);
  return c.map(inputs, c.shapeOf(sums), c.element(), [&](const Nums &v) {
    Num scaled = v[0] * alpha.to(type);
    return v.size() > 1 ? scaled + v[1].to(type) * beta.to(type) : scaled;
  });
}

Results linear(Call &c) {
  Value weight = c.tensor(1);
  Value sums = matmul(c, c.tensor(0), rankOf(weight) == 2 ? c.permute(weight, {1, 0}) : weight);
  return withBias(c, sums, c.tensorIfAny(2));
}

/// A tensor with a character for each dimension. Those of an ellipsis count back from 1.
struct Labelled {
  Value tensor;
  std::string labels;
};

std::string labelsOf(StringRef term, int64_t elided) {
  auto [before, after] = term.split("...");
  if (elided < 0 || !llvm::all_of(before.str() + after.str(), llvm::isAlpha))
    reject("cannot apply the term '" + term + "'");
  std::string labels = before.str();
  for (int64_t i = term.contains("...") ? elided : 0; i > 0; --i)
    labels += char(i);
  return labels + after.str();
}

/// The product of one or two factors, summed over the labels that are not `kept`.
Labelled sumOfProducts(Call &c, ArrayRef<Labelled> factors, const std::string &kept) {
  std::string loops = kept;
  std::map<char, Num> sizes;
  for (const Labelled &factor : factors)
    for (auto [label, size] : llvm::zip_equal(factor.labels, c.shapeOf(factor.tensor))) {
      if (auto [known, isNew] = sizes.try_emplace(label, size); known->second.is(1))
        known->second = size;
      if (!StringRef(loops).contains(label))
        loops += label;
    }
  SmallVector<Access> reads;
  for (const Labelled &factor : factors) {
    Access &read = reads.emplace_back(factor.tensor);
    for (auto [label, size] : llvm::zip_equal(factor.labels, typeOf(factor.tensor).getShape()))
      read.at.push_back(size == 1 && !sizes.at(label).is(1)
                            ? c.b.getAffineConstantExpr(0)
                            : c.b.getAffineDimExpr(loops.find(label)));
  }
  Shape shape;
  for (auto [i, label] : llvm::enumerate(kept)) {
    if (!sizes.contains(label) || kept.find(label) != i)
      reject("needs each label of its result once, and in an operand");
    shape.push_back(sizes.at(label));
  }
  Type type = computeType(c.element());
  Access sums{c.full(shape, type, 0), c.loops(0, int64_t(kept.size()))};
  Value total = c.generic(int64_t(loops.size()), reads, sums, [&](const Nums &v) {
    return v.back() + (v.size() > 2 ? v[0].to(type) * v[1].to(type) : v[0].to(type));
  });
  return {c.convert(total, c.element()), kept};
}

/// Multiplies from left to right, and sums over a label as soon as nothing later has it.
Results einsum(Call &c) {
  std::string equation = c.text(0).str(), all;
  std::erase(equation, ' ');
  auto [left, right] = StringRef(equation).split("->");
  SmallVector<StringRef> terms(llvm::split(left, ','));
  Values tensors = c.tensors(1);
  if (terms.size() != tensors.size())
    reject("needs a term for each tensor");
  SmallVector<Labelled> factors;
  int64_t mostElided = 0;
  for (auto [term, tensor] : llvm::zip_equal(terms, tensors)) {
    int64_t elided = term.contains("...") ? rankOf(tensor) - int64_t(term.size()) + 3 : 0;
    mostElided = std::max(mostElided, elided);
    all += factors.emplace_back(tensor, labelsOf(term, elided)).labels;
    if (int64_t(factors.back().labels.size()) != rankOf(tensor))
      reject("cannot apply the term '" + term + "'");
  }
  std::string result = labelsOf(StringRef(equation).contains("->") ? right : "...", mostElided);
  for (char label = 'A'; label <= 'z' && !StringRef(equation).contains("->"); ++label)
    if (llvm::count(all, label) == 1)
      result += label;
  while (factors.size() > 2) {
    std::string later = result, kept;
    for (const Labelled &factor : ArrayRef(factors).drop_front(2))
      later += factor.labels;
    for (char label : factors[0].labels + factors[1].labels)
      if (StringRef(later).contains(label) && !StringRef(kept).contains(label))
        kept += label;
    factors[1] = sumOfProducts(c, ArrayRef(factors).take_front(2), kept);
    factors.erase(factors.begin());
  }
  return sumOfProducts(c, factors, result).tensor;
}

struct Convolution {
  Value input, filter;
  SmallVector<int64_t> strides, dilations;
  Nums low, high;
  Num groups;

  int64_t dimensions() const { return int64_t(strides.size()); }
  /// How far the filter's last tap is from its first.
  Num reach(Call &c, int64_t i) const { return (c.size(filter, 2 + i) - 1) * dilations[i]; }
};

/// A transposed convolution is a plain one, of its input with zeros between the elements, and with
/// the filter mirrored and its two channel dimensions swapped.
void transpose(Call &c, Convolution &v, ArrayRef<int64_t> extra) {
  Shape spread = c.shapeOf(v.input), filter = c.shapeOf(v.filter);
  Nums steps{1, 1};
  for (int64_t i = 0; i < v.dimensions(); ++i) {
    steps.push_back(std::exchange(v.strides[i], 1));
    spread[2 + i] = (spread[2 + i] - 1) * steps.back() + 1;
    v.low[i] = v.reach(c, i) - v.low[i];
    v.high[i] = v.low[i] + extra[i];
  }
  if (!llvm::all_of(steps, [](const Num &step) { return step.is(1); }))
    v.input =
        c.insert(v.input, c.full(spread, elementOf(v.input), 0), Nums(steps.size(), 0), steps);
  Shape shape = filter;
  shape[0] = filter[1] * v.groups;
  shape[1] = filter[0] / v.groups;
  v.filter = c.generate(shape, elementOf(v.filter), [&](const Nums &at) {
    Nums from{at[0] / filter[1] * shape[1] + at[1], at[0] % filter[1]};
    for (size_t i = 2; i < at.size(); ++i)
      from.push_back(filter[i] - 1 - at[i]);
    return c.read(v.filter, from);
  });
}

/// The loops are: batch, group, output channel, positions; then input channel, taps.
Value convolve(Call &c, const Convolution &v) {
  int64_t count = v.dimensions();
  Value padded = c.pad(v.input, v.low, v.high, 0);
  auto inGroups = [&](Value x, int64_t axis) {
    Shape shape = c.shapeOf(x);
    shape[axis] = shape[axis] / v.groups;
    shape.insert(shape.begin() + axis, v.groups);
    return c.reshape(x, shape);
  };
  Subscripts d = c.loops(0, 4 + 2 * count);
  Access input{inGroups(padded, 1), {d[0], d[1], d[3 + count]}};
  Access filter{inGroups(v.filter, 0), {d[1], d[2], d[3 + count]}};
  Shape shape{c.size(padded, 0), v.groups, c.size(filter.tensor, 1)};
  for (int64_t i = 0; i < count; ++i) {
    Num room = c.size(padded, 2 + i) - v.reach(c, i) - 1;
    c.require(room >= 0, "a filter no larger than the padded input");
    shape.push_back(room / v.strides[i] + 1);
    input.at.push_back(d[3 + i] * v.strides[i] + d[4 + count + i] * v.dilations[i]);
    filter.at.push_back(d[4 + count + i]);
  }
  Value sums = contract(c, int64_t(d.size()), input, filter, shape);
  shape.erase(shape.begin() + 1);
  shape[1] = c.size(v.filter, 0);
  return c.reshape(sums, shape);
}

/// The operands are the input, the filter, the bias, the strides and the padding, and then these.
Value convolution(Call &c, unsigned dilationAt, unsigned groupsAt, bool transposed,
                  unsigned extraAt = 0) {
  Value x = c.tensor(0), filter = c.tensor(1), bias = c.tensorIfAny(2);
  int64_t count = rankOf(filter) - 2;
  bool batched = rankOf(x) == count + 2;
  if (count < 1 || (!batched && rankOf(x) != count + 1))
    reject("needs a filter of rank 3 or more, and an input of that rank or one less");
  Convolution v{.input = batched ? x : c.unsqueeze(x, 0),
                .filter = filter,
                .strides = c.integers(3, count, 1),
                .dilations = c.integers(dilationAt, count, 1),
                .groups = c.scalar(groupsAt, 1)};
  if (c.isList(4) || !c.has(4)) {
    llvm::append_range(v.low, c.integers(4, count, 0));
    v.high = v.low;
  } else {
    for (int64_t i = 0; i < count; ++i) {
      Num total = c.text(4) == "same" ? v.reach(c, i) : 0;
      v.low.push_back(total / 2);
      v.high.push_back(total - total / 2);
    }
  }
  if (transposed)
    transpose(c, v, c.integers(extraAt, count, 0));
  Value result = withBias(c, convolve(c, v), bias ? c.unsqueeze(bias, 1, count) : nullptr);
  return batched ? result : c.squeeze(result, 0);
}

/// A null `mask`, and operands past the end, stand for none.
Value attention(Call &c, Value mask, unsigned dropoutAt, unsigned causalAt, unsigned scaleAt) {
  if (!c.scalar(dropoutAt, 0).is(0))
    reject("is not supported with dropout; export the model after calling eval()");
  Value query = c.tensor(0), key = c.tensor(1), value = c.tensor(2);
  FloatAttr scale;
  if (c.has(scaleAt)) {
    Num given = c.scalar(scaleAt);
    scale = c.b.getF64FloatAttr(given.real().value_or(1));
    if (!given.isLiteral())
      query = c.map(query, elementOf(query),
                    [&](const Nums &v) { return v[0] * given.to(v[0].type()); });
  }
  SmallVector<int64_t> shape(typeOf(query).getShape());
  if (shape.size() < 2 || rankOf(key) > rankOf(query) || rankOf(value) != rankOf(key) ||
      rankOf(key) < 2)
    reject("needs a query, a key and a value of rank 2 or more");
  shape.back() = typeOf(value).getShape().back();
  key = c.unsqueeze(key, 0, rankOf(query) - rankOf(key));
  value = c.unsqueeze(value, 0, rankOf(query) - rankOf(value));
  return ir::AttentionOp::create(c.b, typeOf(query).clone(shape), query, key, value, mask, scale,
                                 c.flag(causalAt));
}

// clang-format off
constexpr Rule rules[] = {
    {"mm bmm matmul mv dot _int_mm",
     [](Call &c) -> Results { return withBias(c, matmul(c, c.tensor(0), c.tensor(1)), nullptr); }},
    {"addmm baddbmm addmv", [](Call &c) -> Results {
       Value sums = matmul(c, c.tensor(1), c.tensor(2));
       return withBias(c, sums, c.tensor(0), c.scalar(3, 1), c.scalar(4, 1)); }},
    {"linear", linear},
    {"einsum", einsum},
    {"outer", [](Call &c) -> Results {
       return c.map({c.unsqueeze(c.tensor(0), 1), c.tensor(1)}, c.element(),
                    [](const Nums &v) { return v[0] * v[1]; }); }},

    {"convolution _convolution",
     [](Call &c) -> Results { return convolution(c, 5, 8, c.flag(6), 7); }},
    {"conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding",
     [](Call &c) -> Results { return convolution(c, 5, 6, false); }},
    {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
     [](Call &c) -> Results { return convolution(c, 7, 6, true, 5); }},

    {"scaled_dot_product_attention",
     [](Call &c) -> Results { return attention(c, c.tensorIfAny(3), 4, 5, 6); }},
    {"_scaled_dot_product_flash_attention_for_cpu",
     [](Call &c) -> Results { return attention(c, c.tensorIfAny(5), 3, 4, 6); }},
    {"_scaled_dot_product_flash_attention",
     [](Call &c) -> Results { return attention(c, nullptr, 3, 4, 6); }},
    {"_scaled_dot_product_efficient_attention",
     [](Call &c) -> Results { return attention(c, c.tensorIfAny(3), 5, 6, 7); }},
    {"_scaled_dot_product_cudnn_attention",
     [](Call &c) -> Results { return attention(c, c.tensorIfAny(3), 5, 6, 8); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> productRules() { return rules; }

} // namespace tw::input::torch
