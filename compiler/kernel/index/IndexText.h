// Indices as they are written in IR: `8*d0 + (r0 + 1)/s2 - 3`.
//
// `d` names a parallel loop, `r` a reduction loop and `s` a symbol; `x0(s1)` is data operand 0,
// clamped below s1. A loop's extent is written where the loop is declared: `d0 < 64, d1 < s0`.
#pragma once

#include "compiler/kernel/index/Index.h"

#include "llvm/ADT/StringRef.h"

#include <map>

namespace tw::kernel {

class IndexPrinter {
public:
  std::string print(const Index &index);
  std::string print(llvm::ArrayRef<Index> indices);
  std::string print(llvm::ArrayRef<Loop> loops);
  /// The symbol's number in the text. Symbols are numbered as they are first met.
  unsigned numberOf(unsigned symbol);
  llvm::ArrayRef<unsigned> symbols() const { return order; }

private:
  std::string print(const Atom &atom);
  llvm::SmallVector<unsigned> order;
};

/// Its methods throw an Error for malformed text.
class IndexParser {
public:
  explicit IndexParser(Shape symbols) : symbols(std::move(symbols)) {}
  Shape parseIndices(llvm::StringRef text);
  /// Also brings the loops into scope.
  Loops parseLoops(llvm::StringRef text);

  Shape symbols;
  std::map<LoopId, Index> extents;

private:
  bool accept(llvm::StringRef token);
  void expect(bool condition) const;
  int64_t number();
  std::optional<LoopId> loopName();
  Index sum();
  Index term();
  Index factor();

  llvm::StringRef whole, rest;
};

} // namespace tw::kernel
