// The state of tw-form-kernels as it walks one function: what each of the user's values has become.
// Every tensor op becomes a kernel of its own, a reshape becomes nothing, and scalars are computed
// on the host if they are integers that it can reach, or else in the kernels that use them.
#pragma once

#include "compiler/graph/form/Sizes.h"
#include "compiler/graph/host/Host.h"
#include "compiler/ir/Tw.h"
#include "compiler/kernel/Kernel.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace tw::graph {

struct Tensor {
  kernel::BufferId buffer;
  mlir::Type element;
  kernel::Shape shape;
  /// Whether all elements are the same, so that it is cheaper to compute than to keep.
  bool isUniform = false;
};

struct Scalar {
  kernel::Expr expr = nullptr;
  /// The integer on the host, if it is there already.
  mlir::Value host;
  /// The same integer as a polynomial of sizes, wrapped to 64 bits.
  std::optional<kernel::Index> form;
  /// Without a `form`: the polynomial that it is unless a dividend has wrapped on the way. It
  /// serves only as a size, for which that is an error.
  std::optional<kernel::Index> formAsSize;
  /// The length of the longest chain of ops in `expr`.
  unsigned depth = 0;
};

class Lowering {
public:
  Lowering(kernel::Pool &pool, mlir::Location location)
      : pool(pool), b(location, pool.context), sizes(pool, b) {}

  Tensor tensor(mlir::Value value) const;
  const Scalar &scalar(mlir::Value value) const;
  /// The integer on the host, read back from the device if need be.
  mlir::Value hostValue(mlir::Value value);
  /// The integer as a size or offset. What has no polynomial form is required not to be negative.
  kernel::Index indexOf(mlir::OpFoldResult value);
  kernel::Index checkedSymbol(mlir::Value host);
  kernel::Shape sizesOf(llvm::ArrayRef<mlir::OpFoldResult> values);

  /// Runs `lower` at the end of `block`, and then forgets what holds only there.
  void nested(mlir::Block &block, llvm::function_ref<void()> lower);

  /// Sizes that the value's type states are checked against the tensor's.
  void define(mlir::Value value, Tensor tensor);
  void defineHost(mlir::Value value, mlir::Value host, std::optional<kernel::Index> form = {});

  /// Converts to and from the host values of Host.td.
  llvm::SmallVector<mlir::Value> partsOf(mlir::ValueRange values);
  void take(mlir::ValueRange values, mlir::ValueRange parts);

  kernel::Expr load(const Tensor &from, const kernel::Shape &indices, kernel::Expr guard = nullptr);
  /// A load or store whose indices were computed from data, and are clamped.
  kernel::Expr clampedAccess(const Tensor &tensor, llvm::ArrayRef<kernel::Expr> indices,
                             kernel::Expr stored = nullptr);
  kernel::Loops loopsOver(const kernel::Shape &shape) const;
  /// Writes `kernel` at the current position.
  void run(kernel::Kernel kernel);
  Tensor fill(const kernel::Loops &loops, kernel::Expr value);
  /// A copy of `initial`, changed by the store that `makeStore` builds for it.
  Tensor update(const Tensor &initial, const kernel::Loops &loops,
                llvm::function_ref<kernel::Expr(const Tensor &)> makeStore);
  Tensor constant(mlir::Attribute value, mlir::RankedTensorType type);

  kernel::Pool &pool;
  mlir::ImplicitLocOpBuilder b;
  Sizes sizes;
  llvm::DenseMap<mlir::Value, Tensor> tensors;
  llvm::DenseMap<mlir::Value, Scalar> scalars;

private:
  llvm::SmallVector<mlir::Value> readBack;
};

/// A `cf.assert` in a body.
struct Assertion {
  mlir::Operation *op;
  /// Whether it is reached and does not hold.
  kernel::Expr fails;
};

/// Translates scalar ops, with any loops and branches among them, to expressions.
class Body {
public:
  /// `position` gives each `linalg.index` its value.
  explicit Body(Lowering &lowering, kernel::Shape position = {});
  /// What the block yields.
  kernel::Exprs translate(mlir::Block &block, llvm::ArrayRef<kernel::Expr> arguments);
  kernel::Exprs translate(mlir::Operation *op);
  /// The `formAsSize` of an op on the host's integers.
  static std::optional<kernel::Index> formAsSize(Lowering &lowering, mlir::Operation *op);

  /// Those that it has translated, for the caller to check.
  llvm::SmallVector<Assertion> assertions;

private:
  std::optional<kernel::Index> polynomial(llvm::StringRef name,
                                          llvm::ArrayRef<kernel::Expr> operands);
  kernel::Expr arithmetic(llvm::StringRef name, mlir::Type type,
                          llvm::ArrayRef<kernel::Expr> operands, mlir::Attribute predicate = {});
  kernel::Exprs exprsOf(mlir::ValueRange values);
  kernel::Exprs translateOn(kernel::Expr condition, mlir::Block &block,
                            llvm::ArrayRef<kernel::Expr> arguments);
  kernel::Exprs translateArithmetic(mlir::Operation *op, const kernel::Exprs &operands);
  kernel::Expr translateAffine(mlir::AffineExpr expr, llvm::ArrayRef<kernel::Expr> operands,
                               unsigned dimensions);
  kernel::Exprs repeat(llvm::ArrayRef<kernel::Expr> initial,
                       llvm::function_ref<kernel::Exprs(llvm::ArrayRef<kernel::Expr>)> step);

  kernel::Expr goesOnAfter(kernel::Expr fails);

  Lowering &lowering;
  kernel::Pool &pool;
  kernel::Shape position;
  llvm::DenseMap<mlir::Value, kernel::Expr> exprs;
  /// Both arms of a branch are evaluated, but a loop must run only where its arm is taken.
  kernel::Expr reached;
  /// The carry level of the next loop. Level 0 is that of a `linalg.generic`'s own outputs.
  unsigned level = 1;
  bool assumesNoWrap = false;
};

/// `expr` as a polynomial of loops and sizes, if it is one.
std::optional<kernel::Index> polynomialOf(kernel::Expr expr);

/// Has the host check that 0 <= `index` < `size` at every point of `loops`. `what` opens the
/// message.
void requireWithin(Lowering &lowering, const kernel::Index &index, const kernel::Loops &loops,
                   const kernel::Index &size, const std::string &what);

void lowerScalarOp(Lowering &lowering, mlir::Operation *op);
void lowerGeneric(Lowering &lowering, mlir::linalg::GenericOp op);
void lowerAttention(Lowering &lowering, ir::AttentionOp op);
/// Returns false for an op that it does not know.
bool lowerTensorOp(Lowering &lowering, mlir::Operation *op);

} // namespace tw::graph
