// The instructions that one kernel can reach, decoded and bound once.
#pragma once

#include "emulator/isa/Instruction.h"
#include "emulator/object/CodeObject.h"

#include <set>

namespace tw::emulator {

class Program {
public:
  /// Both arguments must outlive it.
  Program(const CodeObject &object, const Kernel &kernel);

  /// The instruction at an offset of the image, or kNoInstruction.
  u32 at(u64 offset) const;

  /// The instruction's distance from the kernel's entry, such as `+0x1c`.
  std::string place(const Instruction &inst) const;

  /// True the first time that it is asked about `rule`, so that each warning is given once.
  bool isFirstWarning(const std::string &rule) const;

  const CodeObject &object;
  const Kernel &kernel;
  /// In address order. Every `next` and `target` that can be followed is valid.
  std::vector<Instruction> code;
  /// Whether it has a compare-and-swap that may reach global memory.
  bool swapsInMemory = false;
  /// Whether it has both stores that bypass the cache and atomics that return nothing.
  bool clearsAndAccumulates = false;

private:
  mutable std::mutex mutex;
  mutable std::set<std::string> warned;
};

} // namespace tw::emulator
