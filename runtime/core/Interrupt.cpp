#include "runtime/core/Interrupt.h"

#include <ctime>
#include <utility>

namespace tw::runtime {
namespace {

thread_local InterruptCheck *current = nullptr;

} // namespace

InterruptCheck::InterruptCheck(std::function<void()> check)
    : check(std::move(check)), due(coarseTime() + period), outer(std::exchange(current, this)) {}

InterruptCheck::~InterruptCheck() { current = outer; }

bool InterruptCheck::isSet() { return current != nullptr; }

void InterruptCheck::poll() {
  if (!current || coarseTime() < current->due)
    return;
  current->check();
  current->due = coarseTime() + period;
}

std::chrono::nanoseconds coarseTime() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

} // namespace tw::runtime
