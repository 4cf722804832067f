// A rule lowers one ATen op: it reads the op's arguments by their positions in PyTorch's schema,
// and returns the results. Element types are those that the export states, and shapes are computed
// and then checked against the export's.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input::torch {

inline constexpr llvm::StringLiteral listOpName = "torch.prim.ListConstruct";

/// One op. Each accessor rejects an argument of the wrong kind.
class Call : public Tensors {
public:
  explicit Call(mlir::Operation *op) : Tensors(op), op(op) {}

  /// The op's name without its dialect and overload, as `add`.
  llvm::StringRef stem() const;
  /// Whether the argument is there and is not None.
  bool has(unsigned i) const;
  bool isTensor(unsigned i) const;
  bool isList(unsigned i) const;
  mlir::Value operand(unsigned i) const;
  mlir::Value tensor(unsigned i) const { return asTensor(operand(i), i); }
  /// Null for None.
  mlir::Value tensorIfAny(unsigned i) const { return has(i) ? tensor(i) : nullptr; }
  Num scalar(unsigned i) { return asScalar(operand(i), i); }
  Num scalar(unsigned i, const Num &usual) { return has(i) ? scalar(i) : usual; }

  // These need constants.
  int64_t integer(unsigned i);
  bool flag(unsigned i, bool usual = false) { return has(i) ? integer(i) != 0 : usual; }
  /// Empty for None.
  llvm::StringRef text(unsigned i) const;
  /// A dimension of `rank`, counted from the end if negative.
  int64_t axis(unsigned i, int64_t rank) { return wrapAxis(integer(i), rank); }
  static int64_t wrapAxis(int64_t axis, int64_t rank);
  /// A dimension or a list of them. None and the empty list mean all.
  Axes axes(unsigned i, int64_t rank);
  llvm::SmallVector<int64_t> integers(unsigned i);
  /// One number for each of `count` dimensions, none of them below `least`.
  llvm::SmallVector<int64_t> integers(unsigned i, int64_t count, int64_t least);

  mlir::ValueRange list(unsigned i) const;
  Nums scalars(unsigned i);
  /// Null where the list holds None, if that is allowed.
  Values tensors(unsigned i, bool mayHoldNone = false) const;

  /// PyTorch's `to`. A NaN, or a float out of range, gives the least integer, as it does on x86.
  mlir::Value convert(mlir::Value x, mlir::Type element);

  /// The stated element type of a result.
  mlir::Type element(unsigned result = 0) const;
  /// The type in which PyTorch compares two operands.
  mlir::Type promoted(unsigned first, unsigned second);
  bool isUsed(unsigned result) const;
  /// The 2 of `max_pool2d`. The first operand must have more dimensions than that.
  int64_t spatialRank() const;
  /// A number or a list as the first result.
  mlir::Value result(const Num &number);
  mlir::Value result(mlir::ValueRange list);

  mlir::Operation *const op;

private:
  [[noreturn]] static void wrongKind(unsigned i, llvm::StringRef kind);
  static mlir::Value asTensor(mlir::Value value, unsigned i);
  Num asScalar(mlir::Value value, unsigned i);
};

/// A value for each result of the op. One that is not used may be null or left out.
struct Results : Values {
  Results() = default;
  Results(mlir::Value only) : Values{only} {}
  Results(std::initializer_list<mlir::Value> all) : Values(all) {}
  Results(Values all) : Values(std::move(all)) {}
};

struct Rule {
  /// With spaces between them, and without `torch.aten.` or else `torch.`.
  llvm::StringLiteral names;
  Results (*lower)(Call &);
};

llvm::ArrayRef<Rule> convolutionRules();
llvm::ArrayRef<Rule> creationRules();
llvm::ArrayRef<Rule> elementwiseRules();
llvm::ArrayRef<Rule> indexingRules();
llvm::ArrayRef<Rule> matmulRules();
llvm::ArrayRef<Rule> normRules();
llvm::ArrayRef<Rule> orderRules();
llvm::ArrayRef<Rule> poolingRules();
llvm::ArrayRef<Rule> reductionRules();
llvm::ArrayRef<Rule> resizeRules();
llvm::ArrayRef<Rule> scalarRules();
llvm::ArrayRef<Rule> sliceRules();
llvm::ArrayRef<Rule> viewRules();

} // namespace tw::input::torch
