// The aim is a matrix unit that never waits. It takes an instruction every few slots, and the wave
// can issue something else in the slots between. So whatever can start soonest goes next:
//
//   mfma  load  mfma  read  mfma  s_add  mfma  read  ...  mfma  write  mfma  write  mfma
//
// Accesses come singly, because the clock knows that a burst would fill a queue and stall the wave.
// Loads from memory start early, and all at once if the region is too short to cover them. What
// uses them starts late, since nobody knows when they arrive: at the last moment at which other
// matrix instructions can still hide it.
#include "compiler/amdgcn/schedule/Priorities.h"

#include "llvm/ADT/BitVector.h"

namespace tw::amdgcn {
namespace {

/// LDS reads that are wanted later than this keep their order, which needs fewer waits.
constexpr unsigned kSoon = 12;
/// What is held back still goes before an instruction that would stall for longer than this.
constexpr int kPatience = 40;
/// A region's loads are spread over this share of its matrix instructions, in per cent,
constexpr int kLoadShare = 25;
/// but each starts at least this many slots before it is needed: the latency of a hit in L2.
constexpr int kLoadLead = 180;
/// Deadlines are this much earlier than the clock would have them.
constexpr int kMargin = 16;

bool isMatrix(const Instr &instr) { return instr.format() == Format::Mfma; }
bool isLoad(const Instr &instr) {
  return instr.isMemory() && (!instr.results.empty() || instr.has(ToLds));
}
bool isMemoryLoad(const Instr &instr) { return instr.isVmem() && isLoad(instr); }

} // namespace

Priorities::Priorities(const Program &program, ArrayRef<Node> nodes, ArrayRef<unsigned> order)
    : program(program), nodes(nodes), states(nodes.size()), clock(program.chip) {
  for (auto [i, node] : llvm::enumerate(nodes)) {
    states[i].waitingFor = node.before.size();
    for (unsigned earlier : node.before)
      states[earlier].after.push_back(i);
    matrixLeft += isMatrix(*node.instr) ? node.instr->passes(program.chip) : 0;
    loadsLeft += isMemoryLoad(*node.instr);
  }
  for (size_t at = order.size(); at-- > 0;)
    for (unsigned earlier : nodes[order[at]].before)
      if (nodes[earlier].instr->format() == Format::Lds && isLoad(*nodes[earlier].instr))
        states[earlier].wantedAt = at;
  findUrgencies();
  if (matrixLeft == 0 || loadsLeft == 0)
    return;
  findDeadlines();
  nextLoadAt = matrixLeft;
  loadSpacing = matrixLeft * kLoadShare / 100 / loadsLeft;
}

void Priorities::findUrgencies() {
  for (size_t i = nodes.size(); i-- > 0;) {
    const Instr &instr = *nodes[i].instr;
    Urgency &own = states[i].urgency;
    if (isMatrix(instr))
      own = Matrix;
    else if (isLoad(instr))
      own = instr.format() == Format::Lds ? FeedsLdsLoad : FeedsMemoryLoad;
    for (unsigned earlier : nodes[i].before)
      if (const Instr &source = *nodes[earlier].instr;
          source.isPure() && (own != Matrix || source.op == Opcode::pack))
        states[earlier].urgency = std::min(states[earlier].urgency, own);
  }
}

/// A node is due when the matrix instructions that do not need it just cover its tail: the time
/// until the first one that does can start, or else until the region can end.
void Priorities::findDeadlines() {
  size_t matrices = llvm::count_if(nodes, [](const Node &node) { return isMatrix(*node.instr); });
  int slotsEach = matrixLeft / matrices;
  std::vector<llvm::BitVector> dependents(nodes.size(), llvm::BitVector(matrices));
  std::vector<int> tails(nodes.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    const Instr &instr = *nodes[i].instr;
    int toMatrix = INT32_MAX, toEnd = 0;
    for (unsigned later : states[i].after) {
      dependents[i] |= dependents[later];
      if (dependents[later].any())
        toMatrix = std::min(toMatrix, tails[later]);
      toEnd = std::max(toEnd, tails[later]);
    }
    int own = std::max(transferSlots(instr, program.chip), 1);
    if (instr.op == Opcode::fence || (instr.format() == Format::Lds && isLoad(instr)))
      own += Clock::kLdsLatency;
    if (isMemoryLoad(instr))
      own += kLoadLead;
    if (isMatrix(instr))
      dependents[i].set(--matrices);
    else
      tails[i] = own + (dependents[i].any() ? toMatrix : toEnd);
    states[i].dependentSlots = dependents[i].count() * slotsEach;
    states[i].dueAt = states[i].dependentSlots + tails[i] + kMargin;
  }
}

int Priorities::startOf(unsigned node) const {
  return std::max(clock.earliestStart(*nodes[node].instr), states[node].readyAt);
}

Priorities::Rank Priorities::rankOf(unsigned node) const {
  const State &state = states[node];
  const Instr &instr = *nodes[node].instr;
  int start = startOf(node);
  bool isEarly = matrixLeft > state.dueAt;
  if (isMemoryLoad(instr) && isEarly && matrixLeft > nextLoadAt)
    start = std::max(start, clock.now() + Clock::kLdsLatency / 2);
  // A load that is due goes even if the cache has no room for it yet.
  if (isMemoryLoad(instr) && !isEarly)
    start = std::max(state.readyAt, std::min(start, clock.now() + instr.has(ToLds)));
  if (state.loadedAt > 0 && isEarly)
    start = std::max(start, clock.now() + kPatience);
  // Once it is due, to put it off until its load has arrived would leave nothing to hide it.
  bool canBeHidden = matrixLeft > state.dependentSlots && !isMatrix(instr);
  if (isEarly || !canBeHidden)
    start = std::max(start, state.loadedAt);
  return {start, state.urgency, std::min(state.wantedAt, placed + kSoon)};
}

void Priorities::place(unsigned node) {
  const Instr &instr = *nodes[node].instr;
  int done = clock.issue(instr, std::max(startOf(node), states[node].loadedAt));
  for (unsigned later : states[node].after) {
    State &state = states[later];
    --state.waitingFor;
    auto isResult = [&](const Operand &dword) { return program[dword].definition == &instr; };
    if (llvm::none_of(nodes[later].reads, isResult))
      continue;
    int &at = instr.isVmem() ? state.loadedAt : state.readyAt;
    at = std::max(at, done + forwardingSlots(program, instr, *nodes[later].instr));
  }
  if (isMatrix(instr))
    matrixLeft -= instr.passes(program.chip);
  if (isMemoryLoad(instr))
    nextLoadAt = matrixLeft - loadSpacing;
  for (const Region &inner : instr.regions)
    clock.waitUntil(clock.now() + inner.body.size());
  ++placed;
}

} // namespace tw::amdgcn
