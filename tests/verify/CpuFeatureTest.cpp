// The runtime's table of CPU features beside LLVM's list. It is here because only verify links
// both.
#include "runtime/cpu/FeatureTable.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

#include <gtest/gtest.h>

#include <set>

namespace {

using namespace tw::runtime;

/// Every feature of every CPU that LLVM has a name for.
std::set<std::string> featuresOfNamedCpus(const char *architecture) {
  llvm::InitializeAllTargetInfos();
  llvm::InitializeAllTargetMCs();
  llvm::Triple triple(architecture, "unknown", "linux", "gnu");
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, error);
  auto describe = [&](llvm::StringRef cpu) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(target->createMCSubtargetInfo(triple, cpu, ""));
  };
  std::set<std::string> names;
  std::unique_ptr<llvm::MCSubtargetInfo> generic = describe("generic");
  for (const llvm::SubtargetSubTypeKV &cpu : generic->getAllProcessorDescriptions())
    for (const llvm::SubtargetFeatureKV &feature : describe(cpu.Key)->getEnabledProcessorFeatures())
      names.insert(feature.Key);
  return names;
}

TEST(CpuFeatures, EachOfX86IsEitherTestedOrNeedsNoCheck) {
  std::set<std::string> names = featuresOfNamedCpus("x86_64");
  ASSERT_TRUE(names.contains("avx512vl"));
  for (const std::string &name : names)
    EXPECT_NE(x86::findFeature(name) != nullptr, x86::needsNoCheck(name)) << name;
}

TEST(CpuFeatures, EachOfAArch64IsEitherTestedOrNeedsNoCheck) {
  std::set<std::string> names = featuresOfNamedCpus("aarch64");
  ASSERT_TRUE(names.contains("sve2"));
  for (const std::string &name : names)
    EXPECT_NE(aarch64::findFeature(name) != nullptr, aarch64::needsNoCheck(name)) << name;
}

} // namespace
