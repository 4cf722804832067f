// Matmuls, einsum and attention.
#include "compiler/input/torch/Contraction.h"
#include "compiler/input/torch/GroupedMatmul.h"
#include "compiler/input/torch/SmallFloats.h"
#include "compiler/ir/Tw.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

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

/// Whether `alpha = 0` hides the matmul's NaNs. PyTorch has no rule for that: its CPU kernels do
/// so where they call BLAS, which is for f32 and f64, but not for a batch of tiny matrices.
Num skipsMatmul(Call &c, const Num &alpha) {
  constexpr int64_t tinyMatmul = 400;
  if (c.element() != computeType(c.element()) || (alpha.isLiteral() && !alpha.is(0)))
    return false;
  if (c.stem() != "baddbmm")
    return equal(alpha, 0);
  Num multiplyAdds = c.size(c.tensor(1), 1) * c.size(c.tensor(1), 2) * c.size(c.tensor(2), 2);
  return equal(alpha, 0) & (multiplyAdds >= tinyMatmul);
}

/// beta * bias + alpha * matmul. With a beta of 0 the bias is ignored, even if it holds a NaN.
Results addMatmul(Call &c) {
  Value accumulator = matmul(c, c.tensor(1), c.tensor(2));
  Type type = elementOf(accumulator);
  Num beta = c.scalar(3, 1).to(type), alpha = c.scalar(4, 1).to(type);
  Num isSkipped = skipsMatmul(c, alpha), isIgnored = equal(beta, 0);
  if (isSkipped.is(1))
    accumulator = c.full(c.shapeOf(accumulator), type, 0);
  Values inputs{accumulator};
  if (!isIgnored.is(1))
    inputs.push_back(c.tensor(0));
  return c.map(inputs, c.shapeOf(accumulator), c.element(), [&](const Nums &v) {
    Num scaled = select(isSkipped, 0, v[0] * alpha);
    return v.size() > 1 ? select(isIgnored, scaled, scaled + v[1].to(type) * beta) : scaled;
  });
}

Results linear(Call &c) {
  Value weight = c.tensor(1);
  Value accumulator =
      matmul(c, c.tensor(0), rankOf(weight) == 2 ? c.permute(weight, {1, 0}) : weight);
  return withBias(c, accumulator, c.tensorIfAny(2));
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

/// Contracts one or two factors over the labels that are not `kept`.
Labelled contractFactors(Call &c, ArrayRef<Labelled> factors, const std::string &kept) {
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
  Access accumulator{c.full(shape, type, 0), c.loops(0, int64_t(kept.size()))};
  Value total = c.generic(int64_t(loops.size()), reads, accumulator, [&](const Nums &v) {
    return v.back() + (v.size() > 2 ? v[0].to(type) * v[1].to(type) : v[0].to(type));
  });
  return {c.convert(total, c.element()), kept};
}

/// Multiplies from left to right, and accumulator over a label as soon as nothing later has it.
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
    factors[1] = contractFactors(c, ArrayRef(factors).take_front(2), kept);
    factors.erase(factors.begin());
  }
  return contractFactors(c, factors, result).tensor;
}

/// The log-sum-exp as each of PyTorch's kernels returns it. It is 0 for a query that sees no key.
Value logSumExp(Call &c, Value exact) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Value rows = c.map(exact, elementOf(exact),
                     [&](const Nums &v) { return select(equal(v[0], -infinity), 0, v[0]); });
  int64_t last = rankOf(rows) - 1;
  if (c.stem() == "_scaled_dot_product_efficient_attention") {
    constexpr int64_t alignment = 32;
    Num queries = c.size(rows, last);
    if (!c.flag(4))
      return c.slice(rows, last, 0, 0);
    return c.pad(rows, {0}, {ceilDiv(queries, alignment) * alignment - queries}, infinity);
  }
  // cuDNN's has a last size of 1, in newer releases.
  auto stated = dyn_cast<RankedTensorType>(c.op->getResult(1).getType());
  return stated && stated.getRank() > rankOf(rows) ? c.unsqueeze(rows, last + 1) : rows;
}

/// A null `mask`, and operands past the end, stand for none.
Results attention(Call &c, Value mask, unsigned dropoutAt, unsigned causalAt, unsigned scaleAt) {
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
  RankedTensorType result = typeOf(query).clone(shape), rows;
  if (c.op->getNumResults() > 1 && c.isUsed(1))
    rows = result.clone(ArrayRef(shape).drop_back(), computeType(elementOf(query)));
  auto op =
      ir::AttentionOp::create(c.b, result, rows, query, key, value, mask, scale, c.flag(causalAt));
  return {op.getResult(), rows ? logSumExp(c, op.getLogSumExp()) : Value()};
}

// clang-format off
constexpr Rule rules[] = {
    {"mm bmm matmul mv dot _int_mm",
     [](Call &c) -> Results { return withBias(c, matmul(c, c.tensor(0), c.tensor(1)), nullptr); }},
    {"addmm baddbmm addmv", addMatmul},
    {"linear", linear},
    {"_scaled_mm", scaledMatmul},
    {"_scaled_mm_v2", scaledMatmulByRecipe},
    {"_grouped_mm", groupedMatmul},
    {"einsum", einsum},
    {"outer", [](Call &c) -> Results {
       return c.map({c.unsqueeze(c.tensor(0), 1), c.tensor(1)}, c.element(),
                    [](const Nums &v) { return v[0] * v[1]; }); }},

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

ArrayRef<Rule> matmulRules() { return rules; }

} // namespace tw::input::torch
