#include "compiler/gpu/nvidia/hopper/HopperWriter.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu::nvidia {

std::string HopperWriter::addCoordinates(const TmaAccess &access, const Rewriter &position,
                                         Values &operands) {
  std::string list = "{" + operandList(operands.size(), access.indices.size()) + "}";
  for (const Index &index : access.indices)
    operands.push_back(word(position(index)));
  return list;
}

std::string HopperWriter::tmaOpcode(const TmaAccess &access) const {
  return llvm::formatv("{0}.{1}d", emission.chip.copies.tensor->mnemonic, access.indices.size());
}

void HopperWriter::loadTile(const TmaAccess &access, Value map, const Rewriter &position,
                            Value destination, Value barrier, std::optional<int64_t> sharers) {
  Values operands{destination, map, barrier};
  if (sharers)
    operands.push_back(arith::ConstantIntOp::create(b, (1 << *sharers) - 1, 16));
  std::string coordinates = addCoordinates(access, position, operands);
  bool isMulticast = sharers > 1;
  run(tmaOpcode(access) + ".shared::cluster.global.mbarrier::complete_tx::bytes" +
          (isMulticast ? ".multicast::cluster" : "") + " [$0], [$1, " + coordinates + "], [$2]" +
          (isMulticast ? ", $3;" : ";"),
      operands);
}

void HopperWriter::storeTile(const TmaAccess &access, Value map, const Rewriter &position,
                             Value condition, Value source) {
  Values operands{condition, map, source};
  std::string coordinates = addCoordinates(access, position, operands);
  run("@$0 " + tmaOpcode(access) + ".global.shared::cta.bulk_group [$1, " + coordinates +
          "], [$2]; cp.async.bulk.commit_group;",
      operands);
}

} // namespace tw::gpu::nvidia
