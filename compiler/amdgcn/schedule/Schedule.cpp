// Orders each region in two steps. The first picks a base order that needs few registers, and the
// kernel's peak then fixes its occupancy. The second pulls instructions ahead of that order, to
// start loads early and to fill the time that a matrix instruction takes, but only while the
// registers in use stay within what that occupancy allows.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/schedule/Dependences.h"

namespace tw::amdgcn {
namespace {

/// How far ahead of the base order an instruction can be found.
constexpr size_t kWindow = 128;
/// LDS reads that are wanted later than this keep their order, which needs fewer waits.
constexpr size_t kSoon = 12;
/// Latencies in issue slots, which are four cycles.
constexpr int kVmemLatency = 125, kLdsLatency = 20, kSmemLatency = 25, kTranscendentalSlots = 4;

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

/// The lower goes first when several instructions can start.
enum Urgency : uint8_t { FeedsMemoryLoad, Matrix, FeedsLdsLoad, Ordinary };

class Scheduler {
public:
  explicit Scheduler(Program &program)
      : program(program), index(program), remaining(index.size()) {}

  void run() {
    Pressure peak = chooseOrder(program.top);
    // Tuples leave gaps, so the allocator needs somewhat more than the peak.
    int budget = program.vectorBudget(peak.vector + 1);
    // Only accumulators are at home in the AGPRs, and even they cost a move to read.
    bool needsAgprs = peak.vector >= int(kVgprs) * 15 / 16;
    budget = std::min<int>(budget, kVgprs + (needsAgprs ? carriedAccumulators() : 0));
    reorder(program.top, peak.max({budget - 2 - budget / 16, int(program.scalarLimit()) * 3 / 4}));
  }

private:
  struct Entry {
    std::vector<Node> nodes;
    Plan plan;
  };

  Pressure weight(const Operand &value) const {
    return program.bankOf(value) == Bank::Vgpr ? Pressure{1, 0} : Pressure{0, 1};
  }

  /// The most dwords that one loop carries from matrix instructions.
  unsigned carriedAccumulators() const {
    unsigned most = 0;
    walk(program.top, [&](const Instr &instr) {
      unsigned dwords = 0;
      for (const Operand &next : instr.operands)
        if (const Instr *source =
                instr.op == Opcode::repeat && next.isTemp() ? program[next].definition : nullptr;
            source && source->format() == Format::Mfma)
          dwords += next.size;
      most = std::max(most, dwords);
    });
    return most;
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

  Pressure chooseOrder(const Region &region) {
    for (const Instr *instr : region.body)
      for (const Region &inner : instr->regions)
        chooseOrder(inner);
    std::vector<Node> nodes = findDependences(program, region);
    std::vector<unsigned> written(nodes.size());
    std::iota(written.begin(), written.end(), 0);
    Plan best = measure(region, nodes, std::move(written));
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
    return (regions[&region] = {std::move(nodes), std::move(best)}).plan.peak;
  }

  /// The slots from the start of `first` until `second` may use its result.
  int latency(const Instr &first, const Instr &second) const {
    if (first.results.empty() || first.op == Opcode::pack)
      return 0;
    if (first.isMemory())
      return first.isVmem()                  ? kVmemLatency
             : first.format() == Format::Lds ? kLdsLatency
                                             : kSmemLatency;
    if (first.format() == Format::Mfma)
      return first.passes(program.chip) +
             (second.format() == Format::Mfma || second.op == Opcode::pack ? 0 : 4);
    if (first.format() != Format::Valu)
      return 1;
    if (program.bankOf(first.results.back()) == Bank::Sgpr)
      return second.isVmem() ? 6 : 3;
    return second.format() == Format::Mfma ? 3
           : first.has(Transcendental)     ? kTranscendentalSlots + 1
           : first.has(Forwards)           ? 2
                                           : 1;
  }

  static std::vector<Urgency> urgencies(ArrayRef<Node> nodes) {
    std::vector<Urgency> all(nodes.size(), Ordinary);
    for (size_t i = nodes.size(); i-- > 0;) {
      const Instr &instr = *nodes[i].instr;
      if (instr.format() == Format::Mfma)
        all[i] = Matrix;
      else if (instr.isMemory() && (!instr.results.empty() || instr.has(ToLds)))
        all[i] = instr.format() == Format::Lds ? FeedsLdsLoad : FeedsMemoryLoad;
      for (unsigned earlier : nodes[i].before)
        if (nodes[earlier].instr->isPure() &&
            (all[i] != Matrix || nodes[earlier].instr->op == Opcode::pack))
          all[earlier] = std::min(all[earlier], all[i]);
    }
    return all;
  }

  /// Where the base order first needs each LDS read. They retire in order, so that is the order to
  /// start them in. Other instructions get 0.
  static std::vector<unsigned> firstUses(ArrayRef<Node> nodes, ArrayRef<unsigned> order) {
    std::vector<unsigned> all(nodes.size());
    for (size_t at = order.size(); at-- > 0;)
      for (unsigned earlier : nodes[order[at]].before)
        if (nodes[earlier].instr->format() == Format::Lds && !nodes[earlier].instr->results.empty())
          all[earlier] = at;
    return all;
  }

  void reorder(Region &region, Pressure limit) {
    auto &[nodes, plan] = regions[&region];
    std::vector<Urgency> urgency = urgencies(nodes);
    std::vector<SmallVector<unsigned, 2>> after(nodes.size());
    std::vector<unsigned> waitingFor(nodes.size());
    std::vector<int> readyAt(nodes.size());
    for (auto [i, node] : llvm::enumerate(nodes)) {
      waitingFor[i] = node.before.size();
      for (unsigned earlier : node.before)
        after[earlier].push_back(i);
    }
    std::vector<unsigned> wantedAt = firstUses(nodes, plan.order);
    countUses(nodes);
    region.body.clear();
    int now = 0, matrixFree = 0, m0Free = 0;
    // The base order from `cursor` on is what is left.
    for (size_t cursor = 0; cursor < nodes.size(); ++cursor) {
      auto rank = [&](unsigned i) {
        const Instr &instr = *nodes[i].instr;
        int unitFree = instr.format() == Format::Mfma ? matrixFree

                       : instr.has(ToLds) ? m0Free
                                          : 0;
        return std::tuple(std::max({now, readyAt[i], unitFree}), urgency[i],
                          std::min<size_t>(wantedAt[i], cursor + kSoon));
      };
      size_t chosen = cursor;
      auto best = rank(plan.order[cursor]);
      Pressure skipped, growth;
      for (size_t at = cursor + 1; at < std::min(cursor + kWindow, nodes.size()); ++at) {
        const Node &node = nodes[plan.order[at]];
        if (!nodes[plan.order[at - 1]].instr->regions.empty() || !node.instr->regions.empty() ||
            node.instr->isTerminator())
          break;
        skipped = skipped.max(plan.demand[at - 1]);
        if (waitingFor[plan.order[at]] || rank(plan.order[at]) >= best)
          continue;
        Pressure more = needed(node.instr->results) - freedBy(node), total = skipped + more;
        if ((more.vector <= 0 || total.vector <= limit.vector) &&
            (more.scalar <= 0 || total.scalar <= limit.scalar)) {
          chosen = at;
          best = rank(plan.order[at]);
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
      now = std::get<0>(best);
      for (unsigned later : after[picked]) {
        --waitingFor[later];
        bool flows = llvm::any_of(
            nodes[later].reads, [&](const Operand &o) { return program[o].definition == &instr; });
        readyAt[later] =
            std::max(readyAt[later], now + (flows ? latency(instr, *nodes[later].instr) : 0));
      }
      if (instr.format() == Format::Mfma)
        matrixFree = now + instr.passes(program.chip);
      if (instr.has(ToLds))
        m0Free = now + 2;
      now += instr.has(Transcendental) ? kTranscendentalSlots : instr.op != Opcode::pack;
      for (Region &inner : instr.regions) {
        reorder(inner, limit - (around - innerPeak(instr)));
        now += inner.body.size();
      }
    }
  }

  Program &program;
  DwordIndex index;
  /// For each dword, the instructions not yet placed that read it.
  std::vector<unsigned> remaining;
  std::map<const Region *, Entry> regions;
};

} // namespace

void schedule(Program &program) { Scheduler(program).run(); }

} // namespace tw::amdgcn
