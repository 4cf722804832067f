// The libraries that detect features have names of their own and lag behind LLVM's list, so a table
// from LLVM's names would be needed anyway. These give the bit itself.
#include "runtime/cpu/Features.h"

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

constexpr std::string_view hostArchitecture = "x86_64";

enum Register { Eax, Ebx, Ecx, Edx };
/// The bits of XCR0 by which the operating system promises to save a feature's registers.
constexpr uint32_t ymm = 0x6, zmm = 0xe6, tiles = 0x60000, apx = 0x80000;
constexpr uint32_t extended = 0x80000001;

struct Feature {
  std::string_view name;
  uint32_t leaf, subleaf;
  Register reg;
  int bit;
  uint32_t state = 0;
};

// From the CPUID chapters of Intel's and AMD's manuals.
constexpr Feature features[] = {
    {"sse3", 1, 0, Ecx, 0},
    {"pclmul", 1, 0, Ecx, 1},
    {"ssse3", 1, 0, Ecx, 9},
    {"fma", 1, 0, Ecx, 12, ymm},
    {"cx16", 1, 0, Ecx, 13},
    {"sse4.1", 1, 0, Ecx, 19},
    {"sse4.2", 1, 0, Ecx, 20},
    {"crc32", 1, 0, Ecx, 20},
    {"movbe", 1, 0, Ecx, 22},
    {"popcnt", 1, 0, Ecx, 23},
    {"avx", 1, 0, Ecx, 28, ymm},
    {"f16c", 1, 0, Ecx, 29, ymm},
    {"bmi", 7, 0, Ebx, 3},
    {"avx2", 7, 0, Ebx, 5, ymm},
    {"bmi2", 7, 0, Ebx, 8},
    {"avx512f", 7, 0, Ebx, 16, zmm},
    {"avx512dq", 7, 0, Ebx, 17, zmm},
    {"adx", 7, 0, Ebx, 19},
    {"avx512ifma", 7, 0, Ebx, 21, zmm},
    {"avx512cd", 7, 0, Ebx, 28, zmm},
    {"avx512bw", 7, 0, Ebx, 30, zmm},
    {"avx512vl", 7, 0, Ebx, 31, zmm},
    {"avx512vbmi", 7, 0, Ecx, 1, zmm},
    {"avx512vbmi2", 7, 0, Ecx, 6, zmm},
    {"gfni", 7, 0, Ecx, 8},
    {"vpclmulqdq", 7, 0, Ecx, 10, ymm},
    {"avx512vnni", 7, 0, Ecx, 11, zmm},
    {"avx512bitalg", 7, 0, Ecx, 12, zmm},
    {"avx512vpopcntdq", 7, 0, Ecx, 14, zmm},
    {"avx512vp2intersect", 7, 0, Edx, 8, zmm},
    {"amx-bf16", 7, 0, Edx, 22, tiles},
    {"avx512fp16", 7, 0, Edx, 23, zmm},
    {"amx-tile", 7, 0, Edx, 24, tiles},
    {"amx-int8", 7, 0, Edx, 25, tiles},
    {"avxvnni", 7, 1, Eax, 4, ymm},
    {"avx512bf16", 7, 1, Eax, 5, zmm},
    {"amx-fp16", 7, 1, Eax, 21, tiles},
    {"avxifma", 7, 1, Eax, 23, ymm},
    {"avxvnniint8", 7, 1, Edx, 4, ymm},
    {"avxneconvert", 7, 1, Edx, 5, ymm},
    {"avxvnniint16", 7, 1, Edx, 10, ymm},
    {"avx10.1", 7, 1, Edx, 19, zmm},
    {"egpr", 7, 1, Edx, 21, apx},
    {"ndd", 7, 1, Edx, 21, apx},
    {"avx10.2", 0x24, 0, Ebx, 1, zmm},
    {"sahf", extended, 0, Ecx, 0},
    {"lzcnt", extended, 0, Ecx, 5},
    {"sse4a", extended, 0, Ecx, 6},
    {"xop", extended, 0, Ecx, 11, ymm},
    {"fma4", extended, 0, Ecx, 16, ymm},
    {"tbm", extended, 0, Ecx, 21},
};

bool cpuidBit(uint32_t leaf, uint32_t subleaf, Register reg, int bit) {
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

bool isPresent(const Feature &feature) {
  static const uint32_t state = savedState();
  return (state & feature.state) == feature.state &&
         cpuidBit(feature.leaf, feature.subleaf, feature.reg, feature.bit);
}

#elif defined(__aarch64__)

constexpr std::string_view hostArchitecture = "aarch64";

struct Feature {
  std::string_view name;
  unsigned long word;
  int bit;
};

// From Linux's arch/arm64/include/uapi/asm/hwcap.h.
constexpr Feature features[] = {
    {"neon", AT_HWCAP, 1},   {"lse", AT_HWCAP, 8},      {"fullfp16", AT_HWCAP, 10},
    {"rdm", AT_HWCAP, 12},   {"sha3", AT_HWCAP, 17},    {"dotprod", AT_HWCAP, 20},
    {"sve", AT_HWCAP, 22},   {"fp16fml", AT_HWCAP, 23}, {"sve2", AT_HWCAP2, 1},
    {"i8mm", AT_HWCAP2, 13}, {"bf16", AT_HWCAP2, 14},   {"sme", AT_HWCAP2, 23},
};

bool isPresent(const Feature &feature) {
  return (::getauxval(feature.word) >> feature.bit & 1) != 0;
}

#else
#error "The runtime supports x86-64 and AArch64."
#endif

} // namespace

std::optional<bool> hostHasFeature(std::string_view name) {
  for (const Feature &feature : features)
    if (feature.name == name)
      return isPresent(feature);
  return std::nullopt;
}

void requireHostCanRun(const format::TargetT &target) {
  if (!target.triple.empty() && !target.triple.starts_with(hostArchitecture))
    throw Error("", "the module is for " + excerpt(target.triple) + ", but this machine is " +
                        std::string(hostArchitecture));
  std::vector<std::string> missing;
  for (std::string_view name : target.features) {
    name.remove_prefix(name.starts_with('+') ? 1 : 0);
    if (!hostHasFeature(name).value_or(true))
      missing.emplace_back(name);
  }
  if (!missing.empty())
    throw Error("", "the module is for the CPU " + excerpt(target.cpu) + ", and this one lacks " +
                        join(missing, ", ") + "; compile it here, or with an older --cpu");
}

} // namespace tw::runtime
