// Outputs of less than a byte for each element.
#include "compiler/kernel/transform/Transforms.h"

#include "compiler/kernel/expr/Accesses.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
namespace {

Kernel packingKernel(Pool &pool, const Output &packed, BufferId wide) {
  Type byte = pool.intType(8);
  int64_t bits = storageBits(packed.element), perByte = 8 / bits;
  Index count = product(packed.shape);
  Loop loop{0, count.ceilDiv(perByte)};
  Expr value = nullptr;
  for (int64_t i = 0; i < perByte; ++i) {
    Index position = loop.index() * perByte + i;
    Expr part = pool.load(wide, byte, {count}, {position}, pool.within(position, count));
    part = pool.op<arith::ShLIOp>(byte, {part, pool.integer(byte, i * bits)});
    value = value ? pool.combine(Combiner::Or, value, part) : part;
  }
  Kernel kernel = Kernel::filling(pool, packed.buffer, {loop}, value);
  kernel.outputs = {{packed.buffer, packed.element, packed.shape}};
  return kernel;
}

} // namespace

std::vector<Kernel> widenSubByteOutputs(Kernel kernel, Pool &pool) {
  std::vector<Kernel> before, after;
  Type byte = pool.intType(8);
  for (Output &output : kernel.outputs) {
    if (storageBits(output.element) >= 8)
      continue;
    Output packed = output;
    output.buffer = pool.buffer();
    output.element = byte;
    after.push_back(packingKernel(pool, packed, output.buffer));
    if (packed.initial) {
      Loop all{0, product(packed.shape)};
      Expr element = pool.load(*packed.initial, packed.element, {all.extent}, {all.index()});
      output.initial = pool.buffer();
      before.push_back(
          Kernel::filling(pool, *output.initial, {all}, pool.resize(element, byte, false)));
    }
    Rewriter reads(pool);
    for (Expr load : loadsOf(kernel.stores))
      if (load->id == packed.buffer)
        reads.replace(load, pool.resize(pool.load(output.buffer, byte, load->shape, load->indices,
                                                  load->guard(), load->data()),
                                        packed.element));
    for (Expr &store : kernel.stores) {
      store = reads(store);
      if (store->id == packed.buffer)
        store = pool.store(output.buffer, pool.resize(store->stored(), byte, false), store->shape,
                           store->indices, store->guard(), store->data());
    }
  }
  before.push_back(kernel);
  llvm::append_range(before, after);
  for (Kernel &each : before)
    each.origins = kernel.origins;
  return before;
}

} // namespace tw::kernel
