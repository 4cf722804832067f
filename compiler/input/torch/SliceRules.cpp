// Ops that cut, join, shift or pad tensors along their axes.
#include "compiler/input/torch/Rules.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

Num wrapped(const Num &index, const Num &size) {
  return index.isLiteral() && index.real() >= 0 ? index : select(index < 0, index + size, index);
}

struct Range {
  Num start, count, step;
};

/// Python's `start:end:step`, from operand `first` on.
Range rangeOf(Call &c, unsigned first, const Num &size) {
  auto bound = [&](const Num &index) {
    if (index.real() >= double(INT64_MAX))
      return size;
    return index.is(0) ? index : clamp(wrapped(index, size), 0, size);
  };
  Num start = bound(c.scalar(first, 0)), end = bound(c.scalar(first + 1, INT64_MAX));
  Num step = c.scalar(first + 2, 1);
  c.require(step > 0, "a positive step");
  return {start, ceilDiv(start.is(0) ? end : max(end - start, 0), step), step};
}

/// PyTorch has no negative steps, but ONNX has, and its models come with ATen's names.
Value sliceEitherWay(Call &c, Value x, int64_t axis, const Num &step) {
  Num size = c.size(x, axis), isBackwards = step < 0;
  c.require(differs(step, 0), "a step that is not zero");
  auto bound = [&](unsigned i, const Num &usual) {
    Num index = c.has(i) ? wrapped(c.scalar(i), size) : usual;
    return select(isBackwards, clamp(index, -1, size - 1), clamp(index, 0, size));
  };
  Num start = bound(2, select(isBackwards, size, 0)), end = bound(3, select(isBackwards, -1, size));
  // No longer step gives another result, and this one cannot overflow.
  Num stride = clamp(step, -size - 1, size + 1);
  Num count = ceilDiv(max(select(isBackwards, start - end, end - start), 0), max(stride, -stride));
  Shape shape = c.shapeOf(x);
  shape[axis] = count;
  return c.generate(shape, elementOf(x), [&](Nums at) {
    at[axis] = start + at[axis] * stride;
    return c.read(x, at);
  });
}

Results slice(Call &c) {
  Value x = c.tensor(0);
  int64_t axis = c.axis(1, rankOf(x));
  if (Num step = c.scalar(4, 1); !step.isLiteral() || step.real() < 0)
    return sliceEitherWay(c, x, axis, step);
  Range range = rangeOf(c, 2, c.size(x, axis));
  return c.slice(x, axis, range.start, range.count, range.step);
}

Value selected(Call &c, Value x, int64_t axis, const Num &index) {
  return c.squeeze(c.slice(x, axis, wrapped(index, c.size(x, axis)), 1), axis);
}

/// ONNX models come with a result of rank 1 where PyTorch's has rank 0.
Results selectOne(Call &c) {
  Value part = selected(c, c.tensor(0), c.axis(1, rankOf(c.tensor(0))), c.scalar(2));
  auto stated = dyn_cast<RankedTensorType>(c.op->getResult(0).getType());
  return stated && stated.getRank() == 1 ? c.asVector(part) : part;
}

Value replaced(Call &c, Value part, int64_t axis, const Range &range) {
  Value x = c.tensor(0);
  Nums offsets(rankOf(x), 0), steps(rankOf(x), 1);
  Shape shape = c.shapeOf(x);
  offsets[axis] = range.start;
  steps[axis] = range.step;
  shape[axis] = range.count;
  if (range.count.is(0))
    return x;
  return c.insert(c.convert(c.expand(part, shape), elementOf(x)), x, offsets, steps);
}

Results sliceScatter(Call &c) {
  int64_t axis = c.axis(2, rankOf(c.tensor(0)));
  return replaced(c, c.tensor(1), axis, rangeOf(c, 3, c.size(c.tensor(0), axis)));
}

Results selectScatter(Call &c) {
  int64_t axis = c.axis(2, rankOf(c.tensor(0)));
  Num start = wrapped(c.scalar(3), c.size(c.tensor(0), axis));
  return replaced(c, c.unsqueeze(c.tensor(1), axis), axis, {start, 1, 1});
}

/// How many tensors a list holds: `computed` if that is known, or else what unpacking it says.
int64_t lengthOf(Call &c, const Num &computed) {
  constexpr int64_t longest = 1 << 16;
  if (computed.integer() > longest)
    reject("would give more than " + Twine(longest) + " tensors");
  if (computed.integer())
    return *computed.integer();
  if (c.op->getNumResults() != 1 || !isa<OpaqueType>(c.op->getResult(0).getType()))
    return c.op->getNumResults();
  for (Operation *user : c.op->getUsers())
    if (user->getName().getStringRef() == "torch.prim.ListUnpack")
      return user->getNumResults();
  reject("needs a static size, or a result that is unpacked at once");
}

/// As one list, or as the results themselves, which is how `torch.operator` gives them.
Results listed(Call &c, const Values &parts) {
  if (c.op->getNumResults() == 1 && isa<OpaqueType>(c.op->getResult(0).getType()))
    return c.result(parts);
  return parts;
}

Results split(Call &c) {
  Value x = c.tensor(0);
  int64_t axis = c.has(2) ? c.axis(2, rankOf(x)) : 0;
  Num size = c.size(x, axis), start = 0;
  Nums counts;
  if (c.isList(1)) {
    counts = c.scalars(1);
  } else {
    Num each = c.stem() == "chunk" ? ceilDiv(size, c.scalar(1)) : c.scalar(1);
    counts.assign(std::max<int64_t>(lengthOf(c, ceilDiv(size, each)) - 1, 0), each);
    counts.push_back(size - each * counts.size());
  }
  Values parts;
  for (const Num &count : counts) {
    parts.push_back(c.slice(x, axis, start, count));
    start = start + count;
  }
  return listed(c, parts);
}

Results unbind(Call &c) {
  Value x = c.tensor(0);
  int64_t axis = c.has(1) ? c.axis(1, rankOf(x)) : 0;
  Values parts;
  for (int64_t i : llvm::seq(lengthOf(c, c.size(x, axis))))
    parts.push_back(selected(c, x, axis, i));
  return listed(c, parts);
}

Results join(Call &c) {
  Values given = c.tensors(0), parts;
  if (given.empty())
    reject("needs at least one tensor");
  for (Value part : given)
    if (c.stem() == "stack")
      parts.push_back(c.unsqueeze(c.convert(part, c.element()), c.axis(1, rankOf(part) + 1)));
    // An empty vector joins tensors of any rank.
    else if (typeOf(part).getShape() != ArrayRef<int64_t>(0))
      parts.push_back(c.convert(part, c.element()));
  if (parts.empty())
    return c.convert(given[0], c.element());
  int64_t axis = c.axis(1, rankOf(parts[0]));
  c.size(parts[0], axis);
  return c.concat(parts, axis);
}

Results difference(Call &c) {
  int64_t axis = c.axis(2, rankOf(c.tensor(0))), order = c.integer(1);
  if (rankOf(c.tensor(0)) == 0 || order < 0 || order > 64)
    reject("needs a tensor of rank 1 or more, and an order from 0 to 64");
  Values parts;
  for (Value part : {c.tensorIfAny(3), c.tensor(0), c.tensorIfAny(4)})
    if (part)
      parts.push_back(c.convert(part, c.element()));
  Value x = order > 0 ? c.concat(parts, axis) : c.tensor(0);
  for (; order > 0; --order) {
    Num count = c.size(x, axis) - 1;
    x = c.map({c.slice(x, axis, 1, count), c.slice(x, axis, 0, count)}, c.element(),
              [](const Nums &v) { return v[0] - v[1]; });
  }
  return x;
}

/// `x` with each index along `axes` sent through `source`, which also gets the axis.
Value moved(Call &c, Value x, const Shape &shape, ArrayRef<int64_t> axes,
            function_ref<Num(const Num &, int64_t)> source) {
  return c.generate(shape, elementOf(x), [&](Nums at) {
    for (int64_t axis : axes)
      at[axis] = source(at[axis], axis);
    return c.read(x, at);
  });
}

Results flip(Call &c) {
  Value x = c.tensor(0);
  Shape shape = c.shapeOf(x);
  if (c.list(1).empty())
    return x;
  return moved(c, x, shape, c.axes(1, rankOf(x)),
               [&](const Num &i, int64_t axis) { return shape[axis] - 1 - i; });
}

Results roll(Call &c) {
  Value x = c.tensor(0);
  Shape original = c.shapeOf(x);
  if (c.list(2).empty())
    x = c.reshape(x, {productOf(original)});
  Shape shape = c.shapeOf(x);
  for (auto [shift, axis] : llvm::zip(c.scalars(1), c.axes(2, rankOf(x))))
    x = moved(c, x, shape, axis, [&](const Num &i, int64_t along) {
      Num size = shape[along].is(0) ? 1 : shape[along];
      return (i + (size - shift % size)) % size;
    });
  return c.reshape(x, original);
}

Value padded(Call &c, StringRef mode, const Num &value) {
  Value x = c.tensor(0);
  Nums amounts = c.scalars(1), low(rankOf(x), 0), high(rankOf(x), 0);
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * low.size())
    reject("needs two amounts for each dimension that it pads");
  Shape old = c.shapeOf(x), shape = old;
  Axes axes = axesBetween(rankOf(x) - int64_t(amounts.size()) / 2, rankOf(x));
  for (auto [i, axis] : llvm::enumerate(llvm::reverse(axes))) {
    low[axis] = amounts[2 * i];
    high[axis] = amounts[2 * i + 1];
    shape[axis] = old[axis] + low[axis] + high[axis];
  }
  if (mode.empty() || mode == "constant")
    return c.pad(x, low, high, value);
  return moved(c, x, shape, axes, [&](const Num &i, int64_t axis) {
    Num index = i - low[axis], last = old[axis] - 1;
    if (mode == "reflect")
      return last - abs(last - abs(index));
    if (mode == "replicate")
      return clamp(index, 0, last);
    if (mode != "circular")
      reject("does not know the mode '" + mode + "'");
    return (index + old[axis]) % old[axis];
  });
}

// clang-format off
constexpr Rule rules[] = {
    {"slice.Tensor", slice},
    {"select.int", selectOne},
    {"narrow", [](Call &c) -> Results {
       int64_t axis = c.axis(1, rankOf(c.tensor(0)));
       Num start = wrapped(c.scalar(2), c.size(c.tensor(0), axis));
       return c.slice(c.tensor(0), axis, start, c.scalar(3)); }},
    {"slice_scatter", sliceScatter},
    {"select_scatter", selectScatter},
    {"split.Tensor split.sizes split_with_sizes chunk", split},
    {"unbind.int", unbind},
    {"cat stack", join},
    {"diff", difference},
    {"flip", flip},
    {"roll", roll},
    {"constant_pad_nd", [](Call &c) -> Results { return padded(c, "", c.scalar(2, 0)); }},
    {"pad", [](Call &c) -> Results { return padded(c, c.text(2), c.scalar(3, 0)); }},
    {"reflection_pad1d reflection_pad2d reflection_pad3d",
     [](Call &c) -> Results { return padded(c, "reflect", 0); }},
    {"replication_pad1d replication_pad2d replication_pad3d",
     [](Call &c) -> Results { return padded(c, "replicate", 0); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> sliceRules() { return rules; }

} // namespace tw::input::torch
