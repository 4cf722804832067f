#include "compiler/gpu/pipeline/Schedule.h"

#include "support/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace tw::gpu {
namespace {

using enum Action::Kind;

/// In the order of Action::Kind.
constexpr llvm::StringLiteral names[] = {
    "fetch",        "deposit",    "await",     "barrier",    "half_barrier", "read",
    "multiply",     "keep_order", "fetch_lhs", "fetch_rhs",  "deposit_lhs",  "deposit_rhs",
    "fetch_scales", "read_early", "read_late", "await_step", "interleave"};

bool hasAmount(Action::Kind kind) { return kind != Barrier && kind != KeepOrder; }

/// Fetches without their Deposit, and Reads without their Multiply.
struct Pending {
  int64_t fetches = 0, reads = 0;
  friend bool operator==(const Pending &, const Pending &) = default;
};

Pending after(const Actions &actions, Pending pending) {
  for (const Action &action : actions.list) {
    if (action.kind > KeepOrder)
      throw Error("",
                  "only an interleaved schedule can have \"" + Actions{{action}}.toString() + "\"");
    pending.fetches += (action.kind == Fetch) - (action.kind == Deposit);
    pending.reads += (action.kind == Read) - (action.kind == Multiply && pending.reads > 0);
    if (pending.fetches < 0)
      throw Error("", "the schedule \"" + actions.toString() + "\" deposits more than it fetches");
  }
  return pending;
}

/// One side of an interleaved schedule.
struct Side {
  Feed feed;
  Action::Kind fetch, deposit;

  /// Starts to fill the stage of `step`. What is not copied waits in registers for a step first.
  void fill(std::vector<Action> &list, int64_t step) const {
    if (!feed.isCopied)
      list.push_back({deposit, step++});
    list.push_back({fetch, step});
  }
};

} // namespace

bool Action::hasStep() const { return llvm::is_contained({Fetch, Deposit, Read, Multiply}, kind); }

std::string Actions::toString() const {
  llvm::SmallVector<std::string> words;
  for (const Action &action : list) {
    words.emplace_back(names[size_t(action.kind)]);
    if (hasAmount(action.kind))
      words.back() += ":" + std::to_string(action.amount);
  }
  return llvm::join(words, " ");
}

Actions Actions::parse(StringRef text) {
  llvm::SmallVector<StringRef> words;
  llvm::SplitString(text, words);
  Actions actions;
  for (StringRef word : words) {
    auto [name, digits] = word.split(':');
    const auto *found = llvm::find(names, name);
    auto kind = Action::Kind(found - names);
    uint8_t amount = 0;
    if (found == std::end(names) ||
        (hasAmount(kind) ? digits.getAsInteger(10, amount) : word != name))
      throw Error("", "\"" + word.str() + "\" is no action of a schedule");
    actions.list.push_back({kind, amount});
  }
  return actions;
}

Schedule Schedule::serial() {
  return {.loop = {{{Barrier}, {Fetch}, {Deposit}, {Await}, {Barrier}, {KeepOrder}, {Multiply}}}};
}

Schedule Schedule::prefetching(int64_t stages, bool peelsLastStep) {
  int64_t ahead = std::max<int64_t>(stages - 1, 1);
  Schedule schedule{.stages = stages, .peeled = peelsLastStep};
  for (int64_t step = 0; step < ahead; ++step)
    llvm::append_values(schedule.prologue.list, Action{Fetch, step}, Action{Deposit, step});

  std::vector<Action> &loop = schedule.loop.list;
  loop = {{Await, ahead - 1}, {Barrier}, {Fetch, ahead}, {KeepOrder}, {Multiply}, {KeepOrder}};
  if (stages == 1)
    loop.push_back({Barrier});
  loop.push_back({Deposit, ahead});

  if (peelsLastStep)
    schedule.epilogue.list = {{Await}, {Barrier}, {KeepOrder}, {Multiply}};
  else
    schedule.epilogue.list = {{Await}};
  return schedule;
}

// The early side is filled before the barrier, and the late one after it. The barrier frees this
// step's stages, so the late side can be a step further ahead, and gets by with a stage less.
Schedule Schedule::interleaved(Feed lhs, Feed rhs, bool hasScales) {
  Side early{lhs, FetchLhs, DepositLhs}, late{rhs, FetchRhs, DepositRhs};
  if (lhs.isCopied == rhs.isCopied ? lhs.stages < rhs.stages : lhs.isCopied)
    std::swap(early, late);
  bool hasOneStage = lhs.stages == 1;
  Schedule schedule{.stages = std::min(lhs.stages, rhs.stages), .epilogue = {{{Await}}}};
  std::vector<Action> &prologue = schedule.prologue.list, &loop = schedule.loop.list;

  if (hasScales)
    prologue.push_back({FetchScales});
  for (const Side &side : {early, late})
    if (!side.feed.isCopied)
      prologue.push_back({side.fetch});
  int64_t earlySteps = std::max<int64_t>(early.feed.stages - 1, 1);
  for (int64_t step = 0; step < std::max(earlySteps, late.feed.stages); ++step) {
    if (step < late.feed.stages)
      late.fill(prologue, step);
    if (step < earlySteps)
      early.fill(prologue, step);
  }
  llvm::append_values(prologue, Action{AwaitStep}, Action{Barrier}, Action{ReadEarly});

  if (hasScales)
    loop.push_back({FetchScales, 1});
  if (hasOneStage) {
    llvm::append_values(loop, Action{ReadLate}, Action{Interleave, 6}, Action{Barrier});
    early.fill(loop, 1);
    late.fill(loop, 1);
    llvm::append_values(loop, Action{Interleave, 6}, Action{Barrier}, Action{ReadEarly, 1},
                        Action{Interleave, 4});
    return schedule;
  }
  // Waits count only copies, so one that came after the loads to registers would wait for them too.
  if (!early.feed.isCopied)
    loop.push_back({AwaitStep, 1});
  loop.push_back({ReadLate});
  early.fill(loop, earlySteps);
  loop.push_back({Interleave, 8});
  if (early.feed.isCopied)
    loop.push_back({AwaitStep, 1});
  llvm::append_values(loop, Action{Barrier}, Action{ReadEarly, 1});
  late.fill(loop, late.feed.stages);
  loop.push_back({Interleave, 8});
  return late.feed.isCopied ? schedule : schedule.drop(AwaitStep);
}

Schedule &Schedule::readFirst() {
  for (std::vector<Action> *list : {&loop.list, &epilogue.list}) {
    auto multiply = llvm::find(*list, Action{Multiply});
    if (multiply == list->end())
      continue;
    // The barrier before it is what makes the stage ready.
    auto barrier = std::find(std::make_reverse_iterator(multiply), list->rend(), Action{Barrier});
    list->insert(barrier.base(), {Read});
  }
  return *this;
}

Schedule &Schedule::drop(Action::Kind kind) {
  for (Actions *actions : {&prologue, &loop, &epilogue})
    std::erase_if(actions->list, [&](const Action &action) { return action.kind == kind; });
  return *this;
}

void Schedule::verify(int64_t availableStages) const {
  if (stages < 1 || stages > availableStages)
    throw Error("", "the schedule goes round " + std::to_string(stages) +
                        " stages, and the plan has " + std::to_string(availableStages));
  Pending carried = after(prologue, {});
  if (after(loop, carried) != carried)
    throw Error("", "the loop \"" + loop.toString() + "\" does not finish as much as it starts");
  after(epilogue, carried);
}

void Schedule::verifyInterleaved() const {
  int64_t multiplied = 0;
  for (const Actions *actions : {&prologue, &loop, &epilogue})
    for (const Action &action : actions->list) {
      bool belongs = action.kind == Interleave ? actions == &loop
                                               : action.kind > KeepOrder || action.kind == Await ||
                                                     action.kind == Barrier;
      if (!belongs)
        throw Error("", "an interleaved schedule cannot have \"" + Actions{{action}}.toString() +
                            "\" in \"" + actions->toString() + "\"");
      multiplied += action.kind == Interleave ? action.amount : 0;
    }
  if (multiplied != wholeStep || peeled != 0)
    throw Error("", "the loop \"" + loop.toString() + "\" must multiply each step once");
}

} // namespace tw::gpu
