#include "emulator/exec/Program.h"

#include "emulator/check/WaitStates.h"
#include "emulator/exec/Bind.h"
#include "emulator/isa/Decoder.h"

#include <algorithm>

namespace tw::emulator {
namespace {

u64 branchTarget(const Instruction &inst) {
  return inst.offset + 4 + signExtend(inst.words[0], 16) * 4;
}

bool hasTarget(const Instruction &inst) { return inst.is(Jump | ConditionalJump); }
bool fallsThrough(const Instruction &inst) {
  return inst.is(Call) || !inst.is(Jump | IndirectJump | End);
}

/// Follows control flow from the entry, so that a large library costs only what is launched.
class Explorer {
public:
  Explorer(const CodeObject &object, const Kernel &kernel)
      : object(object), kernel(kernel), decoder(*object.chip) {}

  std::map<u64, Instruction> explore() {
    follow(kernel.entry);
    if (kernel.preloadDwords)
      follow(kernel.entry + kPreloadEntryOffset);
    if (std::ranges::any_of(found, [](const auto &entry) { return entry.second.is(IndirectJump); }))
      sweep();
    return std::move(found);
  }

private:
  Instruction decode(u64 offset) const {
    Instruction inst;
    auto code =
        std::ranges::find_if(object.code, [&](auto range) { return range.holds(offset, 4); });
    if (code == object.code.end()) {
      inst.text = "(outside the code)";
      inst.problem = "execution leaves the code object";
      inst.fix = "end the kernel with s_endpgm, and check its branch offsets";
    } else {
      inst =
          decoder.decode({object.image.get() + offset, code->offset + code->size - offset}, kernel);
    }
    inst.offset = offset;
    bindInstruction(inst, object);
    return inst;
  }

  void follow(u64 root) {
    for (std::vector<u64> work = {root}; !work.empty();) {
      u64 offset = work.back();
      work.pop_back();
      if (found.contains(offset))
        continue;
      const Instruction &inst = found[offset] = decode(offset);
      if (hasTarget(inst))
        work.push_back(branchTarget(inst));
      if (fallsThrough(inst))
        work.push_back(offset + inst.size);
    }
  }

  /// A computed jump may go to any code that is not another kernel.
  void sweep() {
    std::map<u64, u64> otherKernels;
    for (const CodeObject::Range &body : object.kernelBodies)
      if (body.offset != kernel.entry && body.size)
        otherKernels[body.offset] = roundUp(body.size, 4);
    std::vector<u64> successors;
    for (const CodeObject::Range &code : object.code) {
      for (u64 offset = roundUp(code.offset, 4); code.holds(offset, 4);) {
        if (auto other = otherKernels.find(offset); other != otherKernels.end()) {
          offset += other->second;
          continue;
        }
        if (!found.contains(offset))
          found[offset] = decode(offset);
        const Instruction &inst = found[offset];
        offset += inst.size;
        if (hasTarget(inst))
          successors.push_back(branchTarget(inst));
        if (fallsThrough(inst))
          successors.push_back(offset);
      }
    }
    for (u64 offset : successors)
      follow(offset);
  }

  const CodeObject &object;
  const Kernel &kernel;
  Decoder decoder;
  std::map<u64, Instruction> found;
};

/// LLVM expands an atomic that LDS lacks into a plain read and a loop around a compare-and-swap.
void markSwapLoops(std::vector<Instruction> &code) {
  constexpr unsigned kReach = 48;
  Instruction *previous = nullptr;
  for (Instruction &inst : code) {
    if (inst.unit == Unit::Barrier)
      previous = nullptr;
    if (inst.unit != Unit::Lds && !inst.is(GenericAddress))
      continue;
    bool swaps = inst.is(Atomic) && inst.mnemonic.find("_cmp") != std::string::npos;
    if (swaps && previous && previous->is(Load) && inst.index - previous->index <= kReach)
      previous->traits |= OpensSwapLoop;
    previous = &inst;
  }
}

/// On gfx90a an atomic store is an ordinary one. So where a kernel has an atomic read, any store
/// may be what it waits for.
void markAtomicStores(std::vector<Instruction> &code) {
  if (std::ranges::none_of(code, [](const auto &inst) { return inst.dst && inst.is(Coherent); }))
    return;
  for (Instruction &inst : code)
    if (inst.unit == Unit::Vmem && inst.is(Store))
      inst.traits |= Coherent;
}

bool mayClearAndAccumulate(const std::vector<Instruction> &code) {
  bool clears = false, accumulates = false;
  for (const Instruction &inst : code) {
    clears |= inst.unit == Unit::Vmem && inst.is(Store) && inst.is(Coherent);
    accumulates |= inst.unit == Unit::Vmem && inst.is(Atomic) && !inst.dst;
  }
  return clears && accumulates;
}

} // namespace

Program::Program(const CodeObject &object, const Kernel &kernel) : object(object), kernel(kernel) {
  std::map<u64, Instruction> found = Explorer(object, kernel).explore();
  code.reserve(found.size());
  for (auto &entry : found)
    code.push_back(std::move(entry.second));
  for (Instruction &inst : code) {
    inst.index = &inst - code.data();
    if (fallsThrough(inst))
      inst.next = at(inst.offset + inst.size);
    if (hasTarget(inst))
      inst.target = at(branchTarget(inst));
    swapsInMemory |= inst.mnemonic.find("_atomic_cmpswap") != std::string::npos;
  }
  markSwapLoops(code);
  if (object.chip->arch == Arch::Gfx90a)
    markAtomicStores(code);
  clearsAndAccumulates = mayClearAndAccumulate(code);
  markWaitStateSuspects(code, object);
}

u32 Program::at(u64 offset) const {
  auto found = std::ranges::lower_bound(code, offset, {}, &Instruction::offset);
  return found != code.end() && found->offset == offset ? found - code.begin() : kNoInstruction;
}

std::string Program::place(const Instruction &inst) const {
  auto distance = static_cast<i64>(inst.offset - kernel.entry);
  return distance < 0 ? "-" + hex(-distance) : "+" + hex(distance);
}

bool Program::isFirstWarning(const std::string &rule) const {
  std::lock_guard lock(mutex);
  return warned.insert(rule).second;
}

} // namespace tw::emulator
