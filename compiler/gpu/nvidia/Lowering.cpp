#include "compiler/gpu/nvidia/Lowering.h"

#include "compiler/gpu/nvidia/Ptx.h"
#include "compiler/gpu/simt/Simt.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace tw::codegen;

namespace tw::gpu::nvidia {
namespace {

constexpr int64_t wordBits = 32;

class Lowering {
public:
  Lowering(const Chip &chip, ImplicitLocOpBuilder &b) : chip(chip), b(b) {}

  FailureOr<Value> lower(Operation *op) {
    return llvm::TypeSwitch<Operation *, FailureOr<Value>>(op)
        .Case([&](simt::ThreadIdOp) -> Value { return NVVM::ThreadIdXOp::create(b, word); })
        .Case([&](simt::WorkgroupIdOp id) {
          return id.getY() ? Value(NVVM::BlockIdYOp::create(b, word))
                           : Value(NVVM::BlockIdXOp::create(b, word));
        })
        .Case([&](simt::BarrierOp) {
          NVVM::Barrier0Op::create(b);
          return Value();
        })
        .Case([&](simt::ClusterBarrierOp barrier) {
          return run(Twine("barrier.cluster.arrive") + (barrier.getRelaxed() ? ".relaxed" : "") +
                     "; barrier.cluster.wait;");
        })
        .Case([&](simt::LoadPartnerOp load) {
          return ptx(b,
                     "{ .reg .b32 there; mapa.shared::cluster.u32 there, $1, $2; "
                     "ld.shared::cluster.u32 $0, [there]; }",
                     word, {sharedAddress(b, load.getAddress()), load.getPartner()})[0];
        })
        .Case([&](simt::UniformOp uniform) {
          return shuffle(uniform.getValue(), 0, NVVM::ShflKind::idx);
        })
        .Case([&](simt::ShuffleXorOp exchange) {
          return shuffle(exchange.getValue(), exchange.getMask(), NVVM::ShflKind::bfly);
        })
        .Case([&](simt::RoughExp2Op power) {
          return ptx(b, "ex2.approx.ftz.f32 $0, $1;", power.getType(), power.getValue(),
                     Effects::None)[0];
        })
        .Case([&](simt::KeepOrderOp) { return Value(); })
        .Case([&](simt::CommitCopiesOp) { return run("cp.async.commit_group;"); })
        .Case([&](simt::WaitCopiesOp wait) {
          return run("cp.async.wait_group " + Twine(wait.getPending()) + ";");
        })
        .Case<simt::MmaOp, simt::LoadMatricesOp, simt::CopyOp>(
            [&](auto known) { return lower(known); })
        .Default([](Operation *) { return failure(); });
  }

private:
  Value constant(int64_t value) { return arith::ConstantIntOp::create(b, value, wordBits); }

  /// For an op without a result.
  Value run(const Twine &text, ValueRange operands = {}) {
    ptx(b, text, {}, operands);
    return {};
  }

  Value shuffle(Value value, int64_t lane, NVVM::ShflKind kind) {
    return NVVM::ShflOp::create(b, word, constant(-1), value, constant(lane),
                                constant(chip.waveSize - 1), kind, nullptr);
  }

  /// A fragment is several instructions side by side, each of which takes all of the left operand.
  FailureOr<Value> lower(simt::MmaOp op) {
    bool isTf32 = op->hasAttr("tf32");
    const MmaAtom *atom = chip.mmaOf(isTf32 ? b.getTF32Type() : getElementTypeOrSelf(op.getLhs()),
                                     widthOf(op.getAccumulator()));
    if (!atom || op.getLhs().getType() != op.getRhs().getType() ||
        widthOf(op.getLhs()) != chunkElements(atom->a.type.bits))
      return failure();
    Layout rhsItems = Fragment::of(*atom).rhs.inverse();
    int64_t itemsInWord = wordBits / atom->b.type.bits;
    int64_t results = atom->c.layout->inputSize(Dim::Item);
    Values lhs = wordsOf(b, op.getLhs()), rhs = wordsOf(b, op.getRhs());
    // The instruction would cut its operands off, where cuBLAS rounds them.
    if (isTf32)
      for (Value &bits : llvm::concat<Value>(lhs, rhs))
        bits = ptx(b, "cvt.rna.tf32.f32 $0, $1;", word,
                   Value(LLVM::BitcastOp::create(b, b.getF32Type(), bits)), Effects::None)[0];
    Values accumulators = lanesOf(b, op.getAccumulator());
    for (int64_t i = 0; i < std::ssize(accumulators) / results; ++i) {
      Values operands = lhs;
      for (int64_t item = 0; item < atom->b.layout->inputSize(Dim::Item); item += itemsInWord) {
        Point element = atom->b.layout->at({.item = item});
        element.row += i * atom->n;
        operands.push_back(rhs[rhsItems.at(element).item / itemsInWord]);
      }
      std::string text =
          llvm::formatv("{0} {{{1}}, {{{2}}, {{{3}}, {{{4}};", atom->mnemonic,
                        operandList(0, results), operandList(results, lhs.size()),
                        operandList(results + lhs.size(), operands.size() - lhs.size()),
                        operandList(results + operands.size(), results));
      MutableArrayRef<Value> own = MutableArrayRef(accumulators).slice(i * results, results);
      llvm::append_range(operands, own);
      llvm::copy(ptx(b, text, ValueRange(own).getTypes(), operands, Effects::None), own.begin());
    }
    return vectorFrom(b, accumulators, op.getType());
  }

  FailureOr<Value> lower(simt::LoadMatricesOp op) {
    const CopyAtom &atom =
        op.getTransposed() ? *chip.copies.transposingRead : *chip.copies.matrixRead;
    Values words = ptx(b, atom.mnemonic + " {$0,$1,$2,$3}, [$4];", SmallVector<Type>(4, word),
                       sharedAddress(b, op.getRow()));
    return vectorFrom(b, words, op.getType());
  }

  FailureOr<Value> lower(simt::CopyOp op) {
    Value bytes = b.createOrFold<arith::SelectOp>(op.getGuard(), constant(chunkBytes), constant(0));
    return run(chip.copies.async->mnemonic + " [$0], [$1], " + Twine(chunkBytes) + ", $2;",
               {sharedAddress(b, op.getDestination()), op.getBase(), bytes});
  }

  const Chip &chip;
  ImplicitLocOpBuilder &b;
  Type word = b.getI32Type();
};

} // namespace

FailureOr<Value> lowerToPtx(Operation *op, const Chip &chip, ImplicitLocOpBuilder &b) {
  return Lowering(chip, b).lower(op);
}

} // namespace tw::gpu::nvidia
