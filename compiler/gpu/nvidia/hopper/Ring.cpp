#include "compiler/gpu/nvidia/hopper/Ring.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu::nvidia {

std::string Ring::initialization(int64_t arrivals) {
  return "mbarrier.init.shared::cta.b64 [$0], " + std::to_string(arrivals) + ";";
}

void Ring::publish(HopperWriter &writer) {
  writer.run("fence.mbarrier_init.release.cluster;");
  writer.run("fence.proxy.async;");
}

void Ring::expect(Value barrier, int64_t bytes) {
  writer.run("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " + Twine(bytes) + ";", barrier);
}

void Ring::awaitPhase(Value barrier, Value parity) {
  writer.run("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; "
             "@!p bra AGAIN; }",
             {barrier, parity});
}

void ProducerRing::initialize(int64_t producerArrivals, int64_t consumerWarps) {
  for (int64_t stage = 0; stage < stages; ++stage) {
    writer.run(initialization(producerArrivals), full(stage));
    writer.run(initialization(consumerWarps * cluster), empty(stage));
  }
}

Values ProducerRing::firstCursor(bool ofProducers) {
  return {writer.e.constant(0), writer.word(ofProducers ? 1 : 0)};
}

Values ProducerRing::advance(ValueRange cursor) {
  Evaluator &e = writer.e;
  ImplicitLocOpBuilder &b = writer.b;
  Value next = arith::AddIOp::create(b, cursor[0], e.constant(1));
  Value wraps = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, next, e.constant(stages));
  Value stage = arith::SelectOp::create(b, wraps, e.constant(0), next);
  Value flip = arith::ExtUIOp::create(b, b.getI32Type(), wraps);
  return {stage, arith::XOrIOp::create(b, cursor[1], flip)};
}

Index ProducerRing::awaitEmpty(ValueRange cursor) {
  Index stage = writer.e.variable(stages, cursor[0]);
  awaitPhase(empty(stage), cursor[1]);
  return stage;
}

Index ProducerRing::awaitFull(ValueRange cursor) {
  Index stage = writer.e.variable(stages, cursor[0]);
  awaitPhase(full(stage), cursor[1]);
  return stage;
}

void ProducerRing::arriveAfterCopies(const Index &stage) {
  writer.run("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", full(stage));
}

void ProducerRing::releasePrevious(ValueRange cursor, Value hasPrevious, const Index &lane) {
  Evaluator &e = writer.e;
  ImplicitLocOpBuilder &b = writer.b;
  Value isFirst = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, cursor[0], e.constant(0));
  Value unwrapped = arith::SelectOp::create(b, isFirst, e.constant(stages), cursor[0]);
  Value previous = arith::SubIOp::create(b, unwrapped, e.constant(1));
  // Lane i arrives in workgroup i of the cluster.
  Values operands{arith::AndIOp::create(b, hasPrevious, writer.isBelow(lane, cluster)),
                  empty(e.variable(stages, previous)), writer.word(lane)};
  writer.run(cluster == 1 ? "@$0 mbarrier.arrive.shared::cta.b64 _, [$1];"
                          : "{ .reg .b32 there; @$0 mapa.shared::cluster.u32 there, $1, $2; "
                            "@$0 mbarrier.arrive.shared::cluster.b64 _, [there]; }",
             operands);
}

void SelfServedRing::initialize() {
  for (int64_t stage = 0; stage < stages; ++stage)
    writer.run(initialization(1) + " st.shared.u32 [$0+" + Twine(counterOffset) + "], 0;",
               full(stage));
}

void SelfServedRing::awaitFull(const Index &step) {
  Value barrier = full(step.mod(stages));
  awaitPhase(barrier, writer.word(step.floorDiv(stages).mod(2)));
}

Value SelfServedRing::leave(const Index &step, const Index &lane, int64_t warps) {
  // The count wraps to zero with the last warp.
  return ptx(writer.b,
             llvm::formatv("{{ .reg .u32 count; mov.u32 count, 0; @$1 atom.shared.inc.u32 count, "
                           "[$2+{0}], {1}; setp.eq.u32 $0, count, {1}; }",
                           counterOffset, warps - 1),
             writer.b.getI1Type(), {writer.isBelow(lane, 1), full(step.mod(stages))})[0];
}

} // namespace tw::gpu::nvidia
