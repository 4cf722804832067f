#include "compiler/amdgcn/schedule/Dependences.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseMap.h"

namespace tw::amdgcn {
namespace {

constexpr unsigned kArgument = ~0u;

/// Accesses to one kind of memory: reads may pass each other, and nothing passes a write.
struct Space {
  std::optional<unsigned> lastWrite;
  SmallVector<unsigned> reads;

  void access(unsigned index, bool writes, Node &node) {
    if (lastWrite)
      node.before.push_back(*lastWrite);
    if (!writes)
      return reads.push_back(index);
    node.before.append(std::exchange(reads, {}));
    lastWrite = index;
  }

  /// For a node that stays behind all earlier accesses, but that later reads may pass.
  void follow(unsigned index, Node &node) {
    node.before.append(std::exchange(reads, {}));
    access(index, false, node);
  }
};

/// The effects that later loads from memory may pass: fences on LDS alone, and a barrier or a wait
/// for LDS between two of them. A bare barrier may stand for more.
llvm::BitVector findEffectsOnLds(ArrayRef<Node> nodes) {
  llvm::BitVector found(nodes.size());
  std::optional<unsigned> opened;
  for (auto [i, node] : llvm::enumerate(nodes)) {
    const Instr &instr = *node.instr;
    bool mayLieBetween = instr.isPure() || instr.op == Opcode::s_barrier ||
                         (instr.op == Opcode::s_waitcnt && instr.operands[0].bits >= kMaxVmCount);
    if (instr.op == Opcode::fence && (instr.imm & OnlyLds)) {
      found.set(opened.value_or(i), i + 1);
      // Only a release waits for loads to LDS.
      opened = instr.imm & LoadsToLds ? std::optional<unsigned>(i) : std::nullopt;
    } else if (!mayLieBetween) {
      opened.reset();
    }
  }
  return found;
}

void orderMemory(std::vector<Node> &nodes) {
  // Invariant loads conflict with nothing but effects, such as a wait that counts them.
  // `landing` is the part of LDS that loads to LDS may write.
  Space lds, landing, global, scratch, constant, everything;
  llvm::BitVector isForLds = findEffectsOnLds(nodes);
  for (auto [i, node] : llvm::enumerate(nodes)) {
    const Instr &instr = *node.instr;
    everything.access(i, isBoundary(instr), node);
    if (instr.op == Opcode::order || instr.op == Opcode::group)
      continue;
    bool isEffect = instr.has(Effect) || !instr.regions.empty() || instr.isTerminator();
    if (!isEffect && !instr.has(Reads | Writes))
      continue;
    Format format = instr.format();
    bool anywhere = isEffect || format == Format::Flat;
    bool isFixed = format == Format::Smem || (instr.access & Invariant);
    if (anywhere || format == Format::Lds)
      lds.access(i, isEffect || instr.hasEffect(), node);
    if (anywhere || instr.has(ToLds) || (format == Format::Lds && !(instr.access & Unaliased)))
      landing.access(i, isEffect || instr.hasEffect(), node);
    if (anywhere || format == Format::Scratch)
      scratch.access(i, isEffect || instr.hasEffect(), node);
    if (isForLds[i]) {
      global.follow(i, node);
      constant.follow(i, node);
      continue;
    }
    if (anywhere || (!isFixed && (format == Format::Global || format == Format::Buffer)))
      global.access(i, isEffect || instr.hasEffect(), node);
    if (isEffect || isFixed || instr.has(ToLds))
      constant.access(i, isEffect || instr.has(ToLds), node);
  }
}

/// An `order` with a set of kinds lets those pass, and copies, which may come to nothing.
void orderAtPartialBoundaries(std::vector<Node> &nodes) {
  SmallVector<unsigned> barriers;
  for (auto [i, node] : llvm::enumerate(nodes))
    if (node.instr->op == Opcode::order && !isBoundary(*node.instr))
      barriers.push_back(i);
  if (barriers.empty())
    return;
  // The barriers keep their own order, so the nearest one on each side that stops a node is enough.
  for (unsigned i = 0; i < nodes.size(); ++i) {
    const Instr &instr = *nodes[i].instr;
    if (instr.op == Opcode::pack || instr.op == Opcode::group)
      continue;
    auto stops = [&](unsigned barrier) { return !(nodes[barrier].instr->imm & instr.kinds()); };
    auto earlier =
        llvm::reverse(llvm::make_range(barriers.begin(), llvm::lower_bound(barriers, i)));
    auto later = llvm::make_range(llvm::upper_bound(barriers, i), barriers.end());
    if (auto found = llvm::find_if(earlier, stops); found != earlier.end())
      nodes[i].before.push_back(*found);
    if (auto *found = llvm::find_if(later, stops); found != later.end())
      nodes[*found].before.push_back(i);
  }
}

void addOrderings(std::vector<Node> &nodes, ArrayRef<Ordering> orderings) {
  llvm::DenseMap<const Instr *, unsigned> indices;
  for (auto [i, node] : llvm::enumerate(nodes))
    indices[node.instr] = i;
  for (auto [first, second] : orderings)
    nodes[indices.at(second)].before.push_back(indices.at(first));
}

/// Divisions take turns, so that each can keep its flag in VCC.
void orderDivisions(std::vector<Node> &nodes) {
  Space vcc;
  for (auto [i, node] : llvm::enumerate(nodes)) {
    const Instr &instr = *node.instr;
    bool scales = instr.op == Opcode::v_div_scale_f32 || instr.op == Opcode::v_div_scale_f64;
    if (instr.has(ReadsVcc) || (scales && instr.operands[0] == instr.operands[2]))
      vcc.access(i, true, node);
  }
}

/// A carried value's successor can take its registers only after the old one's last use.
void orderCarriedValues(const Region &region, std::vector<Node> &nodes,
                        const llvm::DenseMap<unsigned, unsigned> &definers) {
  llvm::DenseMap<unsigned, SmallVector<unsigned, 2>> users;
  for (auto [i, node] : llvm::enumerate(nodes))
    for (const Operand &dword : node.reads)
      users[dword.id()].push_back(i);
  for (auto [argument, next] : llvm::zip(region.arguments, region.terminator().operands)) {
    unsigned writer = next.isTemp() ? definers.lookup_or(next.id(), kArgument) : kArgument;
    if (writer == kArgument)
      continue;
    SmallVector<unsigned> readers(users.lookup(argument.id()));
    for (size_t i = 0, direct = readers.size(); i < direct; ++i)
      if (const Instr &copy = *nodes[readers[i]].instr; copy.op == Opcode::pack)
        readers.append(users.lookup(copy.results[0].id()));
    for (unsigned reader : readers)
      if (reader < writer)
        nodes[writer].before.push_back(reader);
  }
}

} // namespace

/// A priority is meant for the instructions that are written under it.
bool isBoundary(const Instr &instr) {
  return (instr.op == Opcode::order && instr.imm == 0) || instr.op == Opcode::s_setprio ||
         instr.op == Opcode::entry;
}

std::vector<Node> findDependences(const Program &program, const Region &region,
                                  ArrayRef<Ordering> orderings) {
  std::vector<Node> nodes;
  nodes.reserve(region.body.size());
  llvm::DenseMap<unsigned, unsigned> definers;
  for (const Operand &argument : region.arguments)
    definers[argument.id()] = kArgument;
  for (Instr *instr : region.body) {
    Node &node = nodes.emplace_back(instr);
    auto read = [&](const Instr &reader) {
      for (const Operand &operand : reader.operands) {
        auto found = operand.isTemp() ? definers.find(operand.id()) : definers.end();
        if (found == definers.end())
          continue;
        if (found->second != kArgument)
          node.before.push_back(found->second);
        for (unsigned i = 0; i < operand.size; ++i)
          node.reads.push_back(operand.plain().part(i));
      }
    };
    read(*instr);
    for (const Region &inner : instr->regions)
      walk(inner, read);
    llvm::sort(node.reads, [](const Operand &a, const Operand &b) {
      return std::pair(a.bits, a.offset) < std::pair(b.bits, b.offset);
    });
    node.reads.erase(llvm::unique(node.reads), node.reads.end());
    for (const Operand &result : instr->results)
      definers[result.id()] = nodes.size() - 1;
  }
  orderMemory(nodes);
  orderAtPartialBoundaries(nodes);
  orderDivisions(nodes);
  if (!orderings.empty())
    addOrderings(nodes, orderings);
  if (!region.arguments.empty())
    orderCarriedValues(region, nodes, definers);
  for (Node &node : nodes) {
    llvm::sort(node.before);
    node.before.erase(llvm::unique(node.before), node.before.end());
  }
  return nodes;
}

} // namespace tw::amdgcn
