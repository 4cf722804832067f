// The index algebra: integer polynomials over sizes, loops and floor divisions.
//
// An Index is always in normal form, so equal expressions are usually equal objects. There is no
// remainder: `x % 8` is `x - 8*(x/8)`, which makes a reshape and its inverse cancel by plain
// addition. Each loop carries its extent, so a division can drop what is too small to matter:
//
//   with i < 64 and j < 8:   (8*i + j) / 8 = i      (8*i + j) / 32 = i/4      8*(i/8) + i%8 = i
#pragma once

#include "compiler/kernel/index/LoopId.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <compare>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tw::kernel {

struct Atom;
struct Term;

/// Inclusive bounds. `unbounded` and its negation stand for the infinities.
struct Interval {
  static constexpr int64_t unbounded = int64_t(1) << 62;
  int64_t low = -unbounded;
  int64_t high = unbounded;
  /// Whether it lies strictly between -limit and limit.
  bool isInside(int64_t limit) const { return low > -limit && high < limit; }
};

class Index {
public:
  Index(int64_t value = 0) : constantTerm(value) {}
  /// An integer of the host program that is never negative.
  static Index symbol(unsigned id);
  /// A variable in [0, extent).
  static Index loop(LoopId id, const Index &extent);
  /// The user's data operand `position`, clamped to [0, extent).
  static Index data(unsigned position, const Index &extent);
  static Index of(const Term &term);

  friend Index operator+(const Index &a, const Index &b);
  friend Index operator*(const Index &a, const Index &b);
  friend Index operator-(const Index &a, const Index &b) { return a + b * -1; }
  /// The divisor must be positive wherever the result is used.
  Index floorDiv(const Index &divisor) const;
  Index ceilDiv(const Index &divisor) const { return (*this + divisor - 1).floorDiv(divisor); }
  Index mod(const Index &divisor) const { return *this - floorDiv(divisor) * divisor; }
  /// The quotient, if the polynomials divide.
  std::optional<Index> exactDiv(const Index &divisor) const;

  friend std::strong_ordering operator<=>(const Index &a, const Index &b);
  friend bool operator==(const Index &a, const Index &b) { return (a <=> b) == 0; }
  friend llvm::hash_code hash_value(const Index &index);

  /// The terms other than the constant one.
  llvm::ArrayRef<Term> terms() const;
  int64_t offset() const { return constantTerm; }
  bool isConstant() const { return !sum; }
  std::optional<int64_t> constant() const;
  /// The constant, or `guess` for a size that is known only at run time.
  int64_t valueOr(int64_t guess) const { return sum ? guess : constantTerm; }
  /// The atom, if this is exactly one.
  const Atom *asAtom() const;
  LoopSet loops() const;
  bool uses(LoopId loop) const { return loops()[loop]; }
  /// What one step of the loop adds, unless that varies with any loop.
  std::optional<Index> stride(LoopId loop) const;
  /// The largest number that provably divides this; 0 for zero.
  int64_t alignment() const;

  /// Visits every atom, those inside divisions and extents too.
  void walk(llvm::function_ref<void(const Atom &)> visit) const;
  /// Replaces the atoms for which `replacement` returns a value, and simplifies.
  Index substitute(llvm::function_ref<std::optional<Index>(const Atom &)> replacement) const;
  Index substitute(LoopId loop, const Index &value) const;

  Interval interval() const;
  /// Numbers free of loops and data, neither negative, such that -first <= this <= second.
  std::pair<Index, Index> reach() const;
  bool isNonNegative() const;
  bool isBelow(const Index &bound) const { return (bound - *this - 1).isNonNegative(); }
  bool isWithin(const Index &bound) const { return isNonNegative() && isBelow(bound); }

  /// For x = g*big + small with 0 <= small < g and g dividing `bound`: big and bound/g, for the
  /// largest such g. Neither x/bound nor 0 <= x < bound can tell the two pairs apart.
  std::pair<Index, Index> coarsen(const Index &bound) const;

private:
  struct Sum;
  static Index make(std::vector<Term> terms, int64_t offset);
  static Index make(Atom atom);

  std::shared_ptr<const Sum> sum;
  int64_t constantTerm;
};

struct Atom {
  enum Kind : uint8_t { Symbol, Loop, Data, Quotient };
  Kind kind;
  /// A symbol's number, or the position of data. For a loop, see `loop`.
  unsigned id = 0;
  /// The extent of a loop or of data; the divisor of a quotient.
  Index bound;
  Index numerator;

  friend std::strong_ordering operator<=>(const Atom &, const Atom &) = default;
  Index index() const;

  static Atom ofLoop(LoopId loop, Index extent) { return {Loop, loop.slot, std::move(extent)}; }
  bool is(LoopId loop) const { return kind == Loop && id == loop.slot; }
  LoopId loop() const {
    LoopId result;
    result.slot = id;
    return result;
  }
};

struct Term {
  int64_t coefficient;
  /// Sorted.
  llvm::SmallVector<Atom, 1> factors;
};

using Shape = llvm::SmallVector<Index, 4>;

struct Loop {
  LoopId id;
  Index extent;
  Index index() const { return Index::loop(id, extent); }
  friend bool operator==(const Loop &, const Loop &) = default;
};
using Loops = llvm::SmallVector<Loop, 4>;

LoopSet setOf(llvm::ArrayRef<Loop> loops);
/// Those of `loops` that are in `set`.
Loops filter(llvm::ArrayRef<Loop> loops, LoopSet set);
Shape extentsOf(llvm::ArrayRef<Loop> loops);
Shape indicesOf(llvm::ArrayRef<Loop> loops);
Index product(llvm::ArrayRef<Index> sizes);
inline Index tripCount(llvm::ArrayRef<Loop> loops) { return product(extentsOf(loops)); }

/// What planners take a size to be when it is known only at run time.
inline constexpr int64_t assumedExtent = 1024;
/// The product of the extents, with that assumption.
double estimate(llvm::ArrayRef<Loop> loops);

/// The row-major offset of `indices`.
Index linearize(llvm::ArrayRef<Index> indices, llvm::ArrayRef<Index> shape);
/// The indices at a row-major offset. The first is not reduced, so it shows an offset past the end.
Shape delinearize(const Index &offset, llvm::ArrayRef<Index> shape);
/// The indices in `to` of the element that has `indices` in `from`.
Shape reshape(llvm::ArrayRef<Index> indices, llvm::ArrayRef<Index> from, llvm::ArrayRef<Index> to);

/// The loops of `index`, slowest first, if it counts through them as the digits of one number.
std::optional<Loops> digitsOf(const Index &index);
/// Whether no two iterations give the same value, as far as can be proved.
bool isInjective(const Index &index);

} // namespace tw::kernel
