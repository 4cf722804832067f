#include "compiler/gpu/nvidia/hopper/Wgmma.h"

#include "support/Error.h"

using namespace mlir;

namespace tw::gpu::nvidia {
namespace {

constexpr int64_t addressMask = 0x3ffff, groupRows = 8;

const MmaAtom &atomOf(const Chip &chip, Type element) {
  if (const MmaAtom *atom = chip.warpgroupMmaFor(element))
    return *atom;
  throw Error("", llvm::formatv("{0} has no wgmma for {1}", chip.name, element));
}

} // namespace

Wgmma::Wgmma(const Chip &chip, Type element)
    : atom(atomOf(chip, element)), fragment(Fragment::of(atom)), warps(atom.waves()),
      threads(warps * chip.waveSize), elementBytes(atom.a.type.bits / 8),
      lineElements(lineBytes / elementBytes) {}

Value MatrixDescriptor::lowWord(HopperWriter &writer, Value address, int64_t offset) const {
  Value bytes = arith::AndIOp::create(writer.b, address, writer.word(addressMask));
  Value chunks = arith::ShRUIOp::create(writer.b, bytes, writer.word(llvm::Log2_64(chunkBytes)));
  return writer.plus(chunks, offset / chunkBytes | (panelBytes / chunkBytes) << 16);
}

uint32_t MatrixDescriptor::highWord() const {
  // 1, 2 and 3 stand for 128, 64 and 32 bytes.
  uint32_t swizzle = 1 + llvm::Log2_64(lineBytes / rowBytes);
  return groupRows * rowBytes / chunkBytes | swizzle << 30;
}

Value MatrixDescriptor::at(HopperWriter &writer, Value address, int64_t offset) const {
  ImplicitLocOpBuilder &b = writer.b;
  Value low = arith::ExtUIOp::create(b, b.getI64Type(), lowWord(writer, address, offset));
  Value high = arith::ConstantIntOp::create(b, int64_t(uint64_t(highWord()) << 32), 64);
  return arith::OrIOp::create(b, low, high);
}

std::string MatrixDescriptor::inPtx(StringRef name, size_t operand, int64_t offset) const {
  return llvm::formatv("add.u32 low, ${0}, {1}; mov.b64 {2}, {{low, {3}}; ", operand,
                       offset / chunkBytes, name, highWord());
}

} // namespace tw::gpu::nvidia
