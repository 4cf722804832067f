#include "runtime/cpu/Features.h"

#include "runtime/cpu/FeatureTable.h"
#include "support/Error.h"
#include "support/Text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace tw::runtime {
namespace {

#if defined(__x86_64__)

namespace host = x86;
constexpr std::string_view hostArchitecture = "x86_64";
using enum x86::Register;

bool cpuidBit(uint32_t leaf, uint32_t subleaf, x86::Register reg, int bit) {
  unsigned values[4] = {};
  __get_cpuid_count(leaf, subleaf, &values[Eax], &values[Ebx], &values[Ecx], &values[Edx]);
  return (values[reg] >> bit & 1) != 0;
}

uint32_t savedState() {
  constexpr int osxsave = 27;
  uint32_t low = 0, high = 0;
  if (cpuidBit(1, 0, Ecx, osxsave))
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool isPresent(const host::Feature &feature) {
  static const uint32_t state = savedState();
  return (state & feature.state) == feature.state &&
         cpuidBit(feature.leaf, feature.subleaf, feature.reg, feature.bit);
}

#elif defined(__aarch64__)

namespace host = aarch64;
constexpr std::string_view hostArchitecture = "aarch64";

bool isPresent(const host::Feature &feature) {
  unsigned long word = ::getauxval(feature.word == aarch64::Hwcap ? AT_HWCAP : AT_HWCAP2);
  return (word >> feature.bit & 1) != 0;
}

#else
#error "The runtime supports x86-64 and AArch64."
#endif

} // namespace

bool hostHasFeature(std::string_view name) {
  const host::Feature *feature = host::findFeature(name);
  return feature && isPresent(*feature);
}

void requireHostCanRun(const format::TargetT &target) {
  if (!target.triple.empty() && !target.triple.starts_with(hostArchitecture))
    throw Error("", "the module is for " + excerpt(target.triple) + ", but this machine is " +
                        std::string(hostArchitecture));
  std::vector<std::string> missing, unknown;
  for (std::string_view name : target.features) {
    name.remove_prefix(name.starts_with('+') ? 1 : 0);
    if (const host::Feature *feature = host::findFeature(name)) {
      if (!isPresent(*feature))
        missing.emplace_back(name);
    } else if (!host::needsNoCheck(name)) {
      unknown.emplace_back(name);
    }
  }
  if (!missing.empty())
    throw Error("", "the module is for the CPU " + excerpt(target.cpu) + ", and this one lacks " +
                        join(missing, ", ") + "; compile it here, or with an older --cpu");
  if (!unknown.empty())
    throw Error("", "the module is for the CPU " + excerpt(target.cpu) +
                        ", and this runtime cannot tell whether this one has " +
                        excerpt(join(unknown, ", ")) +
                        "; use a newer runtime, or compile it with an older --cpu");
}

} // namespace tw::runtime
