// `sched.group.barrier(kinds, count, sequence)` asks for a group of `count` instructions of those
// kinds, from among the ones before it. The groups of one sequence are to run in the order of their
// barriers. So
//
//   read, read, mfma, mfma, group(LDS, 1), group(MFMA, 1), group(LDS, 1), group(MFMA, 1)
//
// asks for `read, mfma, read, mfma`. The groups are filled in turn, each with the instructions that
// wait for the fewest others that a group could want. A group stays short if none is left, and
// dependences always come first.
#include "compiler/amdgcn/schedule/Dependences.h"

#include "llvm/ADT/BitVector.h"

namespace tw::amdgcn {
namespace {

class GroupFiller {
public:
  GroupFiller(const Program &program, const Region &region)
      : nodes(findDependences(program, region)), unplaced(nodes.size(), true),
        wanted(nodes.size()) {
    unsigned kinds = 0;
    for (const Node &node : nodes)
      kinds |= node.instr->op == Opcode::group ? node.instr->operands[0].bits : 0;
    for (auto [i, node] : llvm::enumerate(nodes)) {
      wanted[i] = node.instr->kinds() & kinds;
      llvm::BitVector all(i);
      for (unsigned earlier : node.before)
        (all |= ancestors[earlier]).set(earlier);
      ancestors.push_back(std::move(all));
    }
  }

  /// Returns the region's instructions in an order that has the groups in theirs.
  std::vector<Instr *> run(std::vector<Ordering> &orderings) {
    size_t start = 0;
    for (auto [i, node] : llvm::enumerate(nodes)) {
      const Instr &instr = *node.instr;
      if (instr.op == Opcode::group) {
        unplaced.reset(i);
        fill(instr, start, i, orderings);
      } else if (isBoundary(instr) || !instr.regions.empty() || i + 1 == nodes.size()) {
        for (; start <= i; ++start)
          place(start);
        lastGroups.clear();
      }
    }
    for (; start < nodes.size(); ++start)
      place(start);
    return std::move(order);
  }

private:
  void place(unsigned index) {
    if (!unplaced[index])
      return;
    llvm::BitVector needed = ancestors[index];
    needed &= unplaced;
    for (unsigned earlier : needed.set_bits())
      append(earlier);
    append(index);
  }

  void append(unsigned index) {
    unplaced.reset(index);
    wanted.reset(index);
    if (nodes[index].instr->op != Opcode::group)
      order.push_back(nodes[index].instr);
  }

  std::optional<unsigned> choose(unsigned kinds, size_t from, size_t to) const {
    std::optional<unsigned> best;
    size_t fewest = nodes.size();
    llvm::BitVector blockers;
    for (size_t i = from; i < to && fewest > 0; ++i) {
      if (!unplaced[i] || !(nodes[i].instr->kinds() & kinds))
        continue;
      blockers = ancestors[i];
      if (size_t count = (blockers &= wanted).count(); count < fewest) {
        fewest = count;
        best = i;
      }
    }
    return best;
  }

  void fill(const Instr &group, size_t from, size_t to, std::vector<Ordering> &orderings) {
    SmallVector<Instr *> members, &previous = lastGroups[group.operands[2].bits];
    while (members.size() < group.operands[1].bits) {
      std::optional<unsigned> chosen = choose(group.operands[0].bits, from, to);
      if (!chosen)
        break;
      place(*chosen);
      members.push_back(nodes[*chosen].instr);
      for (Instr *earlier : previous)
        orderings.push_back({earlier, members.back()});
    }
    if (!members.empty())
      previous = members;
  }

  std::vector<Node> nodes;
  /// For each node, all that must come before it.
  std::vector<llvm::BitVector> ancestors;
  /// `wanted` has the unplaced nodes that some group could take.
  llvm::BitVector unplaced, wanted;
  std::vector<Instr *> order;
  /// The members of each sequence's latest group.
  std::map<uint64_t, SmallVector<Instr *>> lastGroups;
};

} // namespace

std::vector<Ordering> fillGroups(const Program &program, Region &region) {
  std::vector<Ordering> orderings;
  if (llvm::any_of(region.body, [](const Instr *instr) { return instr->op == Opcode::group; }))
    region.body = GroupFiller(program, region).run(orderings);
  return orderings;
}

} // namespace tw::amdgcn
