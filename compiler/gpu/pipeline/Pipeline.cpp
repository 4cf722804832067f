#include "compiler/gpu/pipeline/Pipeline.h"

#include "compiler/gpu/pipeline/LongSums.h"

#include <deque>

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// All that is in registers between two actions.
struct Registers {
  Values accumulators;
  /// Oldest first.
  std::deque<Values> fetched, fragments;

  Values flattened() const {
    Values all = accumulators;
    for (const Values &group : llvm::concat<const Values>(fetched, fragments))
      llvm::append_range(all, group);
    return all;
  }

  /// Takes the values of a list that has the same form as `flattened`.
  void assign(ValueRange all) {
    auto take = [&](Values &group) {
      group = all.take_front(group.size());
      all = all.drop_front(group.size());
    };
    take(accumulators);
    llvm::for_each(fetched, take);
    llvm::for_each(fragments, take);
  }
};

Values takeOldest(std::deque<Values> &queue) {
  if (queue.empty())
    return {};
  Values oldest = std::move(queue.front());
  queue.pop_front();
  return oldest;
}

class Driver {
public:
  Driver(Emission &emission, const Schedule &schedule, PipelineBody &body, ValueRange accumulators)
      : emission(emission), e(emission.e), schedule(schedule), body(body), registers{accumulators} {
  }

  Values run(const Index &steps, int64_t blockSteps) {
    perform(schedule.prologue, 0);
    Index looped = steps - schedule.peeled;
    BlockedLoop loop{looped, e.index(looped), blockSteps, registers.accumulators.size()};
    Values last = loop.runSteps(e, body.pack(registers.flattened()),
                                [&](const Index &step, ValueRange carried) {
                                  registers.assign(body.unpack(carried));
                                  perform(schedule.loop, step);
                                  return body.pack(registers.flattened());
                                });
    registers.assign(body.unpack(last));
    perform(schedule.epilogue, looped);
    return registers.accumulators;
  }

private:
  void perform(const Actions &actions, const Index &current) {
    // Each stage is a variable, so that addresses hold no division.
    std::map<int64_t, Index> stages;
    for (const Action &action : actions.list)
      if (action.hasStep())
        stages[action.amount] = (current + action.amount).mod(schedule.stages);
    for (auto &[distance, stage] : stages)
      stage = e.variable(schedule.stages, stage);
    for (const Action &action : actions.list)
      perform(action, current + action.amount, action.hasStep() ? stages[action.amount] : 0);
  }

  void perform(const Action &action, const Index &step, const Index &stage) {
    using enum Action::Kind;
    switch (action.kind) {
    case Fetch:
      registers.fetched.push_back(body.fetch(step, stage));
      if (body.startsCopies())
        simt::CommitCopiesOp::create(e.b);
      break;
    case Deposit:
      body.deposit(takeOldest(registers.fetched), stage);
      break;
    case Await:
      if (body.startsCopies())
        simt::WaitCopiesOp::create(e.b, action.amount);
      break;
    case Barrier:
      emission.barrier();
      break;
    case HalfBarrier:
      e.branch(isInHalf(action.amount), [&] { emission.barrier(); });
      break;
    case Read:
      registers.fragments.push_back(body.read(stage));
      break;
    case Multiply:
      registers.accumulators =
          body.multiply(stage, takeOldest(registers.fragments), registers.accumulators);
      break;
    case KeepOrder:
      simt::KeepOrderOp::create(e.b);
      break;
    default:
      llvm_unreachable("only an interleaved schedule has this action");
    }
  }

  /// A single wave is in neither half.
  Value isInHalf(int64_t half) {
    int64_t size = emission.info.workgroupSize / emission.chip.waveSize / 2;
    return e.value(e.pool.within(emission.wave() - half * size, size));
  }

  Emission &emission;
  Evaluator &e;
  const Schedule &schedule;
  PipelineBody &body;
  Registers registers;
};

} // namespace

Values runPipeline(Emission &emission, const Schedule &schedule, PipelineBody &body,
                   const Index &steps, int64_t blockSteps, ValueRange accumulators) {
  return Driver(emission, schedule, body, accumulators).run(steps, blockSteps);
}

} // namespace tw::gpu
