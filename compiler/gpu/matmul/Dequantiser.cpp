#include "compiler/gpu/matmul/Dequantiser.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Takes aligned runs of nibbles out of words, so that what is loaded needs no arithmetic.
Expr withWordLoads(Pool &pool, Expr block) {
  constexpr int64_t bits = 4, perWord = 8;
  Type word = pool.intType(bits * perWord);
  Rewriter rewriter(pool);
  for (Expr load : loadsOf(block)) {
    Index offset = load->offset(), place = offset.mod(perWord);
    if (!load->type.isInteger(bits) || !load->data().empty() ||
        place.loops() != LoopSet().set(laneLoop))
      continue;
    Expr words = pool.load(load->id, word, {product(load->shape).ceilDiv(perWord)},
                           {offset.floorDiv(perWord)}, load->guard());
    Expr shift = pool.resize(pool.indexOf(place * bits), word);
    rewriter.replace(load, pool.resize(pool.op<arith::ShRUIOp>(word, {words, shift}), load->type));
  }
  return rewriter(block);
}

} // namespace

Dequantiser::Dequantiser(Emission &emission, const Staging &staging)
    : e(emission.e),
      // The pipeline fetches some steps past the end.
      step{LoopId::probe(0),
           staging.tile.gemm.k.extent.ceilDiv(staging.shape.k) + staging.shape.stages + 1},
      width(staging.blockRows * staging.chunkElements) {
  DenseSet<Expr> seen;
  for (const Staging::Block &block : staging.blocksOf(emission.thread)) {
    blocks.push_back(withWordLoads(e.pool, staging.source(block, step.index())));
    findInputs(blocks.back(), seen);
  }
}

void Dequantiser::findInputs(Expr part, DenseSet<Expr> &seen) {
  if (!part->varies[step.id] || !seen.insert(part).second)
    return;
  if (part->kind != Node::Op)
    return inputs.push_back(part);
  for (Expr operand : part->operands)
    findInputs(operand, seen);
}

Values Dequantiser::fetch(const Index &number) {
  Rewriter at(e.pool);
  at.set(step, number);
  return llvm::map_to_vector(inputs, [&](Expr input) { return e.value(at(input), input->width); });
}

Values Dequantiser::decode(ValueRange fetched) {
  Rewriter loaded(e.pool);
  for (auto [input, value] : llvm::zip_equal(inputs, fetched))
    loaded.replace(input, e.placeholder(value));
  return llvm::map_to_vector(blocks, [&](Expr block) { return e.value(loaded(block), width); });
}

} // namespace tw::gpu
