#include "runtime/cpu/FeatureTable.h"

#include <algorithm>
#include <span>

namespace tw::runtime {
namespace {

template <typename Feature>
const Feature *findByName(std::span<const Feature> features, std::string_view name) {
  auto found = std::ranges::find(features, name, &Feature::name);
  return found == features.end() ? nullptr : &*found;
}

/// `list` is names with spaces between them. One that ends in `*` stands for all that start so.
bool isListed(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    std::string_view entry = list.substr(0, list.find(' '));
    bool isPrefix = entry.ends_with('*');
    if (isPrefix ? name.starts_with(entry.substr(0, entry.size() - 1)) : name == entry)
      return true;
    list.remove_prefix(std::min(entry.size() + 1, list.size()));
  }
  return false;
}

} // namespace

namespace x86 {
namespace {

constexpr uint32_t ymm = 0x6, zmm = 0xe6, tiles = 0x60000, apx = 0x80000;
constexpr uint32_t extended = 0x80000001;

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
    {"avx10.1-512", 7, 1, Edx, 19, zmm},
    {"ccmp", 7, 1, Edx, 21, apx},
    {"cf", 7, 1, Edx, 21, apx},
    {"egpr", 7, 1, Edx, 21, apx},
    {"ndd", 7, 1, Edx, 21, apx},
    {"nf", 7, 1, Edx, 21, apx},
    {"ppx", 7, 1, Edx, 21, apx},
    {"push2pop2", 7, 1, Edx, 21, apx},
    {"zu", 7, 1, Edx, 21, apx},
    {"avx10.2", 0x24, 0, Ebx, 1, zmm},
    {"avx10.2-512", 0x24, 0, Ebx, 1, zmm},
    {"sahf", extended, 0, Ecx, 0},
    {"lzcnt", extended, 0, Ecx, 5},
    {"sse4a", extended, 0, Ecx, 6},
    {"xop", extended, 0, Ecx, 11, ymm},
    {"fma4", extended, 0, Ecx, 16, ymm},
    {"tbm", extended, 0, Ecx, 21},
};

/// What every x86-64 processor has. `prefetchw` is a no-op where it is not announced, and `evex512`
/// is a former part of `avx512f`.
constexpr std::string_view baseline =
    "64bit 64bit-mode cmov cx8 evex512 fxsr mmx nopl prfchw sse sse2 x87";

/// Instructions for the operating system, and those that only an intrinsic or an atomic op gives.
constexpr std::string_view unused =
    "aes amx-avx512 amx-complex amx-fp8 amx-movrs amx-tf32 cldemote clflushopt clwb clzero "
    "cmpccxadd enqcmd fsgsbase hreset invpcid kl lwp movdir64b movdiri movrs mwaitx pconfig pku "
    "prefetchi ptwrite raoint rdpid rdpru rdrnd rdseed rtm serialize sgx sha sha512 shstk sm3 sm4 "
    "tsxldtrk uintr usermsr vaes waitpkg wbnoinvd widekl xsave xsavec xsaveopt xsaves";

/// Flags that only choose among the instructions that other features allow.
constexpr std::string_view tuning =
    "allow-light-256-bit branch-hint branchfusion ermsb false-deps-* fast-* "
    "faster-shift-than-shuffle fsrm harden-sls-* idivl-to-divb idivq-to-divl inline-asm-use-gpr32 "
    "lea-sp lea-uses-ag lvi-* macrofusion no-bypass-delay* pad-short-functions prefer-* "
    "retpoline* sbb-dep-breaking seses slow-* sse-unaligned-mem tuning-* use-* vzeroupper";

} // namespace

const Feature *findFeature(std::string_view name) { return findByName<Feature>(features, name); }

bool needsNoCheck(std::string_view name) {
  return isListed(baseline, name) || isListed(unused, name) || isListed(tuning, name);
}

} // namespace x86

namespace aarch64 {
namespace {

// From Linux's arch/arm64/include/uapi/asm/hwcap.h.
constexpr Feature features[] = {
    {"neon", Hwcap, 1},     {"lse", Hwcap, 8},          {"fullfp16", Hwcap, 10},
    {"rdm", Hwcap, 12},     {"complxnum", Hwcap, 14},   {"sha3", Hwcap, 17},
    {"dotprod", Hwcap, 20}, {"sve", Hwcap, 22},         {"fp16fml", Hwcap, 23},
    {"cmpbr", Hwcap, 33},   {"fprcvt", Hwcap, 34},      {"sve2p2", Hwcap, 41},
    {"sve2", Hwcap2, 1},    {"fptoint", Hwcap2, 8},     {"i8mm", Hwcap2, 13},
    {"bf16", Hwcap2, 14},   {"cssc", Hwcap2, 34},       {"sve2p1", Hwcap2, 36},
    {"mops", Hwcap2, 43},   {"sve-b16b16", Hwcap2, 45}, {"faminmax", Hwcap2, 50},
};

/// Floating point, which Linux's ABI requires, and the versions of the architecture. What a version
/// brings is listed beside it under its own name.
constexpr std::string_view baseline = "fp-armv8 v8a v8r v8.* v9a v9.*";

/// Instructions and registers for the operating system, and those that only an intrinsic, an atomic
/// op or a function's attribute gives. SME's work in a mode that no kernel enters.
constexpr std::string_view unused =
    "CONTEXTIDREL2 aes altnzcv am amvs brbe bti btie ccdp ccidx ccpp chk clrbhb cmh cpa crc "
    "crypto d128 dit ecv el2vmsa el3 ete f32mm f64mm f8f16mm f8f32mm fgt flagm fp8 fp8dot2 "
    "fp8dot4 fp8fma fpac gcie gcs hbc hcx ite jsconv lor ls64 lscp lse128 lse2 lsfe lsui lut mec "
    "mpam mpamv2 mte mtetc nmi nv occmo pan pan-rwv pauth pauth-lr pcdphint perfmon poe2 pops "
    "predres prfm-slc-target rand ras rasv2 rcpc rcpc-immo rcpc3 rme sb sel2 sha2 sm4 sme sme-* "
    "sme2* spe spe-eef specres2 specrestrict ssbs ssve-* sve-aes sve-aes2 sve-bitperm sve-sha3 "
    "sve-sm4 sve2-aes sve2-bitperm sve2-sha3 sve2-sm4 tev the tlb-rmi tlbid tlbiw tracev8.4 trbe "
    "uaops vh wfxt xs";

/// Flags that only choose among the instructions that other features allow. Most processors have
/// one under their own name.
constexpr std::string_view tuning =
    "addr-lsl-slow-14 aggressive-* alternate-sextload-cvt-f32-pattern alu-lsl-fast "
    "arith-bcc-fusion arith-cbz-fusion ascend-store-address avoid-ldapur balance-fp-ops "
    "call-saved-* cmp-bcc-fusion disable-* enable-select-opt execute-only fix-cortex-* fmv "
    "force-32bit-jump-tables fuse-* harden-sls-* ldp-aligned-only max-interleave-factor-4 no-* "
    "outline-atomics predictable-select-expensive reserve-* slow-* store-pair-suppress "
    "stp-aligned-only strict-align use-* zcm-* zcz-* a320 a35 a510 a520 a520ae a53 a55 a57 a64fx "
    "a65 a710 a715 a72 a720 a720ae a73 a75 a76 a77 a78 a78ae a78c ampere* apple-* c1-* carmel "
    "cortex-* exynos* falkor fujitsu-monaka kryo neoverse* olympus oryon-* saphira thunderx* "
    "tsv110";

} // namespace

const Feature *findFeature(std::string_view name) { return findByName<Feature>(features, name); }

bool needsNoCheck(std::string_view name) {
  return isListed(baseline, name) || isListed(unused, name) || isListed(tuning, name);
}

} // namespace aarch64

} // namespace tw::runtime
