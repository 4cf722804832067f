// Lets a caller stop a long call, as Ctrl-C does.
#pragma once

#include <chrono>
#include <functional>

namespace tw::runtime {

/// While it lives, this thread's calls run `check` about once every `period`: between launches,
/// between a loop's steps and between a CPU kernel's tasks. `check` stops the call by throwing.
/// A call that is over within the period never runs it.
class InterruptCheck {
public:
  static constexpr std::chrono::milliseconds period{50};

  explicit InterruptCheck(std::function<void()> check);
  InterruptCheck(const InterruptCheck &) = delete;
  ~InterruptCheck();

  /// Whether this thread has one.
  static bool isSet();
  /// Runs this thread's check if it is due. Costs a few nanoseconds otherwise.
  static void poll();

private:
  std::function<void()> check;
  std::chrono::nanoseconds due;
  InterruptCheck *outer;
};

/// A clock that is good to a few milliseconds, and much quicker to read than a precise one.
std::chrono::nanoseconds coarseTime();

} // namespace tw::runtime
