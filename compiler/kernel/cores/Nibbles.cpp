// The spelling does not matter, since this goes by values. A few short loops choose the nibble. At
// each of their iterations the shifts and selections are constant, so every bit of the result can
// be traced to a bit of a word.
#include "compiler/kernel/cores/Nibbles.h"

#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;

namespace tw::kernel {
namespace {

constexpr int nibbleBits = 4;
/// The nibbles of an i64.
constexpr int64_t mostPlaces = 16;

/// An integer, as the source of each of its bits: a bit of `word`, or a constant.
struct Bits {
  static constexpr int zero = -1, one = -2, unknown = -3;
  Expr word = nullptr;
  SmallVector<int> sources;

  static Bits of(const APInt &value) {
    Bits bits;
    for (unsigned i = 0; i < value.getBitWidth(); ++i)
      bits.sources.push_back(value[i] ? one : zero);
    return bits;
  }

  std::optional<APInt> constant() const {
    APInt value(sources.size(), 0);
    for (auto [i, source] : llvm::enumerate(sources)) {
      if (source != zero && source != one)
        return std::nullopt;
      value.setBitVal(i, source == one);
    }
    return value;
  }

  /// `width` bits from `first`, with zeros below the lowest bit and `fill` above the highest.
  Bits window(int64_t first, int64_t width, int fill) const {
    Bits moved{word};
    for (int64_t i = first; i < first + width; ++i)
      moved.sources.push_back(i < 0 ? zero : i < std::ssize(sources) ? sources[i] : fill);
    return moved;
  }

  /// Which nibble of `word` this is, extended with zeros or with its sign.
  std::optional<int> nibble(bool isSigned) const {
    int first = sources[0];
    if (first < 0 || first % nibbleBits != 0 || sources.size() < nibbleBits)
      return std::nullopt;
    int fill = isSigned ? first + nibbleBits - 1 : zero;
    for (auto [i, source] : llvm::enumerate(sources))
      if (source != (i < nibbleBits ? first + int(i) : fill))
        return std::nullopt;
    return first / nibbleBits;
  }
};

std::optional<APInt> folded(Expr op, const APInt &x, const APInt &y) {
  if (op->is<arith::CmpIOp>()) {
    auto predicate = arith::CmpIPredicate(cast<IntegerAttr>(op->attribute).getInt());
    return APInt(1, arith::applyCmpPredicate(predicate, x, y));
  }
  if (op->is<arith::AddIOp, arith::SubIOp>())
    return op->is<arith::AddIOp>() ? x + y : x - y;
  return op->is<arith::MulIOp>() ? std::optional(x * y) : std::nullopt;
}

class Tracer {
public:
  Bits operator()(Expr integer) {
    if (auto known = done.find(integer); known != done.end())
      return known->second;
    Bits bits = trace(integer);
    return done[integer] = bits;
  }

private:
  Bits trace(Expr expr) {
    int64_t width = expr->type.getIntOrFloatBitWidth();
    Bits unknown{nullptr, SmallVector<int>(width, Bits::unknown)};
    if (expr->kind == Node::Constant)
      return Bits::of(cast<IntegerAttr>(expr->attribute).getValue());
    if (expr->kind == Node::Load && width % 8 == 0)
      return {expr, llvm::to_vector(llvm::seq(int(width)))};
    if (expr->kind != Node::Op ||
        !llvm::all_of(expr->operands, [](Expr operand) { return operand->type.isInteger(); }))
      return unknown;

    Bits x = (*this)(expr->operands[0]), y = (*this)(expr->operands.back());
    std::optional<APInt> left = x.constant(), right = y.constant();
    int fill = expr->is<arith::ExtSIOp, arith::ShRSIOp>() ? x.sources.back() : Bits::zero;
    if (expr->is<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>())
      return x.window(0, width, fill);
    if (expr->is<arith::SelectOp>())
      return !left ? unknown : left->isZero() ? y : (*this)(expr->operands[1]);
    if (expr->is<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>() && right && right->ult(width)) {
      auto distance = int64_t(right->getZExtValue());
      return x.window(expr->is<arith::ShLIOp>() ? -distance : distance, width, fill);
    }
    if (expr->is<arith::AndIOp>() && (left || right)) {
      Bits masked = right ? x : y;
      for (auto [i, source] : llvm::enumerate(masked.sources))
        source = (right ? *right : *left)[i] ? source : Bits::zero;
      return masked;
    }
    std::optional<APInt> value = left && right ? folded(expr, *left, *right) : std::nullopt;
    return value ? Bits::of(*value) : unknown;
  }

  DenseMap<Expr, Bits> done;
};

/// The loops whose numbers `expr` computes with or tests, rather than loads by.
Loops choosingLoops(Expr expr) {
  Loops loops;
  for (Expr part : postOrder(expr))
    if (part->kind == Node::IndexOf || part->kind == Node::Within)
      part->indices[0].walk([&](const Atom &atom) {
        if (atom.kind == Atom::Loop && !setOf(loops)[atom.loop()])
          loops.push_back({atom.loop(), atom.bound});
      });
  return loops;
}

/// Finds one expression for what is given as a case for each iteration of `loops`.
class Merger {
public:
  Merger(Pool &pool, Loops loops) : pool(pool), loops(std::move(loops)) {}

  Expr operator()(ArrayRef<Expr> cases) {
    if (llvm::all_equal(cases))
      return cases[0];
    if (--budget < 0)
      return nullptr;
    if (cases[0]->type.isInteger())
      for (bool isSigned : {false, true})
        if (Expr load = asNibble(cases, isSigned))
          return pool.resize(load, cases[0]->type, isSigned);
    return mergeOperands(cases);
  }

private:
  Expr asNibble(ArrayRef<Expr> cases, bool isSigned) {
    Expr word = trace(cases[0]).word;
    SmallVector<int> places;
    for (Expr each : cases) {
      Bits bits = trace(each);
      std::optional<int> place = bits.nibble(isSigned);
      if (!place || bits.word != word)
        return nullptr;
      places.push_back(*place);
    }
    std::optional<Index> place = indexFor(places);
    if (!place)
      return nullptr;
    Shape shape = word->shape, indices = word->indices;
    shape.push_back(storageBits(word->type) / nibbleBits);
    indices.push_back(*place);
    return pool.load(word->id, pool.intType(nibbleBits), shape, indices, word->guard(),
                     word->data());
  }

  /// Nothing unless each bit of the iteration's number moves the place by a fixed amount.
  std::optional<Index> indexFor(ArrayRef<int> places) const {
    Index number = linearize(indicesOf(loops), extentsOf(loops)), place = places[0];
    for (size_t bit = 1; bit < places.size(); bit *= 2) {
      int step = places[bit] - places[0];
      for (size_t lower = 0; lower < bit; ++lower)
        if (places[bit + lower] != places[lower] + step)
          return std::nullopt;
      place = place + number.floorDiv(int64_t(bit)).mod(2) * step;
    }
    return place;
  }

  /// Programs also convert each half of a byte, or look it up, before they interleave the two.
  Expr mergeOperands(ArrayRef<Expr> cases) {
    auto formOf = [](Expr x) {
      return std::tuple(x->kind, x->type, x->name, x->attribute, x->id, x->indices, x->shape,
                        x->operands.size());
    };
    if (cases[0]->isLoop() ||
        !llvm::all_of(cases, [&](Expr each) { return formOf(each) == formOf(cases[0]); }))
      return nullptr;
    Node node = *cases[0];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      node.operands[i] =
          (*this)(llvm::map_to_vector(cases, [&](Expr each) { return each->operands[i]; }));
      if (!node.operands[i])
        return nullptr;
    }
    return pool.make(std::move(node));
  }

  Pool &pool;
  Loops loops;
  Tracer trace;
  int budget = 64;
};

/// `expr` with a load in place of its choice of a nibble, or null.
Expr merged(Pool &pool, Expr expr) {
  Loops loops = choosingLoops(expr);
  int64_t count = tripCount(loops).valueOr(0);
  if (count < 2 || count > mostPlaces || !llvm::isPowerOf2_64(count))
    return nullptr;
  Exprs cases;
  for (int64_t i = 0; i < count; ++i)
    cases.push_back(Rewriter(pool).set(loops, i)(expr));
  return llvm::all_equal(cases) ? nullptr : Merger(pool, loops)(cases);
}

Expr withNibbleLoads(Pool &pool, Expr operand) {
  Rewriter rewriter(pool);
  for (Expr expr : postOrder(operand))
    if (expr->is<arith::SelectOp, arith::AndIOp, arith::TruncIOp, arith::ShRSIOp, arith::ShRUIOp>())
      if (Expr simpler = merged(pool, expr))
        rewriter.replace(expr, simpler);
  return rewriter(operand);
}

} // namespace

void readAsNibbles(Kernel &kernel, Pool &pool) {
  std::optional<Contraction> c = matchContractionOrSiblings(kernel);
  if (!c)
    return;
  Rewriter sums(pool);
  for (auto [accumulator, given] : c->products()) {
    Exprs factors{withNibbleLoads(pool, c->lhs), withNibbleLoads(pool, given)};
    if (factors == Exprs{c->lhs, given})
      continue;
    // Where the earlier element is in the high bits, the sum takes the later one first.
    for (const Loop &loop : c->k)
      if (llvm::any_of(factors,
                       [&](Expr factor) {
                         Expr nibbles = nibblesOf(factor);
                         return nibbles &&
                                nibbles->offset().stride(loop.id).value_or(0).valueOr(0) < 0;
                       }) &&
          c->siblings.empty())
        factors = Rewriter(pool).set(loop, loop.extent - 1 - loop.index())(factors);
    Expr term = pool.combine(Combiner::Mul, factors[0], factors[1]);
    sums.replace(accumulator, pool.reduce(Combiner::Add, accumulator->loops, term));
  }
  Exprs before = std::exchange(kernel.stores, sums(kernel.stores));
  if (kernel.stores != before)
    splitDividedLoops(kernel, pool);
}

Expr nibblesOf(Expr operand) {
  for (Expr load : loadsOf(operand))
    if (load->type.isInteger(nibbleBits) && load->varies == operand->varies)
      return load;
  return nullptr;
}

bool isDequantised(Expr operand) {
  auto isSource = [&](Expr part) {
    if (part->varies != operand->varies)
      return false;
    if (part->kind == Node::Load)
      return part->type.isInteger() && storageBits(part->type) <= 8;
    // The distances may be data, as in most implementations of GPTQ.
    return part->is<arith::ShRSIOp, arith::ShRUIOp>() &&
           part->operands[0]->varies != part->varies &&
           llvm::all_of(loadsOf(part), [](Expr load) { return load->type.isInteger(); });
  };
  auto isWide = [&](Expr load) {
    return load->varies == operand->varies && load->data().empty() && storageBits(load->type) > 8;
  };
  return isa<FloatType>(operand->type) && llvm::any_of(postOrder(operand), isSource) &&
         llvm::none_of(loadsOf(operand), isWide);
}

} // namespace tw::kernel
