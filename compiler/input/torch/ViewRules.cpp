// Ops that move elements or make tensors from nothing. Fusion turns nearly all of them into index
// expressions.
#include "compiler/input/torch/Rules.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// Fills in the one size that is -1.
Shape inferSize(Shape shape, const Num &count) {
  Num *open = llvm::find_if(shape, [](const Num &size) { return size.is(-1); });
  if (open != shape.end()) {
    *open = 1;
    *open = count / productOf(shape);
  }
  return shape;
}

Results view(Call &c) {
  Value x = c.tensor(0);
  return c.reshape(x, inferSize(c.scalars(1), productOf(c.shapeOf(x))));
}

Results flatten(Call &c) {
  Value x = c.tensor(0);
  Shape shape = rankOf(x) ? c.shapeOf(x) : Shape{1};
  int64_t first = c.axis(1, rankOf(x)), last = c.axis(2, rankOf(x));
  if (first > last)
    reject("needs its first dimension before its last");
  shape[first] = productOf(ArrayRef(shape).slice(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return c.reshape(x, shape);
}

Results unflatten(Call &c) {
  Value x = c.tensor(0);
  int64_t axis = c.axis(1, rankOf(x));
  Shape parts = inferSize(c.scalars(2), c.size(x, axis)), shape = c.shapeOf(x);
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return c.reshape(x, shape);
}

Results squeeze(Call &c) {
  Value x = c.tensor(0);
  Axes axes = c.isList(1) && c.list(1).empty() ? Axes() : c.axes(1, rankOf(x));
  // Whether a dynamic size is 1 shows only in the result's rank.
  auto stated = c.isUsed(0) ? dyn_cast<RankedTensorType>(c.op->getResult(0).getType()) : nullptr;
  if (!stated || stated.getRank() != rankOf(x) - int64_t(axes.size()))
    llvm::erase_if(axes, [&](int64_t axis) { return !c.size(x, axis).is(1); });
  return c.squeeze(x, axes);
}

Value swapped(Call &c, int64_t first, int64_t second) {
  Value x = c.tensor(0);
  Axes order = axesBetween(0, rankOf(x));
  if (order.size() > 1)
    std::swap(order[c.wrapAxis(first, rankOf(x))], order[c.wrapAxis(second, rankOf(x))]);
  return c.permute(x, order);
}

Results moveAxis(Call &c) {
  Value x = c.tensor(0);
  Axes order = axesBetween(0, rankOf(x));
  int64_t from = c.axis(1, rankOf(x));
  llvm::erase(order, from);
  order.insert(order.begin() + c.axis(2, rankOf(x)), from);
  return rankOf(x) ? c.permute(x, order) : x;
}

Results expand(Call &c) {
  Value x = c.tensor(0);
  Shape shape = c.scalars(1), own = c.shapeOf(x);
  for (auto [size, old] : llvm::zip(llvm::reverse(shape), llvm::reverse(own)))
    if (size.is(-1))
      size = old;
  return c.expand(x, shape);
}

Results repeat(Call &c) {
  Nums counts = c.scalars(1);
  Value x = c.unsqueeze(c.tensor(0), 0, int64_t(counts.size()) - rankOf(c.tensor(0)));
  Shape spread, tiled, shape;
  for (auto [count, size] : llvm::zip_equal(counts, c.shapeOf(x))) {
    spread.append({1, size});
    tiled.append({count, size});
    shape.push_back(count * size);
  }
  return c.reshape(c.expand(c.reshape(x, spread), tiled), shape);
}

Results repeatEach(Call &c) {
  Value x = c.has(2) ? c.tensor(0) : c.flatten(c.tensor(0));
  int64_t axis = c.has(2) ? c.axis(2, rankOf(x)) : 0;
  Num size = c.size(x, axis) * c.scalar(1);
  Shape shape = c.shapeOf(x), spread = shape;
  spread.insert(spread.begin() + axis + 1, c.scalar(1));
  shape[axis] = size;
  return c.reshape(c.expand(c.unsqueeze(x, axis + 1), spread), shape);
}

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

Results slice(Call &c) {
  Value x = c.tensor(0);
  int64_t axis = c.axis(1, rankOf(x));
  Range range = rangeOf(c, 2, c.size(x, axis));
  return c.slice(x, axis, range.start, range.count, range.step);
}

Value selected(Call &c, Value x, int64_t axis, const Num &index) {
  return c.squeeze(c.slice(x, axis, wrapped(index, c.size(x, axis)), 1), axis);
}

Value replaced(Call &c, Value part, int64_t axis, const Range &range) {
  Value x = c.tensor(0);
  Nums offsets(rankOf(x), 0), steps(rankOf(x), 1);
  Shape shape = c.shapeOf(x);
  offsets[axis] = range.start;
  steps[axis] = range.step;
  shape[axis] = range.count;
  return range.count.is(0) ? x : c.insert(c.expand(part, shape), x, offsets, steps);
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
  for (const Num &count : counts)
    parts.push_back(c.slice(x, axis, std::exchange(start, start + count), count));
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

Results shufflePixels(Call &c) {
  Value x = c.tensor(0);
  int64_t lead = rankOf(x) - 3;
  Num factor = c.integer(1), depth = c.size(x, lead);
  Num height = c.size(x, lead + 1), width = c.size(x, lead + 2);
  Shape split(ArrayRef<Num>(c.shapeOf(x)).take_front(lead)), shape = split;
  Axes order = axesBetween(0, lead + 1);
  if (c.stem() == "pixel_shuffle") {
    split.append({depth / (factor * factor), factor, factor, height, width});
    order.append({lead + 3, lead + 1, lead + 4, lead + 2});
    shape.append({depth / (factor * factor), height * factor, width * factor});
  } else {
    split.append({depth, height / factor, factor, width / factor, factor});
    order.append({lead + 2, lead + 4, lead + 1, lead + 3});
    shape.append({depth * factor * factor, height / factor, width / factor});
  }
  return c.reshape(c.permute(c.reshape(x, split), order), shape);
}

Results diagonal(Call &c) {
  Value x = c.tensor(0);
  int64_t offset = c.integer(1), down = c.axis(2, rankOf(x)), across = c.axis(3, rankOf(x));
  if (down == across)
    reject("needs two different dimensions");
  Num top = max(-Num(offset), 0), left = max(offset, 0);
  Axes others = axesBetween(0, rankOf(x));
  llvm::erase_if(others, [&](int64_t axis) { return axis == down || axis == across; });
  Shape shape = llvm::map_to_vector<4>(others, [&](int64_t axis) { return c.size(x, axis); });
  shape.push_back(max(min(c.size(x, down) - top, c.size(x, across) - left), 0));
  return c.generate(shape, elementOf(x), [&](const Nums &at) {
    Nums from(rankOf(x), at.back() + top);
    from[across] = at.back() + left;
    for (auto [axis, index] : llvm::zip(others, at))
      from[axis] = index;
    return c.read(x, from);
  });
}

Results windows(Call &c) {
  if (rankOf(c.tensor(0)) == 0)
    return c.slice(c.asVector(c.tensor(0)), 0, 0, c.scalar(2));
  Value x = c.tensor(0);
  int64_t axis = c.axis(1, rankOf(x));
  Num width = c.scalar(2), step = c.scalar(3), count = (c.size(x, axis) - width) / step + 1;
  Shape shape = c.shapeOf(x);
  shape[axis] = count;
  shape.push_back(width);
  return c.generate(shape, elementOf(x), [&](Nums at) {
    Num within = at.pop_back_val();
    at[axis] = at[axis] * step + within;
    return c.read(x, at);
  });
}

/// The tensor is its own storage, in row-major order: see Storage.h.
Results strided(Call &c) {
  Value storage = c.flatten(c.tensor(0));
  Nums sizes = c.scalars(1), strides = c.scalars(2);
  if (sizes.size() != strides.size())
    reject("needs a stride for each size");
  Num first = c.scalar(3, 0), last = first;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    last = last + (size - 1) * stride;
  c.require(equal(productOf(sizes), 0) | ((first >= 0) & (last < c.size(storage, 0))),
            "a view within its tensor: reading the rest of a storage is not supported");
  return c.generate(sizes, elementOf(storage), [&](const Nums &at) {
    Num offset = first;
    for (auto [index, stride] : llvm::zip_equal(at, strides))
      offset = offset + index * stride;
    return c.read(storage, offset);
  });
}

/// The same bytes as another type. The last dimension changes, and earlier bytes are the low ones.
Results reinterpreted(Call &c) {
  Value x = c.tensor(0);
  auto bitsOf = [](Type type) { return std::max<int64_t>(type.getIntOrFloatBitWidth(), 8); };
  int64_t from = bitsOf(elementOf(x)), to = bitsOf(c.element()), last = rankOf(x) - 1;
  Type word = c.b.getIntegerType(std::max(from, to));
  if (!llvm::isPowerOf2_64(from) || !llvm::isPowerOf2_64(to) || std::max(from, to) > 64)
    reject("needs elements of 1, 2, 4 or 8 bytes");
  Shape shape = c.shapeOf(x);
  if (from != to)
    shape[last] = c.size(x, last) * from / to;
  auto bitsAt = [&](const Nums &at) {
    Value element = c.read(x, at).as(elementOf(x), c.b);
    if (isa<FloatType>(element.getType()))
      element = arith::BitcastOp::create(c.b, c.b.getIntegerType(from), element);
    Num bits = Num(c.b, element).to(word);
    return from < to ? bits & int64_t(llvm::maxUIntN(from)) : bits;
  };
  return c.generate(shape, c.element(), [&](Nums at) {
    Num bits = 0, index = at.empty() ? 0 : at.back();
    if (from > to) {
      at.back() = index / (from / to);
      bits = Num::apply("arith.shrui", "", {bitsAt(at), (index % (from / to) * to).to(word)});
    }
    for (int64_t part = 0; part < to / from; ++part) {
      if (from < to)
        at.back() = index * (to / from) + part;
      bits = bits | Num::apply("arith.shli", "", {bitsAt(at), part * from});
    }
    if (!isa<FloatType>(c.element()))
      return bits.to(c.b.getIntegerType(to));
    Value whole = bits.as(c.b.getIntegerType(to), c.b);
    return Num(c.b, arith::BitcastOp::create(c.b, c.element(), whole));
  });
}

/// Each half is counted from its own end, so that both ends are exact.
Results evenlySpaced(Call &c) {
  bool isWhole = !isa<FloatType>(c.element());
  Type type = isWhole ? c.b.getF64Type() : computeType(c.element());
  auto endAt = [&](unsigned i) {
    return c.scalar(i).to(isWhole ? c.b.getI64Type() : type).to(type);
  };
  Num start = endAt(0), end = endAt(1), count = c.scalar(2);
  Num step = (end - start) / max(count - 1, 1).to(type);
  return c.generate({count}, c.element(), [&](const Nums &at) {
    return select(at[0] < max(count / 2, 1), start + at[0].to(type) * step,
                  end - (count - 1 - at[0]).to(type) * step);
  });
}

Value identity(Call &c, const Num &rows, const Num &columns) {
  return c.generate({rows, columns}, c.element(),
                    [](const Nums &at) { return equal(at[0], at[1]); });
}

Value counting(Call &c, const Num &start, const Num &step, const Num &count) {
  bool isWhole = !isa<FloatType>(c.element()) || (!start.isFloat() && !step.isFloat());
  Type type = isWhole ? Type(c.b.getI64Type()) : c.b.getF64Type();
  return c.generate({count}, c.element(), [&](const Nums &at) {
    Num scaled = at[0].to(type) * step.to(type);
    return start.is(0) ? scaled : start.to(type) + scaled;
  });
}

Value arange(Call &c, const Num &start, const Num &end, const Num &step) {
  if (step.is(0))
    reject("needs a step that is not zero");
  Num span = end - start;
  if (!span.isFloat() && !step.isFloat()) {
    Num count = step.real() > 0 ? ceilDiv(span, step) : -(-span / step);
    return counting(c, start, step, start.is(0) && step.is(1) ? count : max(count, 0));
  }
  Num steps = span.to(c.b.getF64Type()) / step;
  Num count = steps.isLiteral() ? Num(std::ceil(*steps.real())) : math("ceil", steps);
  return counting(c, start, step, max(count.to(c.b.getI64Type()), 0));
}

/// `ones` and its kin give 1, and `zeros` and `empty` and theirs give 0.
Value filled(Call &c, const Shape &shape) {
  return c.full(shape, c.element(), c.stem().contains("ones"));
}

Results literal(Call &c) {
  auto value = c.op->getAttrOfType<DenseElementsAttr>("value");
  Type element = value ? value.getElementType() : nullptr;
  if (!element || !element.isIntOrFloat() || !isa<RankedTensorType>(value.getType()))
    reject("needs a dense tensor of numbers");
  if (element.isSignedInteger())
    value = value.bitcast(c.b.getIntegerType(element.getIntOrFloatBitWidth()));
  if (!element.isUnsignedInteger())
    return arith::ConstantOp::create(c.b, value).getResult();
  Value bits = arith::ConstantOp::create(
      c.b, value.bitcast(c.b.getIntegerType(element.getIntOrFloatBitWidth())));
  return c.convert(bits, element);
}

// clang-format off
constexpr Rule rules[] = {
    {"clone contiguous detach alias lift_fresh_copy tensor_static_info_cast "
     "torch_c.from_builtin_tensor torch_c.to_builtin_tensor "
     "_to_copy to.dtype to.dtype_layout to.device type_as prims.convert_element_type",
     [](Call &c) -> Results { return c.convert(c.tensor(0), c.element()); }},
    {"copy fill.Tensor", [](Call &c) -> Results {
       return c.expand(c.convert(c.tensor(1), c.element()), c.shapeOf(c.tensor(0))); }},

    {"view _unsafe_view reshape", view},
    {"view_as reshape_as",
     [](Call &c) -> Results { return c.reshape(c.tensor(0), c.shapeOf(c.tensor(1))); }},
    {"flatten.using_ints", flatten},
    {"unflatten.int", unflatten},
    {"squeeze squeeze.dim squeeze.dims prims.squeeze", squeeze},
    {"unsqueeze", [](Call &c) -> Results {
       return c.unsqueeze(c.tensor(0), c.axis(1, rankOf(c.tensor(0)) + 1)); }},
    {"permute", [](Call &c) -> Results {
       return c.permute(c.tensor(0), c.axes(1, rankOf(c.tensor(0)))); }},
    {"transpose.int", [](Call &c) -> Results { return swapped(c, c.integer(1), c.integer(2)); }},
    {"t", [](Call &c) -> Results { return swapped(c, 0, -1); }},
    {"movedim.int", moveAxis},
    {"expand broadcast_to", expand},
    {"expand_as", [](Call &c) -> Results { return c.expand(c.tensor(0), c.shapeOf(c.tensor(1))); }},
    {"repeat", repeat},
    {"repeat_interleave.self_int", repeatEach},
    {"pixel_shuffle pixel_unshuffle", shufflePixels},

    {"slice.Tensor", slice},
    {"select.int", [](Call &c) -> Results {
       return selected(c, c.tensor(0), c.axis(1, rankOf(c.tensor(0))), c.scalar(2)); }},
    {"narrow", [](Call &c) -> Results {
       int64_t axis = c.axis(1, rankOf(c.tensor(0)));
       Num start = wrapped(c.scalar(2), c.size(c.tensor(0), axis));
       return c.slice(c.tensor(0), axis, start, c.scalar(3)); }},
    {"diagonal", diagonal},
    {"unfold", windows},
    {"as_strided", strided},
    {"view.dtype", reinterpreted},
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

    {"vtensor.literal", literal},
    {"arange", [](Call &c) -> Results { return arange(c, 0, c.scalar(0), 1); }},
    {"arange.start", [](Call &c) -> Results { return arange(c, c.scalar(0), c.scalar(1), 1); }},
    {"arange.start_step",
     [](Call &c) -> Results { return arange(c, c.scalar(0), c.scalar(1), c.scalar(2, 1)); }},
    {"prims.iota",
     [](Call &c) -> Results { return counting(c, c.scalar(1), c.scalar(2), c.scalar(0)); }},
    {"linspace", evenlySpaced},
    {"eye", [](Call &c) -> Results { return identity(c, c.scalar(0), c.scalar(0)); }},
    {"eye.m", [](Call &c) -> Results { return identity(c, c.scalar(0), c.scalar(1)); }},
    {"zeros ones empty.memory_format empty_strided",
     [](Call &c) -> Results { return filled(c, c.scalars(0)); }},
    {"zeros_like ones_like empty_like",
     [](Call &c) -> Results { return filled(c, c.shapeOf(c.tensor(0))); }},
    {"new_zeros new_ones new_empty", [](Call &c) -> Results { return filled(c, c.scalars(1)); }},
    {"full", [](Call &c) -> Results { return c.full(c.scalars(0), c.element(), c.scalar(1)); }},
    {"new_full", [](Call &c) -> Results { return c.full(c.scalars(1), c.element(), c.scalar(2)); }},
    {"full_like fill.Scalar",
     [](Call &c) -> Results { return c.full(c.shapeOf(c.tensor(0)), c.element(), c.scalar(1)); }},
    {"scalar_tensor prim.NumToTensor.Scalar",
     [](Call &c) -> Results { return c.full({}, c.element(), c.scalar(0)); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> viewRules() { return rules; }

} // namespace tw::input::torch
