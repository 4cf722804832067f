// Strength reduction. A value that grows by the same amount in each iteration is carried by the
// loop and stepped by one addition, if computing it from the counter costs more than that.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/ir/Builder.h"
#include "compiler/amdgcn/optimize/Analysis.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// Each costs registers for the whole loop.
constexpr size_t kMostCounters = 8;

struct Affine {
  /// Instructions from the counter to here.
  unsigned cost = 0;
  /// Never wraps around, so that it may be extended to 64 bits.
  bool isExact = false;
  bool hasWideProduct = false;
  /// Of a loop's own counter only.
  Operand step;
};

class StrengthReducer : public Rewriter {
public:
  explicit StrengthReducer(Program &program) : Rewriter(program), analysis(program) {}

private:
  struct Loop {
    llvm::DenseSet<unsigned> inside;
    llvm::DenseMap<unsigned, Affine> affine;
    llvm::DenseSet<unsigned> copied;
  };

  bool isInvariant(const Operand &value) const { return analysis.depthOf(value) < depth; }
  const Affine *affineOf(const Loop &loop, const Operand &value) const {
    auto found = value.isTemp() && value.size == program[value].size ? loop.affine.find(value.id())
                                                                     : loop.affine.end();
    return found == loop.affine.end() ? nullptr : &found->second;
  }

  std::optional<Affine> derive(const Loop &loop, const Instr &instr) const {
    if (instr.op == Op::pack) {
      std::optional<Operand> narrow = analysis.facts.signExtended(instr.results[0]);
      const Affine *from = narrow ? affineOf(loop, *narrow) : nullptr;
      return from && from->isExact ? std::optional(Affine{from->cost + 1}) : std::nullopt;
    }
    if (!llvm::is_contained({Op::bounded, Op::add, Op::mul, Op::shl}, instr.op))
      return std::nullopt;
    Operand varying = instr.operands[0], other = instr.operands[1];
    if (instr.has(Commutes) && isInvariant(varying))
      std::swap(varying, other);
    const Affine *from = affineOf(loop, varying);
    // Values that differ by a constant share one counter.
    if (!from || !isInvariant(other) ||
        (instr.op == Op::add && other.isConst() && analysis.usesOf(varying) > 1) ||
        (instr.op == Op::shl && !other.isConst()))
      return std::nullopt;
    Affine result = *from;
    result.step = {};
    if (instr.op == Op::bounded) {
      Facts step = analysis.facts[from->step];
      result.isExact |= varying.size == 1 && step.isNatural() &&
                        analysis.facts[instr.results[0]].max + step.max <= INT32_MAX;
      return result;
    }
    bool isWideProduct = instr.op == Op::mul && varying.size == 2;
    result.cost += isWideProduct ? 4 : instr.op == Op::add ? varying.size : 1;
    result.hasWideProduct |= isWideProduct;
    result.isExact &= analysis.facts.isExact(instr);
    return result;
  }

  /// Computes before the loop what `value` is in the first iteration.
  Operand atEntry(Loop &loop, const Operand &value) {
    if (value.isTemp() && loop.inside.contains(value.id()) &&
        loop.copied.insert(value.id()).second) {
      const Instr &source = *program[value].definition;
      for (const Operand &operand : source.operands)
        atEntry(loop, operand);
      Rewriter::rewrite(source);
    }
    return lookup(value);
  }

  Operand stepOf(Loop &loop, const Operand &value, unsigned size) {
    auto invariant = [&](const Operand &old) {
      Operand now = atEntry(loop, old);
      return now.size < size ? widen(now, true) : now;
    };
    const Instr *source = program[value].definition;
    if (!source)
      return invariant(affineOf(loop, value)->step);
    unsigned varying = source->has(Commutes) && isInvariant(source->operands[0]);
    Operand step = stepOf(loop, source->operands[varying], size);
    if (source->op == Op::shl)
      return shl(step, source->operands[1].bits);
    return source->op == Op::mul ? mul(step, invariant(source->operands[1 - varying])) : step;
  }

  SmallVector<Operand> findCounters(const Region &body, Loop &loop) const {
    for (auto [argument, next] : llvm::zip(body.arguments, body.terminator().operands))
      if (const Instr *sum = program.definedBy(next, Op::add))
        for (unsigned i : {0, 1})
          if (sum->operands[i] == argument && isInvariant(sum->operands[1 - i]))
            loop.affine[argument.id()] = {.step = sum->operands[1 - i]};
    SmallVector<Operand> chosen;
    walk(body, [&](const Instr &instr) {
      for (const Operand &result : instr.results)
        loop.inside.insert(result.id());
      if (std::optional<Affine> affine = derive(loop, instr)) {
        loop.affine[instr.results[0].id()] = *affine;
        return;
      }
      for (const Operand &operand : instr.operands) {
        if (!operand.isTemp())
          continue;
        // Half of a pointer is wanted for a buffer resource.
        Operand whole{.kind = Operand::Temp, .size = program[operand].size, .bits = operand.bits};
        if (const Affine *affine = affineOf(loop, whole);
            affine && affine->cost > whole.size &&
            (analysis.isScalar(whole) || affine->hasWideProduct) && chosen.size() < kMostCounters &&
            !llvm::is_contained(chosen, whole))
          chosen.push_back(whole);
      }
    });
    return chosen;
  }

  void rewriteLoop(const Instr &old) {
    const Region &body = old.regions[0];
    Loop state;
    SmallVector<Operand> chosen = findCounters(body, state);
    Values initial = lookupAll(old.operands), steps;
    replace(body.arguments, initial);
    SmallVector<Bank> banks = banksOf(old.results);
    for (const Operand &value : chosen) {
      initial.push_back(atEntry(state, value));
      steps.push_back(stepOf(state, value, value.size));
      banks.push_back(Bank::Any);
    }
    auto iteration = [&](ArrayRef<Operand> arguments) {
      replace(body.arguments, arguments);
      arguments = arguments.take_back(chosen.size());
      for (auto [value, counter] : llvm::zip_equal(chosen, arguments))
        counters[program[value].definition] = counter;
      rewriteBody(body);
      Values next = lookupAll(body.terminator().operands);
      for (auto [counter, step] : llvm::zip_equal(arguments, steps))
        next.insert(next.end() - 1, add(counter, step));
      return next;
    };
    replace(old.results, loop(initial, iteration, banks));
  }

  void rewrite(const Instr &old) override {
    if (auto counter = counters.find(&old); counter != counters.end())
      return replace(old.results, bounded(counter->second, analysis.facts[old.results[0]]));
    if (old.op != Op::loop)
      return Rewriter::rewrite(old);
    ++depth;
    rewriteLoop(old);
    --depth;
  }

  Analysis analysis;
  unsigned depth = 0;
  llvm::DenseMap<const Instr *, Operand> counters;
};

} // namespace

void reduceStrength(Program &program) {
  bool hasLoop = false;
  walk(program.top, [&](const Instr &instr) { hasLoop |= instr.op == Opcode::loop; });
  if (hasLoop)
    StrengthReducer(program).run();
}

} // namespace tw::amdgcn
