#include "compiler/kernel/index/IndexText.h"

#include "support/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <stdexcept>

namespace tw::kernel {
namespace {

std::string nameOf(LoopId loop) {
  return (loop.role() == LoopRole::Parallel ? "d" : "r") + std::to_string(loop.position());
}

} // namespace

unsigned IndexPrinter::numberOf(unsigned symbol) {
  if (!llvm::is_contained(order, symbol))
    order.push_back(symbol);
  return llvm::find(order, symbol) - order.begin();
}

std::string IndexPrinter::print(const Atom &atom) {
  auto grouped = [&](const Index &index) {
    return index.valueOr(-1) >= 0 || index.asAtom() ? print(index) : "(" + print(index) + ")";
  };
  switch (atom.kind) {
  case Atom::Symbol:
    return "s" + std::to_string(numberOf(atom.id));
  case Atom::Loop:
    return nameOf(atom.loop());
  case Atom::Data:
    return "x" + std::to_string(atom.id) + "(" + print(atom.bound) + ")";
  case Atom::Quotient:
    break;
  }
  std::string numerator = grouped(atom.numerator);
  return "(" + numerator + "/" + grouped(atom.bound) + ")";
}

std::string IndexPrinter::print(const Index &index) {
  std::string text;
  auto append = [&](int64_t coefficient, llvm::ArrayRef<Atom> factors) {
    if (!text.empty())
      text += coefficient < 0 ? " - " : " + ";
    else if (coefficient < 0)
      text += "-";
    uint64_t magnitude = coefficient < 0 ? -uint64_t(coefficient) : coefficient;
    llvm::SmallVector<std::string> parts;
    if (magnitude != 1 || factors.empty())
      parts.push_back(std::to_string(magnitude));
    for (const Atom &atom : factors)
      parts.push_back(print(atom));
    text += llvm::join(parts, "*");
  };
  for (const Term &term : index.terms())
    append(term.coefficient, term.factors);
  if (index.offset() != 0 || text.empty())
    append(index.offset(), {});
  return text;
}

std::string IndexPrinter::print(llvm::ArrayRef<Index> indices) {
  return llvm::join(llvm::map_to_vector(indices, [&](const Index &i) { return print(i); }), ", ");
}

std::string IndexPrinter::print(llvm::ArrayRef<Loop> loops) {
  auto declare = [&](const Loop &loop) { return nameOf(loop.id) + " < " + print(loop.extent); };
  return llvm::join(llvm::map_to_vector(loops, declare), ", ");
}

bool IndexParser::accept(llvm::StringRef token) {
  rest = rest.ltrim();
  return rest.consume_front(token);
}

void IndexParser::expect(bool condition) const {
  if (!condition)
    throw Error("", "malformed index text \"" + whole.str() + "\"");
}

int64_t IndexParser::number() {
  uint64_t value = 0;
  expect(!rest.consumeInteger(10, value));
  return int64_t(value);
}

std::optional<LoopId> IndexParser::loopName() {
  bool isParallel = accept("d");
  if (!isParallel && !accept("r"))
    return std::nullopt;
  LoopRole role = isParallel ? LoopRole::Parallel : LoopRole::Reduction;
  uint64_t position = number();
  expect(position < LoopId::capacity(role));
  return LoopId(role, position);
}

Index IndexParser::factor() {
  if (accept("(")) {
    Index inner = sum();
    expect(accept(")"));
    return inner;
  }
  if (accept("s")) {
    uint64_t position = number();
    expect(position < symbols.size());
    return symbols[position];
  }
  if (accept("x")) {
    unsigned position = number();
    return Index::data(position, factor());
  }
  if (std::optional<LoopId> loop = loopName()) {
    expect(extents.contains(*loop));
    return Index::loop(*loop, extents[*loop]);
  }
  return number();
}

Index IndexParser::term() {
  Index result = factor();
  while (true) {
    if (accept("*"))
      result = result * factor();
    else if (accept("/"))
      result = result.floorDiv(factor());
    else
      return result;
  }
}

Index IndexParser::sum() {
  Index result = accept("-") ? term() * -1 : term();
  while (true) {
    if (accept("+"))
      result = result + term();
    else if (accept("-"))
      result = result - term();
    else
      return result;
  }
}

Shape IndexParser::parseIndices(llvm::StringRef text) {
  whole = rest = text;
  Shape indices;
  while (!rest.empty()) {
    expect(indices.empty() || accept(","));
    indices.push_back(sum());
  }
  return indices;
}

Loops IndexParser::parseLoops(llvm::StringRef text) {
  whole = rest = text;
  Loops loops;
  while (!rest.empty()) {
    expect(loops.empty() || accept(","));
    std::optional<LoopId> id = loopName();
    expect(id && accept("<"));
    loops.push_back({*id, sum()});
    extents[*id] = loops.back().extent;
  }
  return loops;
}

} // namespace tw::kernel
