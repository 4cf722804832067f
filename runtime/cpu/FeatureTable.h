// What each of LLVM's CPU features asks of the machine that runs a module.
//
// A module lists every feature that LLVM enabled for its CPU. Each name is one of three kinds:
//
//   avx2          LLVM may pick its instructions for our kernels     `findFeature` gives the test
//   fast-gather   a tuning flag, or instructions that no kernel has  `needsNoCheck`
//   any other     from a later LLVM, and may mean anything           the module is refused
//
// The second kind must not be tested even where it could be. A hypervisor often hides such a
// feature, and LLVM assumes it from the CPU's name, so a module would be refused on the machine
// that compiled it. A microkernel that starts to use one has to move it to the first kind.
//
// The libraries that detect features have names of their own and lag behind LLVM's list, so a table
// from LLVM's names would be needed anyway. These give the bit itself.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw::runtime {

namespace x86 {

enum Register { Eax, Ebx, Ecx, Edx };

/// A bit of CPUID's answer.
struct Feature {
  std::string_view name;
  uint32_t leaf, subleaf;
  Register reg;
  int bit;
  /// The bits of XCR0 by which the operating system promises to save the feature's registers.
  uint32_t state = 0;
};

const Feature *findFeature(std::string_view name);
bool needsNoCheck(std::string_view name);

} // namespace x86

namespace aarch64 {

enum Word { Hwcap, Hwcap2 };

/// A bit of Linux's auxiliary vector.
struct Feature {
  std::string_view name;
  Word word;
  int bit;
};

const Feature *findFeature(std::string_view name);
bool needsNoCheck(std::string_view name);

} // namespace aarch64

} // namespace tw::runtime
