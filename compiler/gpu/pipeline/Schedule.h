// A software pipeline as data: what a workgroup does before, in and after its loop over the steps
// of K. Step s has stage s mod `stages` of shared memory. With two stages, the usual one is
//
//   prologue   fetch:0 deposit:0
//   loop       await:0 barrier fetch:1 keep_order multiply:0 keep_order deposit:1
//   epilogue   await:0
//
// The number after an action is its step, counted from the current one: the first in the prologue,
// and in the epilogue the first that the loop has not taken. So this loop starts to load the next
// step, multiplies the current one meanwhile, and then writes what has arrived to the other stage.
// That was last read one step ago, before the barrier.
//
// A planner makes the schedule, and Pipeline.h runs it. Another order of work is another schedule.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace tw::gpu {

struct Action {
  enum class Kind : uint8_t {
    /// Starts to load the step's operands: into registers, or as a group of copies to its stage.
    Fetch,
    /// Writes the registers of the oldest Fetch to the step's stage. They may be from an earlier
    /// iteration.
    Deposit,
    /// Waits until at most `amount` groups of this thread's copies are unfinished.
    Await,
    Barrier,
    /// A barrier that only the lower (0) or upper (1) half of the waves takes. One before the loop
    /// keeps that half a barrier behind, as in a ping-pong schedule, and one for the other half
    /// after the loop evens them out.
    HalfBarrier,
    /// Reads all the step's fragments from its stage.
    Read,
    /// Multiplies the fragments of the oldest Read, or if there is none, reads them as it goes.
    Multiply,
    /// Keeps the backend's scheduler from moving anything across. To save registers, it would move
    /// a Fetch down to its Deposit.
    KeepOrder,
  };
  Kind kind;
  int64_t amount = 0;

  /// Whether `amount` is a step.
  bool hasStep() const;
  friend bool operator==(const Action &, const Action &) = default;
};

struct Actions {
  std::vector<Action> list;

  /// As in the example above. `parse` throws an Error for anything else.
  std::string toString() const;
  static Actions parse(llvm::StringRef text);
};

struct Schedule {
  int64_t stages = 1;
  Actions prologue, loop, epilogue;
  /// The loop leaves this many steps to the epilogue.
  int64_t peeled = 0;

  /// Each step is loaded, and then multiplied.
  static Schedule serial();
  /// While a step is multiplied, the later ones that the other stages have room for are on their
  /// way. With one stage, the next waits in registers. Fetches past the end of K are masked, unless
  /// the schedule `peelsLastStep`, which needs at most two stages.
  static Schedule prefetching(int64_t stages, bool peelsLastStep);

  /// Makes it read each step's fragments before it fetches anything.
  Schedule &readFirst();
  Schedule &drop(Action::Kind kind);
  /// Throws an Error unless each Deposit has a Fetch, and every iteration leaves as much pending as
  /// it found. Races are for the emulator to find.
  void verify(int64_t availableStages) const;

  static void fields(auto &self, auto &&field) {
    field("stages", self.stages);
    field("prologue", self.prologue);
    field("loop", self.loop);
    field("epilogue", self.epilogue);
    field("peeled", self.peeled, 0);
  }
};

} // namespace tw::gpu
