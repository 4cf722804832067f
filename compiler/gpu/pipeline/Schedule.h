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
// An interleaved schedule also says where each instruction goes. It moves the two operands apart,
// and deals all else out between a step's matrix instructions. This one copies both, with three
// stages for the left operand and two for the right:
//
//   loop       read_late:0 fetch_lhs:2 interleave:8 await_step:1 barrier
//              read_early:1 fetch_rhs:2 interleave:8
//
// The barrier is in the middle of the step, where a wave has read the last of this step's fragments
// and needs the first of the next one's. So there are loads on their way at all times.
//
// A planner makes the schedule, and Pipeline.h or matmul/InterleavedLoop.h runs it. Another order
// of work is another schedule.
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

    // An interleaved schedule has only these, Await and Barrier.

    /// Fetch and Deposit for one side. Only an operand that is not copied has a Deposit.
    FetchLhs,
    FetchRhs,
    DepositLhs,
    DepositRhs,
    /// Loads the step's block scales into registers. They take over when the list of actions ends.
    FetchScales,
    /// Read the fragments that the first half of a step's matrix instructions use, and the others.
    ReadEarly,
    ReadLate,
    /// Waits for this thread's copies of the step and of earlier ones.
    AwaitStep,
    /// Issues the next `amount` sixteenths of the current step's matrix instructions, and between
    /// them the instructions of the fetches, deposits and reads that come just before it.
    Interleave,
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

/// How one side's tiles reach shared memory in an interleaved schedule.
struct Feed {
  int64_t stages = 1;
  bool isCopied = false;
};

struct Schedule {
  /// What the Interleave actions of a loop add up to.
  static constexpr int64_t wholeStep = 16;

  /// In an interleaved schedule, each side goes round all the stages that the plan gives it.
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

  /// Either both sides have one stage and neither is copied, or both have more.
  static Schedule interleaved(Feed lhs, Feed rhs, bool hasScales);

  /// Makes it read each step's fragments before it fetches anything.
  Schedule &readFirst();
  Schedule &drop(Action::Kind kind);
  /// Throws an Error unless each Deposit has a Fetch, and every iteration leaves as much pending as
  /// it found. Races are for the emulator to find.
  void verify(int64_t availableStages) const;
  /// The same for one that is to be interleaved: its loop must multiply exactly one step.
  void verifyInterleaved() const;

  static void fields(auto &self, auto &&field) {
    field("stages", self.stages);
    field("prologue", self.prologue);
    field("loop", self.loop);
    field("epilogue", self.epilogue);
    field("peeled", self.peeled, 0);
  }
};

} // namespace tw::gpu
