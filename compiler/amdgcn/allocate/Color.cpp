// Coalescing, and first-fit placement.
#include "compiler/amdgcn/allocate/Allocator.h"

#include "llvm/ADT/BitVector.h"

namespace tw::amdgcn {
namespace {

/// Values that lie at fixed distances from each other. None reaches past the widest.
struct Group {
  SmallVector<unsigned, 1> members;
  SmallVector<SmallVector<Segment, 1>, 1> slots;
  /// The first register is a multiple of this.
  unsigned alignment = 1;
  int fixed = -1;
  unsigned start = ~0u, length = 0;
};

class Coloring {
public:
  Coloring(Program &program, const Liveness &liveness, Bank bank)
      : program(program), liveness(liveness), bank(bank), homes(program.values.size()) {
    for (auto [id, value] : llvm::enumerate(program.values)) {
      unsigned first = liveness.index({.kind = Operand::Temp, .bits = id});
      if (value.bank != bank || liveness.segments[first].empty())
        continue;
      homes[id] = {unsigned(groups.size()), 0};
      Group &group = groups.emplace_back();
      group.members.push_back(id);
      group.slots.append(&liveness.segments[first], &liveness.segments[first] + value.size);
      if (value.size > 1 && bank < Bank::Lane)
        group.alignment = bank == Bank::Sgpr && value.size > 2 ? 4 : 2;
    }
    fixEntry();
  }

  void coalesce() {
    for (const auto &[argument, result] : liveness.loopSlots)
      if (program[argument].bank == bank)
        merge(argument, result);
    std::vector<Affinity> wishes;
    llvm::copy_if(liveness.affinities, std::back_inserter(wishes),
                  [&](const Affinity &wish) { return program[wish.first].bank == bank; });
    stableSort(wishes, [](const Affinity &a, const Affinity &b) { return a.weight > b.weight; });
    for (const Affinity &wish : wishes)
      merge(wish.first, wish.second);
    for (Group &group : groups)
      for (const auto &slot : group.slots)
        for (const Segment &segment : slot) {
          group.start = std::min(group.start, segment.from);
          group.length += segment.to - segment.from;
        }
  }

  unsigned place(unsigned goal) {
    using Key = std::tuple<int64_t, int64_t>;
    // No one order packs every kernel best.
    Key (*const orders[])(const Group &) = {
        [](const Group &g) { return Key(-int64_t(g.slots.size()), g.start); },
        [](const Group &g) { return Key(-int64_t(g.length / g.slots.size()), g.start); },
        [](const Group &g) { return Key(g.start, 0); },
        [](const Group &g) { return Key(-int64_t(g.length), g.start); }};
    std::vector<const Group *> queue;
    for (const Group &group : groups)
      if (!group.members.empty())
        queue.push_back(&group);
    unsigned best = ~0u;
    for (auto *key : orders) {
      stableSort(queue, [&](const Group *a, const Group *b) {
        return std::pair(a->fixed < 0, key(*a)) < std::pair(b->fixed < 0, key(*b));
      });
      std::vector<llvm::BitVector> busy;
      std::vector<unsigned> bases;
      bases.reserve(queue.size());
      for (const Group *group : queue)
        bases.push_back(firstFit(*group, busy));
      if (busy.size() < best) {
        best = busy.size();
        for (auto [group, base] : llvm::zip_equal(queue, bases))
          for (unsigned id : group->members)
            program.values[id].reg = base + homes[id].offset;
      }
      if (best <= goal)
        break;
    }
    return best;
  }

private:
  struct Home {
    unsigned group, offset;
  };

  /// The hardware packs the workgroup ids that are in use behind the argument pointer.
  void fixEntry() {
    unsigned next = 2;
    for (auto [i, result] : llvm::enumerate(program.top.body.front()->results)) {
      bool isId = i >= 1 && i <= 3, isGiven = !isId || (program.facts.workgroupIds >> (i - 1) & 1);
      unsigned reg = isId && isGiven ? next++ : 0;
      if (isGiven && program[result].bank == bank)
        groups[homes[result.id()].group].fixed = reg;
    }
  }

  void merge(Operand a, Operand b) {
    if (groups[homes[a.id()].group].slots.size() < groups[homes[b.id()].group].slots.size())
      std::swap(a, b);
    Home wide = homes[a.id()], narrow = homes[b.id()];
    Group &into = groups[wide.group], &from = groups[narrow.group];
    int shift = int(wide.offset + a.offset) - int(narrow.offset + b.offset);
    if (&into == &from || shift < 0 || shift + from.slots.size() > into.slots.size() ||
        shift % from.alignment)
      return;
    int fixed = from.fixed < 0 ? into.fixed : from.fixed - shift;
    unsigned alignment = std::max(into.alignment, from.alignment);
    if ((from.fixed >= 0 && (into.fixed >= 0 || fixed < 0)) || (fixed > 0 && fixed % alignment))
      return;
    for (auto [i, slot] : llvm::enumerate(from.slots))
      for (const Segment &x : slot)
        for (const Segment &y : into.slots[shift + i])
          if (x.from < y.to && y.from < x.to && x.content != y.content)
            return;
    for (auto [i, slot] : llvm::enumerate(from.slots))
      into.slots[shift + i].append(slot);
    for (unsigned id : from.members)
      homes[id] = {wide.group, homes[id].offset + shift};
    into.members.append(from.members);
    into.fixed = fixed;
    into.alignment = alignment;
    from = {};
  }

  unsigned firstFit(const Group &group, std::vector<llvm::BitVector> &busy) const {
    auto fits = [&](unsigned base) {
      for (size_t i = 0; i < group.slots.size() && base + i < busy.size(); ++i)
        for (const Segment &segment : group.slots[i])
          if (busy[base + i].test(segment.from) ||
              busy[base + i].find_first_in(segment.from, segment.to) >= 0)
            return false;
      return true;
    };
    unsigned base = std::max(group.fixed, 0);
    while (group.fixed < 0 && !fits(base))
      base += group.alignment;
    while (busy.size() < base + group.slots.size())
      busy.emplace_back(liveness.positions);
    for (auto [i, slot] : llvm::enumerate(group.slots))
      for (const Segment &segment : slot)
        busy[base + i].set(segment.from, segment.to);
    return base;
  }

  Program &program;
  const Liveness &liveness;
  Bank bank;
  std::vector<Group> groups;
  std::vector<Home> homes;
};

} // namespace

unsigned color(Program &program, const Liveness &liveness, Bank bank, unsigned goal) {
  Coloring coloring(program, liveness, bank);
  coloring.coalesce();
  return coloring.place(goal);
}

} // namespace tw::amdgcn
