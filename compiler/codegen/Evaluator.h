// Turns kernel expressions into `arith`, `vector`, `scf` and LLVM memory ops.
//
// An emitter makes variables for its tiles, threads and steps, rewrites the kernel's loops in terms
// of them (kernel/expr/Rewriter.h) and asks for values. Whatever varies with the lane loop comes
// out as a vector. Each value is computed once, in the outermost loop where its operands exist.
#pragma once

#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <map>

namespace tw::codegen {

using Values = llvm::SmallVector<mlir::Value>;

/// An address as a base that all threads share, and a thread's own distance from it in bytes: an
/// i32 and a constant, neither negative, whose sum is below 2^31.
struct SplitAddress {
  mlir::Value base, offset;
  int64_t constant;
};

/// How a target wants vectors to meet memory.
struct MemoryModel {
  /// 0 for a CPU: any width at any address, with masks, gathers and branches. Otherwise accesses
  /// are aligned, at most this wide, and loads have no branch.
  unsigned maxAccessBytes = 0;
  bool hasFma = true;
  /// If set, these access the kernel's buffers wherever the address can be split.
  std::function<mlir::Value(const SplitAddress &, mlir::Value guard, mlir::Type)> splitLoad;
  std::function<void(const SplitAddress &, mlir::Value guard, mlir::Value)> splitStore;
};

class Evaluator {
public:
  /// `arguments` are the kernel's pointers and then its i64 symbols, by their numbers.
  Evaluator(mlir::ImplicitLocOpBuilder &b, kernel::Pool &pool, mlir::Type indexType,
            MemoryModel memory, mlir::ValueRange arguments);

  /// Memory that the kernel itself writes. A load from it stays in the scope that asks for it, and
  /// within that scope happens once.
  kernel::BufferId scratch(mlir::Value pointer);
  void markWritten(kernel::BufferId buffer) { written.insert(buffer); }
  /// A variable in [0, extent) with this value, for the rest of the current scope.
  kernel::Index variable(const kernel::Index &extent, mlir::Value value, bool perThread = false);
  /// The same for a value that the algebra would only know a wider range of.
  kernel::Index variable(const kernel::Index &extent, const kernel::Index &value);
  static kernel::Index lanes(int64_t width) { return kernel::Index::loop(kernel::laneLoop, width); }
  /// Gives `expr` a value that the emitter computed, for the rest of the current scope.
  void define(kernel::Expr expr, mlir::Value value);
  /// An expression that stands for `value`, which may be a vector over the lanes.
  kernel::Expr placeholder(mlir::Value value);

  mlir::Value index(const kernel::Index &index) { return evaluate(index, {}).value; }
  mlir::Value value(kernel::Expr expr) { return evaluate(expr).value; }
  mlir::Value value(kernel::Expr expr, int64_t width) { return broadcast(value(expr), width); }
  /// The address of an element, whether or not the buffer reaches that far.
  mlir::Value address(kernel::BufferId buffer, mlir::Type element, const kernel::Index &offset);
  std::optional<SplitAddress> splitAddress(kernel::BufferId buffer, mlir::Type element,
                                           const kernel::Index &offset);
  /// Computes all the values, then stores them.
  void store(llvm::ArrayRef<kernel::Expr> stores);
  /// `accumulator` combined with `step`, by a fused multiply-add if that is a product.
  mlir::Value accumulate(kernel::Combiner combiner, mlir::Value accumulator, kernel::Expr step);
  mlir::Value combine(kernel::Combiner combiner, mlir::Value x, mlir::Value y);
  /// Combines a vector's lanes, always in the same order.
  mlir::Value combineLanes(kernel::Combiner combiner, mlir::Value vector);

  using LoopBody = llvm::function_ref<Values(const kernel::Index &, mlir::ValueRange)>;
  /// A loop over [begin, end), which lies within [0, extent), with carried values.
  Values loop(const kernel::Index &extent, mlir::Value begin, mlir::Value end,
              mlir::ValueRange initial, LoopBody body, int64_t step = 1);
  Values loop(const kernel::Index &extent, mlir::ValueRange initial, LoopBody body);
  void loop(const kernel::Index &extent, llvm::function_ref<void(const kernel::Index &)> body);
  using NestBody = llvm::function_ref<Values(kernel::Rewriter &, mlir::ValueRange)>;
  /// Nested loops. The rewriter that the body gets has them all set.
  Values nest(llvm::ArrayRef<kernel::Loop> loops, kernel::Rewriter outer, mlir::ValueRange initial,
              NestBody body);
  /// Nothing is computed ahead of the test. A constant condition leaves no branch.
  void branch(mlir::Value condition, llvm::function_ref<void()> whenTrue,
              llvm::function_ref<void()> whenFalse = nullptr);
  Values branch(mlir::Value condition, mlir::TypeRange types, llvm::function_ref<Values()> whenTrue,
                llvm::function_ref<Values()> whenFalse);

  mlir::Value constant(int64_t value);
  mlir::Value broadcast(mlir::Value value, int64_t width);
  /// Lanes of `vector`; one lane gives a scalar.
  mlir::Value slice(mlir::Value vector, int64_t first, int64_t count);
  mlir::Value concatenate(mlir::ValueRange parts);
  /// Sign-extends or truncates an integer or a vector of them.
  mlir::Value resize(mlir::Value value, mlir::Type element);

  mlir::ImplicitLocOpBuilder &b;
  kernel::Pool &pool;
  const mlir::Type indexType;
  const MemoryModel memory;

private:
  /// A value, and the scope that it lives in.
  struct Placed {
    mlir::Value value;
    unsigned depth = 0;
  };
  struct Scope {
    /// Where this scope's ops go while a deeper one is open.
    mlir::OpBuilder::InsertPoint resume;
    /// Ops may not move out of this scope.
    bool isBarrier = false;
    /// The variables that it and the scopes around it have made.
    unsigned variableCount = 0;
    std::map<kernel::LoopId, mlir::Value> loops;
    llvm::DenseMap<kernel::Expr, mlir::Value> exprs;
    std::map<kernel::Index, mlir::Value> indices;
    std::map<std::tuple<kernel::BufferId, const void *, kernel::Index>, mlir::Value> addresses;
  };
  friend class Accessor;

  unsigned depth() const { return scopes.size() - 1; }
  /// Runs `emit` in the scope at `wanted`, or as far out as barriers allow.
  Placed at(unsigned wanted, llvm::function_ref<mlir::Value()> emit);
  /// Runs `emit` in a new scope at the end of `block`, which belongs to `owner`.
  void inside(mlir::Operation *owner, mlir::Block &block, bool isBarrier,
              llvm::function_ref<void()> emit);
  template <typename Map, typename Key>
  std::optional<Placed> lookup(Map Scope::*table, const Key &key) {
    for (unsigned level = scopes.size(); level-- > 0;)
      if (auto found = (scopes[level].*table).find(key); found != (scopes[level].*table).end())
        return Placed{found->second, level};
    return std::nullopt;
  }

  Placed evaluate(kernel::Expr expr);
  Placed evaluate(const kernel::Index &index, llvm::ArrayRef<kernel::Expr> data);
  Placed evaluate(const kernel::Atom &atom, llvm::ArrayRef<kernel::Expr> data);
  Placed evaluateDivisor(const kernel::Index &divisor);
  Placed evaluateWithin(kernel::Expr expr);
  Placed evaluateNode(kernel::Expr expr);
  Placed evaluateLoop(kernel::Expr expr);
  mlir::Value runReduction(kernel::Expr reduce, llvm::ArrayRef<kernel::Loop> loops,
                           mlir::Value accumulator);
  Values runTupleReduction(kernel::Expr reduce, llvm::ArrayRef<kernel::Loop> loops,
                           mlir::ValueRange accumulators);
  Values runFold(kernel::Expr fold, llvm::ArrayRef<kernel::Loop> loops, mlir::ValueRange carried);
  /// A loop that is emitted even for one step, so that a Result can find its values in the op.
  Values runLoop(const kernel::Loop &loop, mlir::ValueRange initial,
                 llvm::function_ref<Values(mlir::ValueRange)> body);
  mlir::Value runWhile(kernel::Expr fold, mlir::ValueRange initial);
  void defineCarries(kernel::Expr fold, mlir::ValueRange values);
  Placed locate(kernel::BufferId buffer, mlir::Type element, const kernel::Index &offset,
                llvm::ArrayRef<kernel::Expr> data);
  /// Emits `make` on the operands, broadcast to one width.
  Placed apply(llvm::ArrayRef<Placed> operands,
               llvm::function_ref<mlir::Value(mlir::ValueRange)> make);

  std::vector<Scope> scopes;
  llvm::DenseMap<unsigned, Placed> arguments;
  llvm::DenseSet<kernel::BufferId> written;
  /// The variables that differ between the threads of a wave.
  kernel::LoopSet divergent;
  const unsigned argumentCount;
};

/// 1 for a scalar.
int64_t widthOf(mlir::Value value);
/// `element` for a width of 1.
mlir::Type vectorOf(mlir::Type element, int64_t width);

} // namespace tw::codegen
