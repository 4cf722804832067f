// Polynomial arithmetic, substitution and shapes. IndexBounds.cpp has what depends on ranges.
#include "compiler/kernel/index/Index.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

using llvm::ArrayRef;
using llvm::SmallVector;

namespace tw::kernel {
namespace {

int64_t wrappingAdd(int64_t a, int64_t b) { return int64_t(uint64_t(a) + uint64_t(b)); }
int64_t wrappingMul(int64_t a, int64_t b) { return int64_t(uint64_t(a) * uint64_t(b)); }

std::strong_ordering compareFactors(const Term &a, const Term &b) {
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(),
                                                b.factors.begin(), b.factors.end());
}

} // namespace

struct Index::Sum {
  SmallVector<Term, 2> terms;
  LoopSet loops;
  llvm::hash_code hash = 0;
};

Index Index::make(std::vector<Term> terms, int64_t offset) {
  llvm::sort(terms, [](const Term &a, const Term &b) { return compareFactors(a, b) < 0; });
  Sum sum;
  for (Term &term : terms) {
    if (term.factors.empty())
      offset = wrappingAdd(offset, term.coefficient);
    else if (!sum.terms.empty() && compareFactors(sum.terms.back(), term) == 0)
      sum.terms.back().coefficient = wrappingAdd(sum.terms.back().coefficient, term.coefficient);
    else
      sum.terms.push_back(std::move(term));
  }
  llvm::erase_if(sum.terms, [](const Term &term) { return term.coefficient == 0; });
  Index result(offset);
  if (sum.terms.empty())
    return result;
  for (const Term &term : sum.terms) {
    sum.hash = llvm::hash_combine(sum.hash, term.coefficient);
    for (const Atom &atom : term.factors) {
      sum.hash = llvm::hash_combine(sum.hash, atom.kind, atom.id, atom.bound, atom.numerator);
      sum.loops |= atom.numerator.loops();
      if (atom.kind == Atom::Loop)
        sum.loops.set(atom.loop());
    }
  }
  result.sum = std::make_shared<const Sum>(std::move(sum));
  return result;
}

Index Index::make(Atom atom) { return make({Term{1, {std::move(atom)}}}, 0); }
Index Index::of(const Term &term) { return make({term}, 0); }
Index Atom::index() const { return Index::of({1, {*this}}); }
Index Index::symbol(unsigned id) { return make({Atom::Symbol, id}); }

Index Index::loop(LoopId id, const Index &extent) {
  return extent == 1 ? Index(0) : make(Atom::ofLoop(id, extent));
}

Index Index::data(unsigned position, const Index &extent) {
  return extent == 1 ? Index(0) : make({Atom::Data, position, extent});
}

Index operator+(const Index &a, const Index &b) {
  int64_t offset = wrappingAdd(a.constantTerm, b.constantTerm);
  if (!a.sum || !b.sum) {
    Index result = a.sum ? a : b;
    result.constantTerm = offset;
    return result;
  }
  std::vector<Term> terms = a.terms().vec();
  llvm::append_range(terms, b.terms());
  return Index::make(std::move(terms), offset);
}

Index operator*(const Index &a, const Index &b) {
  if (!a.sum && !b.sum)
    return wrappingMul(a.constantTerm, b.constantTerm);
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  std::vector<Term> terms;
  for (const Term &x : a.terms()) {
    terms.push_back({wrappingMul(x.coefficient, b.constantTerm), x.factors});
    for (const Term &y : b.terms()) {
      Term &term = terms.emplace_back(Term{wrappingMul(x.coefficient, y.coefficient), x.factors});
      llvm::append_range(term.factors, y.factors);
      llvm::sort(term.factors);
    }
  }
  for (const Term &y : b.terms())
    terms.push_back({wrappingMul(y.coefficient, a.constantTerm), y.factors});
  return Index::make(std::move(terms), wrappingMul(a.constantTerm, b.constantTerm));
}

std::strong_ordering operator<=>(const Index &a, const Index &b) {
  if (a.sum != b.sum) {
    auto order = std::lexicographical_compare_three_way(
        a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
        [](const Term &x, const Term &y) {
          auto byFactors = compareFactors(x, y);
          return byFactors != 0 ? byFactors : x.coefficient <=> y.coefficient;
        });
    if (order != 0)
      return order;
  }
  return a.constantTerm <=> b.constantTerm;
}

llvm::hash_code hash_value(const Index &index) {
  return llvm::hash_combine(index.sum ? index.sum->hash : llvm::hash_code(0), index.constantTerm);
}

ArrayRef<Term> Index::terms() const { return sum ? ArrayRef<Term>(sum->terms) : ArrayRef<Term>(); }
LoopSet Index::loops() const { return sum ? sum->loops : LoopSet(); }

std::optional<int64_t> Index::constant() const {
  return sum ? std::nullopt : std::optional(constantTerm);
}

const Atom *Index::asAtom() const {
  if (constantTerm != 0 || terms().size() != 1)
    return nullptr;
  const Term &term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.data() : nullptr;
}

std::optional<Index> Index::stride(LoopId loop) const {
  Index result;
  for (Term term : terms()) {
    if (!of(term).uses(loop))
      continue;
    auto *factor = llvm::find_if(term.factors, [&](const Atom &atom) { return atom.is(loop); });
    if (factor == term.factors.end())
      return std::nullopt;
    term.factors.erase(factor);
    result = result + of(term);
  }
  return result.loops().any() ? std::nullopt : std::optional(result);
}

int64_t Index::alignment() const {
  int64_t result = std::abs(constantTerm);
  for (const Term &term : terms())
    result = std::gcd(result, term.coefficient);
  return result;
}

void Index::walk(llvm::function_ref<void(const Atom &)> visit) const {
  for (const Term &term : terms())
    for (const Atom &atom : term.factors) {
      atom.numerator.walk(visit);
      atom.bound.walk(visit);
      visit(atom);
    }
}

Index Index::substitute(llvm::function_ref<std::optional<Index>(const Atom &)> replacement) const {
  auto rewrite = [&](const Atom &atom) -> std::optional<Index> {
    if (std::optional<Index> replaced = replacement(atom))
      return replaced;
    Index bound = atom.bound.substitute(replacement);
    Index numerator = atom.numerator.substitute(replacement);
    if (bound == atom.bound && numerator == atom.numerator)
      return std::nullopt;
    if (atom.kind == Atom::Quotient)
      return numerator.floorDiv(bound);
    return atom.kind == Atom::Loop ? loop(atom.loop(), bound) : data(atom.id, bound);
  };
  bool changed = false;
  std::vector<Term> result;
  for (const Term &term : terms()) {
    Term kept{term.coefficient, {}};
    std::optional<Index> scale;
    for (const Atom &atom : term.factors) {
      if (std::optional<Index> replaced = rewrite(atom))
        scale = scale.value_or(1) * *replaced;
      else
        kept.factors.push_back(atom);
    }
    if (!scale) {
      result.push_back(term);
      continue;
    }
    changed = true;
    Index expanded = of(kept) * *scale;
    llvm::append_range(result, expanded.terms());
    result.push_back({expanded.constantTerm, {}});
  }
  return changed ? make(std::move(result), constantTerm) : *this;
}

Index Index::substitute(LoopId loop, const Index &value) const {
  if (!uses(loop))
    return *this;
  return substitute(
      [&](const Atom &atom) { return atom.is(loop) ? std::optional(value) : std::nullopt; });
}

LoopSet setOf(ArrayRef<Loop> loops) {
  LoopSet set;
  for (const Loop &loop : loops)
    set.set(loop.id);
  return set;
}

Loops filter(ArrayRef<Loop> loops, LoopSet set) {
  return llvm::filter_to_vector<4>(loops, [&](const Loop &loop) { return set[loop.id]; });
}

Shape extentsOf(ArrayRef<Loop> loops) {
  return llvm::map_to_vector<4>(loops, [](const Loop &loop) { return loop.extent; });
}

Shape indicesOf(ArrayRef<Loop> loops) {
  return llvm::map_to_vector<4>(loops, [](const Loop &loop) { return loop.index(); });
}

Index product(ArrayRef<Index> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Index(1), std::multiplies<>());
}

double estimate(ArrayRef<Loop> loops) {
  double count = 1;
  for (const Loop &loop : loops)
    count *= double(loop.extent.valueOr(assumedExtent));
  return count;
}

Index linearize(ArrayRef<Index> indices, ArrayRef<Index> shape) {
  Index offset;
  for (auto [index, size] : llvm::zip_equal(indices, shape))
    offset = offset * size + index;
  return offset;
}

Shape delinearize(const Index &offset, ArrayRef<Index> shape) {
  Shape indices(shape.size());
  const auto *first = llvm::find_if(shape, [](const Index &size) { return size != 1; });
  size_t slowest = first == shape.end() ? 0 : first - shape.begin();
  Index rest = offset;
  for (size_t i = shape.size(); i-- > slowest;) {
    Index quotient = i == slowest ? Index(0) : rest.floorDiv(shape[i]);
    indices[i] = rest - quotient * shape[i];
    rest = quotient;
  }
  return indices;
}

Shape reshape(ArrayRef<Index> indices, ArrayRef<Index> from, ArrayRef<Index> to) {
  // Dimensions are matched in the smallest groups of equal size. An index that is out of range
  // under a guard then stays in its own group, where it cannot spoil the others' simplification.
  Shape result;
  while (!to.empty()) {
    size_t taken = from.size(), given = to.size();
    for (size_t i = from.size(); i >= 1; --i)
      for (size_t j = to.size(); j >= 1; --j)
        if (product(from.take_front(i)) == product(to.take_front(j))) {
          taken = i;
          given = j;
        }
    Index offset = linearize(indices.take_front(taken), from.take_front(taken));
    llvm::append_range(result, delinearize(offset, to.take_front(given)));
    indices = indices.drop_front(taken);
    from = from.drop_front(taken);
    to = to.drop_front(given);
  }
  return result;
}

namespace {

/// Each loop of `index` with its stride, if the index is linear in all of them.
std::optional<SmallVector<std::pair<Loop, Index>>> stridesOf(const Index &index) {
  SmallVector<std::pair<Loop, Index>> strides;
  LoopSet seen;
  bool linear = true;
  index.walk([&](const Atom &atom) {
    linear &= atom.kind != Atom::Data;
    if (atom.kind != Atom::Loop || seen[atom.loop()])
      return;
    seen.set(atom.loop());
    std::optional<Index> stride = index.stride(atom.loop());
    linear &= stride.has_value();
    strides.push_back({{atom.loop(), atom.bound}, stride.value_or(0)});
  });
  return linear ? std::optional(strides) : std::nullopt;
}

} // namespace

std::optional<Loops> digitsOf(const Index &index) {
  auto strides = stridesOf(index);
  if (!strides)
    return std::nullopt;
  Loops digits;
  for (Index weight = 1; !strides->empty();) {
    auto *next = llvm::find_if(*strides, [&](auto &entry) { return entry.second == weight; });
    if (next == strides->end())
      return std::nullopt;
    digits.insert(digits.begin(), next->first);
    weight = weight * next->first.extent;
    strides->erase(next);
  }
  bool exact = linearize(indicesOf(digits), extentsOf(digits)) == index;
  return exact ? std::optional(digits) : std::nullopt;
}

bool isInjective(const Index &index) {
  auto strides = stridesOf(index);
  if (!strides)
    return false;
  for (auto &[loop, stride] : *strides)
    if (!stride.isNonNegative())
      stride = stride * -1;
  // Some loop's step must be larger than the reach of all the others, and so on down.
  while (strides->size() > 1) {
    Index reach;
    for (auto &[loop, stride] : *strides)
      reach = reach + stride * (loop.extent - 1);
    auto *slowest = llvm::find_if(*strides, [&](auto &entry) {
      return (reach - entry.second * (entry.first.extent - 1)).isBelow(entry.second);
    });
    if (slowest == strides->end())
      return false;
    strides->erase(slowest);
  }
  return true;
}

} // namespace tw::kernel
