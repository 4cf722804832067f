// An instruction at position p reads at p and writes at p + 1. What must survive the write is
// needed until p + 3; position p + 2 is for the second half of a two-step instruction.
#include "compiler/amdgcn/allocate/Allocator.h"

#include "llvm/ADT/SparseSet.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

class Walker {
public:
  Walker(const Program &program, Liveness &out)
      : program(program), out(out), index(out.index), ends(index.size()), contents(index.size()),
        born(program.values.size()) {
    std::iota(contents.begin(), contents.end(), 0);
    open.setUniverse(index.size());
    scalars.resize(index.size());
  }

  void run() {
    number(program.top, 1);
    out.positions = position + 4;
    out.onlyCopies.resize(out.positions / 4, true);
    visit(program.top);
  }

private:
  void prefer(const Operand &a, const Operand &b, float weight) {
    if (a.isTemp() && b.isTemp() && program[a].bank == program[b].bank)
      out.affinities.push_back({a, b, weight});
  }
  void touch(ArrayRef<Operand> operands, float weight) {
    for (const Operand &operand : operands)
      if (operand.isTemp())
        out.traffic[operand.id()] += weight;
  }

  /// Forwards: counts positions, and gathers contents, affinities and traffic.
  void number(const Region &region, float weight) {
    for (const Operand &argument : region.arguments)
      born[argument.id()] = position;
    for (const Instr *instr : region.body) {
      position += 4;
      out.onlyCopies.resize(position / 4, true);
      out.onlyCopies.push_back(instr->info().operands == "*");
      touch(instr->operands, weight);
      touch(instr->results, weight);
      if (int tied = instr->tiedOperand(); tied >= 0)
        prefer(instr->results[0], instr->operands[tied], 4 * weight);
      for (auto [i, operand] : llvm::enumerate(instr->operands)) {
        if (instr->op == Op::pack && operand.isTemp()) {
          contents[index(instr->results[0]) + i] = contents[index(operand)];
          prefer(instr->results[0].part(i), operand, weight);
        } else if (instr->op == Op::loop) {
          prefer(instr->regions[0].arguments[i], operand, weight);
          out.loopSlots.emplace_back(instr->regions[0].arguments[i], instr->results[i]);
          if (Operand next = instr->regions[0].terminator().operands[i]; next.isTemp())
            out.backEdges.emplace_back(instr->results[i], next);
        }
      }
      for (const Region &inner : instr->regions) {
        float within = instr->op == Op::loop ? std::min(8 * weight, 1e9f) : weight;
        number(inner, within);
        for (unsigned i = 0; i < instr->carriedCount(); ++i)
          prefer(instr->results[i], inner.terminator().operands[i], within);
      }
      position += instr->regions.empty() ? 0 : 4;
      for (const Operand &result : instr->results)
        born[result.id()] = position;
    }
  }

  void use(const Operand &operand, unsigned until) {
    for (unsigned i = 0; operand.isTemp() && i < operand.size; ++i) {
      unsigned dword = index(operand) + i;
      ends[dword] = open.insert(dword).second ? until : std::max(ends[dword], until);
      scalars[dword] = isScalar(program[operand].bank);
    }
  }
  void close(unsigned dword, unsigned from) {
    out.segments[dword].push_back(
        {from, open.erase(dword) ? ends[dword] : from + 1, contents[dword]});
  }
  void define(const Operand &value, unsigned from) {
    for (unsigned i = 0; i < value.size; ++i)
      close(index(value) + i, from);
  }

  void visitWhen(const Instr &instr, unsigned end) {
    visit(instr.regions[1]);
    SmallVector<unsigned> onlyElse;
    for (unsigned dword : open)
      if (ends[dword] < end && !(instr.isMasked() && scalars[dword]))
        onlyElse.push_back(dword);
    for (unsigned dword : onlyElse)
      close(dword, position + 4);
    visit(instr.regions[0]);
    for (unsigned dword : onlyElse)
      if (open.insert(dword).second)
        ends[dword] = position + 4;
  }

  void visitLoop(const Instr &instr, unsigned end) {
    const Region &body = instr.regions[0];
    unsigned start = end - 4, last = end - 4;
    walk(body, [&](const Instr &inner) { start -= inner.regions.empty() ? 4 : 8; });
    walk(body, [&](const Instr &inner) {
      for (const Operand &operand : inner.operands)
        if (operand.isTemp() && born[operand.id()] < start)
          use(operand, end);
    });
    visit(body);
    for (auto [argument, next] : llvm::zip(body.arguments, body.terminator().operands)) {
      define(argument, start + 1);
      // At the end of the body the argument's registers receive the next value.
      for (unsigned i = 0; i < argument.size; ++i)
        out.segments[index(argument) + i].push_back(
            {last + 1, end, next.isTemp() ? contents[index(next) + i] : unique++});
    }
  }

  /// Backwards. `position` is that of the last instruction not yet visited.
  void visit(const Region &region) {
    // Adjacent loads may be replayed together, so none may overwrite what another reads.
    unsigned clauseEnd = 0;
    bool isScalarClause = false;
    for (const Instr *instr : llvm::reverse(region.body)) {
      if (!instr->regions.empty()) {
        unsigned end = position;
        position -= 4;
        for (const Operand &result : ArrayRef(instr->results).take_front(instr->carriedCount()))
          define(result, end);
        if (instr->isMasked())
          use(instr->results.back(), end + 1);
        if (instr->op == Op::loop)
          visitLoop(*instr, end);
        else
          visitWhen(*instr, end);
        if (instr->isMasked())
          define(instr->results.back(), position + (instr->op == Op::when));
      } else {
        for (const Operand &result : instr->results)
          for (unsigned i = 0; i < result.size; ++i) {
            use(result.part(i), position + 3);
            close(index(result) + i, position + 1 + (instr->has(TwoSteps) && i));
          }
      }
      bool isLoad = !instr->results.empty() && (instr->isVmem() || instr->format() == Format::Smem);
      if (!isLoad)
        clauseEnd = 0;
      else if (!clauseEnd || isScalarClause == instr->isVmem() ||
               clauseEnd > position + kLongestClause) {
        clauseEnd = position + 3;
        isScalarClause = !instr->isVmem();
      }
      int tied = instr->tiedOperand();
      for (auto [i, operand] : llvm::enumerate(instr->operands)) {
        bool isCondition =
            instr->op == Op::repeat && i + instr->conditionSize() >= instr->operands.size();
        bool isLate = isCondition || instr->has(LateOperands) || tied >= 0;
        use(operand, int(i) == tied ? position + 1
                     : isLoad       ? clauseEnd
                     : isLate       ? position + 3
                                    : position + 1 + (instr->has(TwoSteps) && i >= 2));
      }
      position -= 4;
    }
  }

  static constexpr unsigned kLongestClause = 4 * 16;

  const Program &program;
  Liveness &out;
  const DwordIndex &index;
  llvm::SparseSet<unsigned, unsigned, llvm::identity, unsigned> open;
  std::vector<unsigned> ends, contents, born;
  std::vector<bool> scalars;
  unsigned position = 0, unique = index.size();
};

} // namespace

Liveness::Liveness(const Program &program)
    : index(program), segments(index.size()), traffic(program.values.size()) {
  Walker(program, *this).run();
}

} // namespace tw::amdgcn
