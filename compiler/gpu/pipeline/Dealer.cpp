#include "compiler/gpu/pipeline/Dealer.h"

#include "compiler/gpu/simt/Simt.h"

namespace tw::gpu {

void Dealer::deal(size_t count, llvm::function_ref<void(size_t)> multiply) {
  std::multimap<double, std::function<void()>> byTime;
  for (Piece &piece : std::exchange(pieces, {}))
    byTime.emplace(piece.due, std::move(piece.emit));
  size_t issued = 0;
  auto issueUpTo = [&](size_t end) {
    if (issued >= end)
      return;
    while (issued < end)
      multiply(issued++);
    simt::KeepOrderOp::create(b);
  };
  simt::KeepOrderOp::create(b);
  for (const auto &[due, emit] : byTime) {
    issueUpTo(std::min(size_t(std::lround(due * double(count))), count));
    emit();
    simt::KeepOrderOp::create(b);
  }
  issueUpTo(count);
}

void Dealer::flush() {
  for (const Piece &piece : std::exchange(pieces, {})) {
    piece.emit();
    simt::KeepOrderOp::create(b);
  }
}

} // namespace tw::gpu
