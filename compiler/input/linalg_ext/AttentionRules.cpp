// attention and online_attention. An indexing map says which of the op's loops each operand runs
// along. Plain attention is laid out as `tw.attention` wants it. One whose region changes the
// scores, and the online form, whose running maximum and sum are results, are written out.
#include "compiler/input/Rewriting.h"
#include "compiler/input/linalg_ext/Rules.h"
#include "compiler/ir/Tw.h"

#include <numbers>

using namespace mlir;

namespace tw::input::linalg_ext {
namespace {

/// A tensor, and the loop of each of its dimensions.
struct Operand {
  Value tensor;
  Axes loops;

  bool has(int64_t loop) const { return llvm::is_contained(loops, loop); }
};

Axes joined(std::initializer_list<Axes> groups) {
  Axes all;
  for (const Axes &group : groups)
    all.append(group);
  return all;
}

class Attention {
public:
  Attention(Call &c, size_t outputCount) : c(c) {
    auto maps = c.op->getAttrOfType<ArrayAttr>("indexing_maps");
    if (c.ins.size() < 4 || c.ins.size() > 5 || c.outs.size() != outputCount || !maps ||
        maps.size() != c.ins.size() + outputCount || !isa<FloatType>(c.ins[3].getType()))
      reject("needs a query, a key, a value, a scale, perhaps a mask, and a map for each operand");
    query = read(c.input(0), maps[0]);
    key = read(c.input(1), maps[1]);
    value = read(c.input(2), maps[2]);
    if (c.ins.size() == 5)
      mask = read(c.input(4), maps[4]);
    for (size_t i = 0; i < outputCount; ++i)
      outs.push_back(read(c.output(i), maps[c.ins.size() + i]));
    classifyLoops();
    for (const Operand &x : {query, key, value, outs[0]}) {
      if (!isa<FloatType>(elementOf(x.tensor)))
        reject("needs floats, not " + describe(x.tensor.getType()));
      wide = wide && wide.isF64() ? wide : computeType(elementOf(x.tensor));
    }
  }

  bool changesScores() {
    if (c.op->getNumRegions() == 0 || c.op->getRegion(0).empty())
      return false;
    Block &first = c.op->getRegion(0).front();
    bool takesFloat = first.getNumArguments() == 1 && isa<FloatType>(first.getArgumentTypes()[0]);
    Type score = takesFloat ? first.getArgumentTypes()[0] : wide;
    return yieldedBy(c.body(score, score)) != first.getArgument(0);
  }

  Value fused() {
    Type element = elementOf(query.tensor);
    bool isUniform = llvm::all_of(ArrayRef{key, value, outs[0]},
                                  [&](const Operand &x) { return elementOf(x.tensor) == element; });
    if (!isUniform || element.getIntOrFloatBitWidth() < 16)
      element = wide;
    Value q = c.castElements(matrices(query, queries, depth), element);
    Value k = c.castElements(matrices(key, keys, depth), element);
    Value v = c.castElements(matrices(value, keys, width), element), m;
    if (mask.tensor) {
      m = matrices(mask, queries, keys);
      if (!isa<FloatType>(elementOf(m)))
        m = c.castElements(m, c.b.getI1Type());
    }
    FloatAttr constant;
    if (!matchPattern(c.ins[3], m_Constant(&constant)))
      q = c.map(q, element, [&](const Nums &x) { return x[0] * scale(); });
    FloatAttr factor = c.b.getF64FloatAttr(constant ? constant.getValueAsDouble() : 1);
    SmallVector<int64_t> shape(typeOf(q).getShape());
    shape.back() = typeOf(v).getShape().back();
    Value result =
        ir::AttentionOp::create(c.b, typeOf(q).clone(shape), Type(), q, k, v, m, factor, false)
            .getResult();
    Axes order = joined({batch, queries, width});
    return as(outs[0], {c.reshape(result, shapeOf(order)), order});
  }

  Value writtenOut() {
    Operand all = scores(), peak = reduceRows(all, -INFINITY, max);
    Operand weights = exponentials(all, peak), sum = reduceRows(weights, 0, operator+);
    weights = map({weights, sum}, weights.loops,
                  [](const Nums &x) { return select(equal(x[1], 0), 0, x[0] / x[1]); });
    return as(outs[0], product(weights, value, outs[0].loops));
  }

  Values online() {
    Operand all = scores();
    Operand peak = map({reduceRows(all, -INFINITY, max), outs[1]}, joined({batch, queries}),
                       [](const Nums &x) { return max(x[0], x[1]); });
    Operand weights = exponentials(all, peak);
    Operand decay = exponentials(outs[1], peak);
    auto onTopOf = [&](const Operand &old, const Operand &more) {
      return as(old, map({more, old, decay}, more.loops,
                         [](const Nums &x) { return x[0] + x[1] * x[2]; }));
    };
    return {onTopOf(outs[0], product(weights, value, outs[0].loops)), as(outs[1], peak),
            onTopOf(outs[2], reduceRows(weights, 0, operator+))};
  }

private:
  Operand read(Value tensor, Attribute given) {
    auto attribute = dyn_cast<AffineMapAttr>(given);
    AffineMap map = attribute ? attribute.getValue() : AffineMap();
    if (!map || !map.isProjectedPermutation() || map.getNumResults() != rankOf(tensor))
      reject("needs maps that give each dimension of an operand a loop of its own");
    Operand operand{tensor, {}};
    for (unsigned axis = 0; axis < map.getNumResults(); ++axis) {
      Num size = c.size(tensor, axis);
      auto [known, isNew] = sizes.try_emplace(map.getDimPosition(axis), size);
      if (!isNew)
        c.require(equal(known->second, size), "operands whose sizes agree");
      if (size.isLiteral())
        known->second = size;
      operand.loops.push_back(known->first);
    }
    return operand;
  }

  void classifyLoops() {
    for (int64_t loop : outs[0].loops)
      if (!key.has(loop) && !value.has(loop))
        queries.push_back(loop);
      else if (!query.has(loop) && !key.has(loop) && !mask.has(loop))
        width.push_back(loop);
      else
        batch.push_back(loop);
    for (int64_t loop : llvm::make_first_range(sizes))
      if (!outs[0].has(loop))
        (value.has(loop) ? keys : depth).push_back(loop);
    if (llvm::any_of(keys, [&](int64_t loop) { return query.has(loop); }) ||
        llvm::any_of(depth, [&](int64_t loop) { return mask.has(loop); }) ||
        !llvm::all_of(llvm::drop_begin(outs), [&](const Operand &x) {
          return std::ranges::is_permutation(x.loops, joined({batch, queries}));
        }))
      reject("has indexing maps that are not those of attention");
  }

  Num scale() { return Num(c.b, c.ins[3]).to(wide); }

  Shape shapeOf(const Axes &loops) const {
    return llvm::map_to_vector<4>(loops, [&](int64_t loop) { return sizes.at(loop); });
  }

  /// A generic over the output's loops, and then those that only the inputs have.
  Operand generic(ArrayRef<Operand> inputs, const Operand &output, Formula body) {
    Axes loops;
    auto access = [&](const Operand &x) {
      Access made{x.tensor, {}};
      for (int64_t loop : x.loops) {
        if (!llvm::is_contained(loops, loop))
          loops.push_back(loop);
        made.at.push_back(c.b.getAffineDimExpr(llvm::find(loops, loop) - loops.begin()));
      }
      return made;
    };
    Access written = access(output);
    auto reads = llvm::map_to_vector(inputs, access);
    return {c.generic(int64_t(loops.size()), reads, written, body), output.loops};
  }

  Operand map(ArrayRef<Operand> inputs, const Axes &loops, Formula formula) {
    return generic(inputs, {c.empty(shapeOf(loops), wide), loops}, [&](const Nums &x) {
      return formula(llvm::map_to_vector<4>(ArrayRef(x).drop_back(),
                                            [&](const Num &each) { return each.to(wide); }));
    });
  }

  /// `x` with the dimensions and the element type of `model`.
  Value as(const Operand &model, const Operand &x) {
    return generic(x, {c.empty(shapeOf(model.loops), elementOf(model.tensor)), model.loops},
                   [](const Nums &v) { return v[0]; })
        .tensor;
  }

  /// `x` as [batch..., rows, columns].
  Value matrices(const Operand &x, const Axes &rows, const Axes &columns) {
    Axes order = joined({batch, rows, columns});
    Value ordered = x.loops == order ? x.tensor : as({x.tensor, order}, x);
    if (rows.size() == 1 && columns.size() == 1)
      return ordered;
    Shape shape = shapeOf(batch);
    shape.append({productOf(shapeOf(rows)), productOf(shapeOf(columns))});
    return c.reshape(ordered, shape);
  }

  Operand product(const Operand &a, const Operand &b, const Axes &loops) {
    return generic({a, b}, {c.full(shapeOf(loops), wide, 0), loops},
                   [&](const Nums &x) { return x[2] + x[0].to(wide) * x[1].to(wide); });
  }

  Operand reduceRows(const Operand &x, const Num &identity, Combine combine) {
    Axes rows = joined({batch, queries});
    return generic(x, {c.full(shapeOf(rows), wide, identity), rows},
                   [&](const Nums &v) { return combine(v[1], v[0]); });
  }

  /// Unless the op says otherwise, its region and its maximum are of the scores times log2(e).
  bool isInBaseTwo() const {
    auto config = c.op->getAttrOfType<DictionaryAttr>("decomposition_config");
    auto usesExp2 = config ? config.getAs<BoolAttr>("use_exp2") : nullptr;
    return !usesExp2 || usesExp2.getValue();
  }

  /// Scaled, changed by the region, and masked.
  Operand scores() {
    double unit = isInBaseTwo() ? std::numbers::log2e : 1;
    Axes loops = joined({batch, queries, keys});
    SmallVector<Operand> inputs{product(query, key, loops)};
    if (mask.tensor)
      inputs.push_back(mask);
    return map(inputs, loops, [&](const Nums &x) {
      Num score = x[0] * (scale() * unit);
      if (changesScores()) {
        c.loopPositions.assign(sizes.empty() ? 0 : sizes.rbegin()->first + 1, 0);
        for (auto [loop, position] : llvm::zip(loops, c.position(int64_t(loops.size()))))
          c.loopPositions[loop] = position;
        score = c.apply({score}).to(wide);
      }
      if (mask.tensor && isa<FloatType>(elementOf(mask.tensor)))
        score = score + x[1] * unit;
      else if (mask.tensor)
        score = select(equal(x[1], 0), -INFINITY, score);
      return score;
    });
  }

  /// Of `x - peak`. A row that sees no key has the peak -infinity, and gets zeros.
  Operand exponentials(const Operand &x, const Operand &peak) {
    return map({x, peak}, x.loops, [&](const Nums &v) {
      return math(isInBaseTwo() ? "exp2" : "exp", v[0] - select(equal(v[1], -INFINITY), 0, v[1]));
    });
  }

  Call &c;
  Operand query, key, value, mask;
  SmallVector<Operand> outs;
  /// By loop.
  std::map<int64_t, Num> sizes;
  /// The loops. A score sums over `depth`, and a value has a `width`.
  Axes batch, queries, keys, depth, width;
  /// What the scores are computed in.
  Type wide;
};

} // namespace

Values lowerAttention(Call &c) {
  Attention attention(c, 1);
  return {attention.changesScores() ? attention.writtenOut() : attention.fused()};
}

Values lowerOnlineAttention(Call &c) { return Attention(c, 3).online(); }

} // namespace tw::input::linalg_ext
