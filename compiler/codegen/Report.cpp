// The status record is the host's memory, which the host may read while a GPU's kernel runs:
//
//   if (guard && status->assertion == 0) {
//     status->value = value, status->bound = bound;
//     status->assertion = assertion;                  // after a fence
//   }
//   if (guard && status->stopsStream) {               // only on a GPU
//     wait a while for status->isDelivered;
//     trap;
//   }
#include "compiler/codegen/Report.h"

#include "format/Status.h"

using namespace mlir;
using namespace tw::kernel;
using tw::format::StatusRecord;

namespace tw::codegen {
namespace {

constexpr unsigned globalSpace = 1, wordBytes = sizeof(int64_t);
/// A read of the host's memory takes a microsecond or two, so this is a second or two.
constexpr int64_t mostPolls = 1 << 20;

class Record {
public:
  Record(Evaluator &e, Expr address)
      : isOnGpu(e.memory.maxAccessBytes != 0), e(e), b(e.b),
        start(LLVM::IntToPtrOp::create(
            b, LLVM::LLVMPointerType::get(b.getContext(), isOnGpu ? globalSpace : 0),
            e.value(address))) {}

  Value isSet(size_t field, bool wanted = true) {
    Value word = LLVM::LoadOp::create(b, b.getI64Type(), at(field), wordBytes, /*isVolatile=*/true);
    return arith::CmpIOp::create(b, wanted ? arith::CmpIPredicate::ne : arith::CmpIPredicate::eq,
                                 word, number(0));
  }

  void set(size_t field, Expr value) {
    LLVM::StoreOp::create(b, e.value(value), at(field), wordBytes, /*isVolatile=*/true);
  }

  /// The host sees the stores so far before any that follow.
  void publish() {
    if (isOnGpu)
      LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst, StringRef());
  }

  void await(size_t field) {
    auto isWaiting = [&](OpBuilder &, Location, ValueRange polls) {
      Value hasTime =
          arith::CmpIOp::create(b, arith::CmpIPredicate::slt, polls[0], number(mostPolls));
      scf::ConditionOp::create(b, arith::AndIOp::create(b, hasTime, isSet(field, false)), polls);
    };
    auto count = [&](OpBuilder &, Location, ValueRange polls) {
      scf::YieldOp::create(b, ValueRange{arith::AddIOp::create(b, polls[0], number(1))});
    };
    scf::WhileOp::create(b, TypeRange(b.getI64Type()), ValueRange(number(0)), isWaiting, count);
  }

  const bool isOnGpu;

private:
  Value number(int64_t value) { return arith::ConstantIntOp::create(b, value, 64); }
  Value at(size_t field) {
    return LLVM::GEPOp::create(b, start.getType(), b.getI8Type(), start,
                               ArrayRef<LLVM::GEPArg>{int32_t(field)});
  }

  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Value start;
};

} // namespace

void emitReport(Evaluator &e, Expr report) {
  Expr status = report->operands[1], assertion = report->operands[2];
  e.branch(e.value(report->guard()), [&] {
    Record record(e, status);
    e.branch(record.isSet(offsetof(StatusRecord, assertion), false), [&] {
      record.set(offsetof(StatusRecord, value), report->operands[3]);
      record.set(offsetof(StatusRecord, bound), report->operands[4]);
      record.publish();
      record.set(offsetof(StatusRecord, assertion), assertion);
      record.publish();
    });
    if (record.isOnGpu)
      e.branch(record.isSet(offsetof(StatusRecord, stopsStream)), [&] {
        record.await(offsetof(StatusRecord, isDelivered));
        LLVM::Trap::create(e.b);
      });
  });
}

} // namespace tw::codegen
