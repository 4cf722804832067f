// Orders each region in two steps. The first picks a base order that needs few registers, and the
// kernel's peak then fixes its occupancy. The second pulls instructions ahead of that order, as
// Priorities.cpp would have them, but only while the registers in use stay within what that
// occupancy allows.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/schedule/Priorities.h"

namespace tw::amdgcn {
namespace {

/// How far ahead of the base order an instruction can be found.
constexpr size_t kWindow = 128;

/// With the AGPRs full, what does not fit goes to scratch memory. An epilogue's tuples of mixed
/// sizes leave more gaps than a loop's, and it has little to gain from the last registers.
constexpr int kEpilogueVgprs = 160;

struct Pressure {
  int vector = 0, scalar = 0;
  Pressure operator+(const Pressure &o) const { return {vector + o.vector, scalar + o.scalar}; }
  Pressure operator-(const Pressure &o) const { return {vector - o.vector, scalar - o.scalar}; }
  Pressure max(const Pressure &o) const {
    return {std::max(vector, o.vector), std::max(scalar, o.scalar)};
  }
};

/// A region in its base order. Pressures count only the values that the region defines.
struct Plan {
  std::vector<unsigned> order;
  std::vector<Pressure> demand;
  Pressure peak;
};

class Scheduler {
public:
  explicit Scheduler(Program &program)
      : program(program), index(program), remaining(index.size()), inAgprs(program.values.size()) {}

  void run() {
    Pressure peak = chooseOrder(program.top);
    // Tuples leave gaps, so the allocator needs somewhat more than the peak.
    int budget = program.vectorBudget(peak.vector + 1);
    // Only accumulators are at home in the AGPRs, and even they cost a move to read.
    if (peak.vector >= int(kVgprs) * 15 / 16 && budget > int(kVgprs))
      accumulators = setAccumulatorsAside(budget - kVgprs);
    // The rest must fit the VGPRs by itself, also once the accumulators have been stored.
    if (accumulators)
      peak = chooseOrder(program.top);
    budget = std::min<int>(budget, kVgprs + accumulators);
    reorder(program.top, peak.max({budget - 2 - budget / 16 - accumulators,
                                   int(program.scalarLimit()) * 3 / 4}));
  }

private:
  struct Entry {
    std::vector<Node> nodes;
    Plan plan;
  };

  Pressure weight(const Operand &value) const {
    return program.bankOf(value) == Bank::Vgpr ? Pressure{!inAgprs[value.id()], 0} : Pressure{0, 1};
  }

  /// Marks a sum, and the values that it was before.
  void markSum(Operand sum) {
    while (sum.isTemp() && !inAgprs[sum.id()]) {
      const Instr *source = program[sum].definition;
      if (!source || (source->format() != Format::Mfma && source->op != Opcode::pack))
        return;
      inAgprs[sum.id()] = true;
      sum = source->op == Opcode::pack ? Operand() : source->operands[2];
    }
  }

  /// Takes what loops carry from matrix instructions to be in the AGPRs, as far as there is `room`.
  /// Returns the most dwords that one loop has there.
  int setAccumulatorsAside(int room) {
    int most = 0;
    walk(program.top, [&](const Instr &loop) {
      int dwords = 0;
      for (unsigned i = 0; loop.op == Opcode::loop && i < loop.carriedCount(); ++i) {
        const Operand &next = loop.regions[0].terminator().operands[i];
        const Instr *source = next.isTemp() ? program[next].definition : nullptr;
        if (!source || source->format() != Format::Mfma || dwords + next.size > room)
          continue;
        dwords += next.size;
        markSum(next);
        inAgprs[loop.regions[0].arguments[i].id()] = inAgprs[loop.results[i].id()] = true;
      }
      most = std::max(most, dwords);
    });
    markLaterSums(program.top);
    return most;
  }

  /// Marks what marked values become, through conditionals and further matrix instructions.
  void markLaterSums(const Region &region) {
    auto isMarked = [&](const Operand &value) { return value.isTemp() && inAgprs[value.id()]; };
    for (const Instr *instr : region.body) {
      for (const Region &inner : instr->regions) {
        markLaterSums(inner);
        for (auto [result, value] : llvm::zip(instr->results, inner.terminator().operands))
          inAgprs[result.id()] = isMarked(result) || isMarked(value);
      }
      if (instr->format() != Format::Mfma)
        continue;
      const Instr *parts = program.definedBy(instr->operands[2], Opcode::pack);
      if (isMarked(instr->operands[2]) || (parts && llvm::all_of(parts->operands, isMarked)))
        markSum(instr->results[0]);
    }
  }

  void countUses(ArrayRef<Node> nodes) {
    for (const Node &node : nodes)
      for (const Operand &dword : node.reads)
        ++remaining[index(dword)];
  }
  /// The registers of these values that something will read.
  Pressure needed(ArrayRef<Operand> values) const {
    Pressure total;
    for (const Operand &value : values)
      for (unsigned i = 0; i < value.size; ++i)
        if (remaining[index(value) + i])
          total = total + weight(value);
    return total;
  }
  Pressure freedBy(const Node &node) const {
    Pressure total;
    for (const Operand &dword : node.reads)
      if (remaining[index(dword)] == 1)
        total = total + weight(dword);
    return total;
  }
  void retire(const Node &node) {
    for (const Operand &dword : node.reads)
      --remaining[index(dword)];
  }
  Pressure innerPeak(const Instr &instr) {
    Pressure peak;
    for (const Region &inner : instr.regions)
      peak = peak.max(regions[&inner].plan.peak);
    return peak;
  }

  /// The VGPRs that a `when` or `loop` reads for the last time tend to become its results, unless
  /// a loop needs them in every turn.
  int handedOver(const Node &node) const {
    llvm::DenseSet<unsigned> kept;
    auto keepInputs = [&](const Instr &outer) {
      if (outer.op == Opcode::loop)
        walk(outer.regions[0], [&](const Instr &inner) {
          for (const Operand &operand : inner.operands)
            if (operand.isTemp())
              kept.insert(operand.id());
        });
    };
    keepInputs(*node.instr);
    for (const Region &side : node.instr->regions)
      if (node.instr->op == Opcode::when)
        walk(side, keepInputs);
    return llvm::count_if(node.reads, [&](const Operand &dword) {
      return weight(dword).vector && remaining[index(dword)] == 1 && !kept.contains(dword.id());
    });
  }

  Plan measure(const Region &region, ArrayRef<Node> nodes, std::vector<unsigned> order) {
    Plan plan{std::move(order)};
    countUses(nodes);
    Pressure live = plan.peak = needed(region.arguments);
    for (unsigned i : plan.order) {
      const Instr &instr = *nodes[i].instr;
      Pressure freed = freedBy(nodes[i]), made = needed(instr.results), after = live - freed + made;
      Pressure during = live.max(after);
      if (!instr.regions.empty())
        during = during.max(live + innerPeak(instr) -
                            Pressure{std::min(handedOver(nodes[i]), made.vector), 0});
      plan.demand.push_back(during);
      plan.peak = plan.peak.max(during);
      retire(nodes[i]);
      live = after;
    }
    return plan;
  }

  /// Each instruction comes just before the first root that needs it.
  static std::vector<unsigned> byNeed(ArrayRef<Node> nodes, bool sinksLoads) {
    std::vector<unsigned> order;
    std::vector<bool> seen(nodes.size());
    SmallVector<std::pair<unsigned, unsigned>> stack;
    for (auto [root, node] : llvm::enumerate(nodes)) {
      const Instr &instr = *node.instr;
      bool isRoot = instr.hasEffect() || !instr.regions.empty() || instr.isTerminator() ||
                    (instr.isMemory() && !sinksLoads);
      if (isRoot && !seen[root])
        stack.push_back({root, 0});
      while (!stack.empty()) {
        auto &[at, next] = stack.back();
        seen[at] = true;
        if (next == nodes[at].before.size())
          order.push_back(stack.pop_back_val().first);
        else if (unsigned earlier = nodes[at].before[next++]; !seen[earlier])
          stack.push_back({earlier, 0});
      }
    }
    return order;
  }

  Pressure chooseOrder(Region &region) {
    for (Instr *instr : region.body)
      for (Region &inner : instr->regions)
        chooseOrder(inner);
    auto &[nodes, best] = regions[&region];
    if (nodes.empty())
      nodes = findDependences(program, region, fillGroups(program, region));
    std::vector<unsigned> written(nodes.size());
    std::iota(written.begin(), written.end(), 0);
    best = measure(region, nodes, std::move(written));
    auto cost = [&](const Plan &plan) {
      return plan.peak.vector + std::max(plan.peak.scalar - int(program.scalarLimit()) / 2, 0);
    };
    for (bool sinksLoads : {false, true}) {
      std::vector<unsigned> order = byNeed(nodes, sinksLoads);
      // Dead code hangs on no root.
      if (order.size() != nodes.size())
        break;
      if (Plan plan = measure(region, nodes, std::move(order)); cost(plan) < cost(best))
        best = std::move(plan);
    }
    return best.peak;
  }

  void reorder(Region &region, Pressure limit) {
    auto &[nodes, plan] = regions[&region];
    Priorities priorities(program, nodes, plan.order);
    Pressure own = limit;
    if (accumulators && &region == &program.top)
      own.vector = std::min(limit.vector, kEpilogueVgprs);
    countUses(nodes);
    region.body.clear();
    // The base order from `cursor` on is what is left.
    for (size_t cursor = 0; cursor < nodes.size(); ++cursor) {
      size_t chosen = cursor;
      Priorities::Rank best = priorities.rankOf(plan.order[cursor]);
      Pressure skipped, growth;
      for (size_t at = cursor + 1; at < std::min(cursor + kWindow, nodes.size()); ++at) {
        const Node &node = nodes[plan.order[at]];
        if (!nodes[plan.order[at - 1]].instr->regions.empty() || !node.instr->regions.empty() ||
            node.instr->isTerminator())
          break;
        skipped = skipped.max(plan.demand[at - 1]);
        if (!priorities.isReady(plan.order[at]) || priorities.rankOf(plan.order[at]) >= best)
          continue;
        Pressure more = needed(node.instr->results) - freedBy(node), total = skipped + more;
        if ((more.vector <= 0 || total.vector <= own.vector) &&
            (more.scalar <= 0 || total.scalar <= limit.scalar)) {
          chosen = at;
          best = priorities.rankOf(plan.order[at]);
          growth = more;
        }
      }
      unsigned picked = plan.order[chosen];
      Pressure around = plan.demand[chosen];
      for (size_t at = chosen; at > cursor; --at) {
        plan.order[at] = plan.order[at - 1];
        plan.demand[at] = plan.demand[at - 1] + growth;
      }

      Instr &instr = *nodes[picked].instr;
      region.body.push_back(&instr);
      retire(nodes[picked]);
      priorities.place(picked);
      for (Region &inner : instr.regions)
        reorder(inner, limit - (around - innerPeak(instr)));
    }
  }

  Program &program;
  DwordIndex index;
  /// For each dword, the instructions not yet placed that read it.
  std::vector<unsigned> remaining;
  /// The values that are expected to take no VGPR.
  std::vector<bool> inAgprs;
  /// The most dwords of those that are live at once.
  int accumulators = 0;
  std::map<const Region *, Entry> regions;
};

} // namespace

void schedule(Program &program) { Scheduler(program).run(); }

} // namespace tw::amdgcn
