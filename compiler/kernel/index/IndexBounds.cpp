// Ranges of indices, and the division rules that rest on them.
#include "compiler/kernel/index/Index.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using llvm::SmallVector;

namespace tw::kernel {
namespace {

constexpr int64_t unbounded = Interval::unbounded;

int64_t saturate(__int128 value) {
  return int64_t(std::clamp<__int128>(value, -unbounded, unbounded));
}

Interval add(Interval a, Interval b) {
  bool noLow = a.low == -unbounded || b.low == -unbounded;
  bool noHigh = a.high == unbounded || b.high == unbounded;
  return {noLow ? -unbounded : saturate(__int128(a.low) + b.low),
          noHigh ? unbounded : saturate(__int128(a.high) + b.high)};
}

Interval multiply(Interval a, Interval b) {
  auto [low, high] = std::minmax({__int128(a.low) * b.low, __int128(a.low) * b.high,
                                  __int128(a.high) * b.low, __int128(a.high) * b.high});
  return {saturate(low), saturate(high)};
}

Interval divide(Interval numerator, Interval divisor) {
  auto quotient = [](int64_t n, int64_t d) {
    return std::abs(n) == unbounded ? n : llvm::divideFloorSigned(n, std::max<int64_t>(d, 1));
  };
  return {quotient(numerator.low, numerator.low < 0 ? divisor.low : divisor.high),
          quotient(numerator.high, numerator.high < 0 ? divisor.high : divisor.low)};
}

Interval intervalOf(const Atom &atom) {
  if (atom.kind == Atom::Symbol)
    return {0, unbounded};
  Interval bound = atom.bound.interval();
  if (atom.kind == Atom::Quotient)
    return divide(atom.numerator.interval(), bound);
  return {0, bound.high == unbounded ? unbounded : std::max<int64_t>(bound.high - 1, 0)};
}

/// The terms with the constant one among them.
SmallVector<Term> allTerms(const Index &index) {
  SmallVector<Term> terms(index.terms());
  if (index.offset() != 0)
    terms.push_back({index.offset(), {}});
  return terms;
}

std::optional<Term> divideTerm(Term term, const Term &divisor) {
  if (term.coefficient % divisor.coefficient != 0)
    return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const Atom &factor : divisor.factors) {
    auto *found = llvm::find(term.factors, factor);
    if (found == term.factors.end())
      return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

Term commonFactor(const Term &a, const Term &b) {
  Term common{std::gcd(a.coefficient, b.coefficient), {}};
  std::set_intersection(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                        std::back_inserter(common.factors));
  return common;
}

/// The q that leaves the least in `index - q * divisor`.
Index wholePart(const Index &index, const Index &divisor) {
  if (auto constant = divisor.constant()) {
    Index quotient = llvm::divideFloorSigned(index.offset(), *constant);
    for (const Term &term : index.terms())
      if (auto part = divideTerm(term, {*constant, {}}))
        quotient = quotient + Index::of(*part);
    return quotient;
  }
  const Term &leading = *llvm::max_element(divisor.terms(), [](const Term &a, const Term &b) {
    return a.factors.size() < b.factors.size();
  });
  Index quotient;
  for (const Term &term : index.terms())
    if (auto part = divideTerm(term, leading)) {
      Index larger = quotient + Index::of(*part);
      if (allTerms(index - larger * divisor).size() < allTerms(index - quotient * divisor).size())
        quotient = larger;
    }
  return quotient;
}

/// A bound of `index` that no loop and no data appears in.
std::optional<Index> extreme(const Index &index, bool largest) {
  Index result = index.offset();
  for (const Term &term : index.terms()) {
    bool wantLargest = largest == (term.coefficient > 0);
    Index part = term.coefficient;
    for (const Atom &atom : term.factors) {
      if (term.factors.size() > 1 && intervalOf(atom).low < 0)
        return std::nullopt;
      if (atom.kind == Atom::Symbol) {
        part = part * atom.index();
      } else if (atom.kind != Atom::Quotient) {
        part = part * (wantLargest ? atom.bound - 1 : 0);
      } else if (auto numerator = extreme(atom.numerator, wantLargest)) {
        part =
            part * (*numerator == atom.numerator ? atom.index() : numerator->floorDiv(atom.bound));
      } else {
        return std::nullopt;
      }
    }
    result = result + part;
  }
  return result;
}

std::pair<Index, Index> reachOf(const Atom &atom) {
  if (atom.kind != Atom::Quotient)
    return {0, atom.kind == Atom::Symbol ? atom.index() : atom.bound.reach().second};
  auto [below, above] = atom.numerator.reach();
  int64_t least = atom.bound.valueOr(1);
  return {below.ceilDiv(least), above.floorDiv(least)};
}

/// Whether x/a + y may be divided as x + a*y. That numerator is `a` times the original, and must
/// not outgrow a GPU's 32-bit indices for it.
bool mayJoin(const Atom &inner, const Index &y) {
  if (y == 0)
    return true;
  if (!inner.bound.isConstant())
    return false;
  Interval added = multiply(y.interval(), inner.bound.interval());
  return added.isInside(1 << 24) || add(added, inner.numerator.interval()).isInside(1 << 30);
}

} // namespace

std::pair<Index, Index> Index::reach() const {
  if (Interval range = interval(); range.isInside(unbounded))
    return {std::max<int64_t>(-range.low, 0), std::max<int64_t>(range.high, 0)};
  // Bounded terms are taken together, as those of a remainder nearly cancel.
  Index below, above, bounded = constantTerm;
  for (const Term &term : terms()) {
    if ((bounded + of(term)).interval().isInside(unbounded)) {
      bounded = bounded + of(term);
      continue;
    }
    Index negative = std::max<int64_t>(-term.coefficient, 0);
    Index positive = std::max<int64_t>(term.coefficient, 0);
    for (const Atom &atom : term.factors) {
      auto [low, high] = reachOf(atom);
      std::tie(negative, positive) =
          std::pair(negative * high + positive * low, positive * high + negative * low);
    }
    below = below + negative;
    above = above + positive;
  }
  Interval rest = bounded.interval();
  return {isNonNegative() ? 0 : below + std::max<int64_t>(-rest.low, 0),
          above + std::max<int64_t>(rest.high, 0)};
}

Interval Index::interval() const {
  Interval result{saturate(constantTerm), saturate(constantTerm)};
  for (const Term &term : terms()) {
    Interval part{saturate(term.coefficient), saturate(term.coefficient)};
    for (const Atom &atom : term.factors)
      part = multiply(part, intervalOf(atom));
    result = add(result, part);
  }
  // Term by term, x - 8*(x/8) looks as wide as x. Take such a remainder out and bound it alone.
  for (const Term &term : terms()) {
    const Atom &atom = term.factors[0];
    int64_t divisor = atom.bound.valueOr(0);
    if (term.factors.size() != 1 || atom.kind != Atom::Quotient || divisor == 0 ||
        term.coefficient % divisor != 0)
      continue;
    int64_t scale = -term.coefficient / divisor;
    Index rest = *this - of(term) - atom.numerator * scale;
    if (rest.terms().size() >= terms().size())
      continue;
    Interval other = add(rest.interval(), multiply({scale, scale}, {0, divisor - 1}));
    return {std::max(result.low, other.low), std::min(result.high, other.high)};
  }
  return result;
}

bool Index::isNonNegative() const {
  Interval range = interval();
  if (range.low != -unbounded)
    return range.low >= 0;
  std::optional<Index> least = extreme(*this, false);
  return least && least->interval().low >= 0;
}

std::optional<Index> Index::exactDiv(const Index &divisor) const {
  if (divisor.valueOr(1) <= 0)
    return std::nullopt;
  Index quotient = wholePart(*this, divisor);
  return quotient * divisor == *this ? std::optional(quotient) : std::nullopt;
}

std::pair<Index, Index> Index::coarsen(const Index &bound) const {
  SmallVector<Term> boundTerms = allTerms(bound);
  for (const Term &term : terms()) {
    Term common = term;
    for (const Term &other : boundTerms)
      common = commonFactor(common, other);
    Index unit = of(common);
    if (boundTerms.empty() || unit == 1)
      continue;
    Index big = wholePart(*this, unit);
    std::optional<Index> smallerBound = bound.exactDiv(unit);
    // A symbolic unit may be zero, but only where `small < unit` says that nothing runs.
    if (smallerBound && (*this - big * unit).isWithin(unit) &&
        (unit.isConstant() || *this != big * unit))
      return big.coarsen(*smallerBound);
  }
  return {*this, bound};
}

Index Index::floorDiv(const Index &divisor) const {
  if (divisor.valueOr(2) <= 1)
    return *this;
  Index whole = wholePart(*this, divisor);
  Index rest = *this - whole * divisor;
  if (Interval range = divide(rest.interval(), divisor.interval()); range.low == range.high)
    return whole + range.low;
  if (!divisor.isConstant() && rest.isWithin(divisor))
    return whole;
  if (auto [big, smaller] = rest.coarsen(divisor); smaller != divisor)
    return whole + big.floorDiv(smaller);
  // (x/a + y) / b is (x + a*y) / (a*b).
  for (const Term &term : rest.terms()) {
    const Atom &inner = term.factors[0];
    if (term.coefficient == 1 && term.factors.size() == 1 && inner.kind == Atom::Quotient &&
        mayJoin(inner, rest - of(term)))
      return whole +
             (inner.numerator + (rest - of(term)) * inner.bound).floorDiv(inner.bound * divisor);
  }
  return whole + make({Atom::Quotient, 0, divisor, rest});
}

} // namespace tw::kernel
