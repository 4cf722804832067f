// Chooses how many queries a task takes, and whether several tasks share each row of keys.
#include "compiler/cpu/attention/OnlineAttention.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

/// The keys of a block. Its weights then take half of a first-level cache.
constexpr int64_t blockKeys = 64;
/// Larger heads go through a task's scratch memory in parts.
constexpr int64_t widestHead = 512;
/// Keys and values that cost more than this for each element are computed once, ahead of the tasks.
constexpr int64_t cheapOperand = 12;

AttentionPlan chooseTiles(const Attention &a, const Cpu &cpu) {
  int64_t lanes = cpu.vectorBytes * 8 / storageBits(a.qk->type);
  // Besides the tile, the registers hold one row of the right operand and a broadcast element.
  int64_t mostVectors = std::min<int64_t>((cpu.vectorRegisters - 1) / (attentionTileRows + 1), 4);
  int64_t needed = llvm::divideCeil(a.m.extent.valueOr(assumedExtent), lanes);
  int64_t vectors = llvm::divideCeil(needed, llvm::divideCeil(needed, mostVectors));
  auto headTile = [](const Loop &loop) {
    int64_t size = std::min(loop.extent.valueOr(widestHead), widestHead);
    return int64_t(llvm::alignTo(size, attentionTileRows));
  };
  return {.tileM = vectors * lanes,
          .tileN = blockKeys,
          .tileK = headTile(a.depth),
          .tileV = headTile(a.n),
          .lanes = lanes};
}

} // namespace

std::vector<Kernel> planAttention(Kernel kernel, Pool &pool, const Cpu &cpu) {
  std::optional<Attention> a = matchAttention(kernel);
  if (!a || tripCount(kernel.loops) == 0)
    return {};
  AttentionPlan plan = chooseTiles(*a, cpu);
  std::vector<Kernel> kernels;
  for (auto which : {&Attention::k, &Attention::v})
    if (costOf((*a).*which) > cheapOperand && a->m.extent.valueOr(assumedExtent) > plan.tileM)
      llvm::append_range(kernels, planLoops(storeOperand(kernel, pool, which), pool, cpu));

  if (std::optional<Kernel> partial = splitKeys(kernel, pool, cpu.forced.split, blockKeys)) {
    partial->plan = Plan(plan, "it is a softmax between two matmuls, with its keys split");
    partial->plan.split = cpu.forced.split;
    kernels.push_back(*partial);
    llvm::append_range(kernels, planLoops(kernel, pool, cpu));
    return kernels;
  }
  if (a->hasFewQueries())
    return {};
  kernel.plan = Plan(plan, "it is a softmax between two matmuls");
  kernels.push_back(kernel);
  return kernels;
}

} // namespace tw::cpu
