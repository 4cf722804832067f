// What a kernel computes for one point of its iteration space, as a graph of scalar expressions.
//
// Expressions are immutable and unique in their Pool, so equal ones are one pointer. They have no
// scopes: each knows which loops it varies with, and emitters place it accordingly. Fusing two
// kernels is therefore substitution, and the maximum that a softmax needs twice is computed once.
#pragma once

#include "compiler/kernel/index/Index.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OperationSupport.h"
#include "llvm/ADT/DenseMap.h"

#include <unordered_map>

namespace tw::kernel {

enum class Combiner : uint8_t {
  Add,
  Mul,
  And,
  Or,
  Xor,
  MinS,
  MinU,
  MaxS,
  MaxU,
  Minimum,
  Maximum,
  MinNum,
  MaxNum
};

/// How a reduction combines tuples of values. Tuples.h defines each.
enum class TupleCombiner : uint8_t { Softmax };

struct Node;
using Expr = const Node *;
using Exprs = llvm::SmallVector<Expr, 4>;
/// A flat array in device memory. Each access gives the shape under which it sees it.
using BufferId = unsigned;

struct Node {
  enum Kind : uint8_t {
    Constant,    // attribute
    Scalar,      // the host integer `id`, of any sign, as an i64
    IndexOf,     // indices[0], wrapped to an i64; operands: data
    Within,      // 0 <= indices[0] < indices[1]
    Op,          // the arith or math op `name`, with `attribute` as its predicate
    Load,        // buffer `id`, zero where the guard is false; operands: guard, data
    Store,       // buffer `id`; operands: guard, value, data
    Report,      // a failed check; operands: guard, status address, assertion, value, bound
    Reduce,      // operands[0] over `loops` in any order, with Combiner `id`
    TupleReduce, // the same for all operands together, with TupleCombiner `id`; see Tuples.h
    Fold,        // a loop in order, at `level`; operands: initial values, next values, condition
    Scan,        // a tuple: the terms of `loops` up to number indices[0], combined at `level`
    Sort,        // the iteration of `loops` that comes at indices[0] when sorted by operands[0]
    Carry,       // the value at `position` in the enclosing Fold or Scan of that `level`
    Result,      // the value at `position` of the TupleReduce, Fold or Scan operands[0]
  };
  Kind kind;
  mlir::Type type;
  Exprs operands;
  unsigned id = 0;
  LoopId level;
  unsigned position = 0;
  mlir::Attribute attribute;
  std::optional<mlir::OperationName> name;
  Shape indices;
  Shape shape;
  /// A fold without loops repeats while its condition holds.
  Loops loops;

  // The pool derives the rest.
  /// The loops and carry levels that the value varies with.
  LoopSet varies;
  /// The extent of the lane loop if it is among them, or else 1.
  int64_t width = 1;

  template <typename... Ops>
  bool is() const {
    return kind == Op && ((name->getTypeID() == mlir::TypeID::get<Ops>()) || ...);
  }
  bool isAccess() const { return kind == Load || kind == Store; }
  /// Whether it is done for its effect, where its guard holds, and has no value.
  bool isEffect() const { return kind == Store || kind == Report; }
  bool isLoop() const {
    return kind == Reduce || kind == TupleReduce || kind == Fold || kind == Scan || kind == Sort;
  }
  bool isTrue() const;
  bool isFalse() const { return type.isInteger(1) && isZero(); }
  /// Whether this is a constant with no bit set.
  bool isZero() const;
  Expr guard() const { return operands[0]; }
  Expr stored() const { return operands[1]; }
  /// The operands that Data atoms refer to.
  llvm::ArrayRef<Expr> data() const;
  Index offset() const { return linearize(indices, shape); }
  Combiner combiner() const { return Combiner(id); }
  TupleCombiner tupleCombiner() const { return TupleCombiner(id); }
  llvm::ArrayRef<Expr> initial() const { return llvm::ArrayRef(operands).take_front(carried()); }
  llvm::ArrayRef<Expr> next() const { return llvm::ArrayRef(operands).slice(carried(), carried()); }
  Expr condition() const { return operands.back(); }
  unsigned carried() const { return operands.size() / 2; }
  /// The loops and the carry level that a reduction or fold binds.
  LoopSet bound() const;
};

class Pool {
public:
  explicit Pool(mlir::MLIRContext *context) : context(context) {}
  Pool(const Pool &) = delete;

  /// The unique, simplified form of `node`.
  Expr make(Node node);

  Expr constant(mlir::TypedAttr value);
  Expr integer(mlir::Type type, int64_t value);
  Expr real(mlir::Type type, double value);
  Expr zero(mlir::Type type);
  Expr truth(bool value) { return integer(intType(1), value); }
  Expr indexOf(const Index &index, llvm::ArrayRef<Expr> data = {});
  Expr within(const Index &index, const Index &bound);
  Expr op(llvm::StringRef name, mlir::Type type, llvm::ArrayRef<Expr> operands,
          mlir::Attribute predicate = {});
  template <typename Op>
  Expr op(mlir::Type type, llvm::ArrayRef<Expr> operands, mlir::Attribute predicate = {}) {
    return op(Op::getOperationName(), type, operands, predicate);
  }
  Expr both(Expr a, Expr b);
  Expr select(Expr condition, Expr whenTrue, Expr whenFalse);
  /// Widens or narrows between two floats or two integers.
  Expr resize(Expr value, mlir::Type type, bool isSigned = true);
  Expr load(BufferId buffer, mlir::Type type, Shape shape, Shape indices, Expr guard = nullptr,
            llvm::ArrayRef<Expr> data = {});
  Expr store(BufferId buffer, Expr value, Shape shape, Shape indices, Expr guard = nullptr,
             llvm::ArrayRef<Expr> data = {});
  Expr reduce(Combiner combiner, Loops loops, Expr value);
  Expr combine(Combiner combiner, Expr a, Expr b);
  Expr identity(Combiner combiner, mlir::Type type);
  /// `precision`, if given, is a narrower type that the combiner may round to; see Tuples.h.
  Expr reduce(TupleCombiner combiner, Loops loops, llvm::ArrayRef<Expr> terms,
              mlir::Type precision = {});
  /// `body` is the initial values, the next values and the condition.
  Expr fold(LoopId level, Loops loops, llvm::ArrayRef<Expr> body);
  Expr carry(LoopId level, unsigned position, mlir::Type type);
  /// One of the values of a TupleReduce, Fold or Scan.
  Expr result(Expr loop, unsigned position);

  mlir::Type intType(unsigned bits) const { return mlir::IntegerType::get(context, bits); }

  /// Buffers and symbols stand for values of the host program. A null value gets a fresh number.
  BufferId buffer(mlir::Value value = {}) { return number(value); }
  Index symbol(mlir::Value value) { return Index::symbol(number(value)); }
  unsigned number(mlir::Value value);
  mlir::Value valueOf(unsigned number) const { return values[number]; }
  void assign(unsigned number, mlir::Value value);

  /// The expressions that it holds.
  size_t size() const { return unique.size(); }
  /// Frees every expression that `roots` do not need. Pointers to those must not be used again.
  void keepOnly(llvm::ArrayRef<Expr> roots);

  mlir::MLIRContext *const context;

private:
  Expr simplify(Node &node);
  Expr simplifyOp(const Node &node);

  std::unordered_multimap<size_t, Node> unique;
  std::vector<mlir::Value> values;
  llvm::DenseMap<mlir::Value, unsigned> numbers;
};

/// The arith op that applies `combiner` to values of `type`.
llvm::StringRef opNameOf(Combiner combiner, mlir::Type type);
/// The combiner that `expr` applies to its two operands.
std::optional<Combiner> combinerOf(Expr expr);
/// Whether it is either maximum of floats.
inline bool isMaximum(std::optional<Combiner> combiner) {
  return combiner == Combiner::MaxNum || combiner == Combiner::Maximum;
}

/// Every expression that `roots` need, each once, operands first.
std::vector<Expr> postOrder(llvm::ArrayRef<Expr> roots);

/// The reductions and folds among those.
Exprs loopsIn(llvm::ArrayRef<Expr> roots);
/// A rough count of the instructions for one evaluation, with loop bodies counted once.
int64_t costOf(llvm::ArrayRef<Expr> roots);

/// The bits that an element takes in memory.
unsigned storageBits(mlir::Type type);

} // namespace tw::kernel
