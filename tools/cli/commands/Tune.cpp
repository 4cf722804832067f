// Times candidates, which needs no compiler. The module of round N has each kernel's Nth candidate,
// and its kernels carry their keys in their names.
//
// A round's results must agree with the default plans'. The emulator times a round from samples,
// which give no results, and may take minutes to run it whole. So for a large program it compares
// only the rounds that won, and a plan that it could not afford to compare is marked as unchecked.
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/commands/Compare.h"
#include "tools/cli/commands/TuningFiles.h"
#include "tools/cli/report/Console.h"
#include "tools/cli/report/Prediction.h"

#include <cmath>
#include <filesystem>
#include <set>

namespace tw::tools {
namespace {

using Kernels = std::vector<driver::KernelPlans>;

/// The fastest of each kernel, and its default, are timed this often in all. The median counts.
constexpr size_t finalists = 3, finalTimings = 3;
/// A smaller gain than this is likely noise.
constexpr double leastGain = 1.02;
/// Seconds of one core. The emulator compares every round if one takes no longer than the first,
/// and otherwise spends up to the second on the winners.
constexpr double mostSecondsForEachRound = 1, mostSecondsForWinners = 120;

/// The rounds whose results are compared.
enum class Compared { All, Winners, None };

/// What is timed.
struct Call {
  std::string function;
  std::vector<runtime::Tensor> inputs;
  /// On the emulator, where copying the inputs would take longer than a prediction.
  std::vector<runtime::Value> uploaded;
};

class Tuner {
public:
  Tuner(Session &session, const Kernels &kernels, const ModuleOfRound &moduleOf)
      : session(session), settings(session.settings), kernels(kernels), moduleOf(moduleOf),
        times(kernels.size()), secondsToEmulate(driver::roundsOf(kernels)) {}

  int run() {
    prepare();
    size_t rounds = driver::roundsOf(kernels);
    for (size_t round = 0; round < rounds; ++round) {
      showProgress("timing plan", round + 1, rounds);
      attempt(round, &Tuner::measure);
    }
    std::set<size_t> again{0};
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel)
      for (auto [time, round] : ranking(kernel, 1, finalists))
        again.insert(round);
    for (size_t timing = 1; timing < timingsOfFinalists; ++timing)
      for (size_t round : again)
        attempt(round, &Tuner::measure);
    if (compared == Compared::Winners)
      checkWinners();
    conclude();
    return wrong.empty() ? Success : Failure;
  }

private:
  /// The results that every candidate must match are the default plans', or --compare-with's.
  void prepare() {
    std::unique_ptr<runtime::Program> usual = session.load(moduleOf(0));
    target = usual->module().target->name;
    device = usual->device().description();
    requireTimes(usual->device(), "tuning", "; --emit-candidates takes the work to one");
    bool isEmulated = usual->device().isEmulated();
    // A prediction is the same every time.
    if (isEmulated)
      timingsOfFinalists = 1;
    for (const format::FunctionT *function : session.chosenFunctions(usual->module())) {
      Call &call = calls.emplace_back(Call{function->name, session.completeInputs(*function)});
      if (isEmulated)
        call.uploaded = usual->upload(*function, call.inputs);
    }
    if (isEmulated)
      compared = affordableComparison(*usual);
    if (compared == Compared::None)
      return;
    if (settings.compareWith.empty()) {
      reference = std::move(usual);
      checked.insert(0);
    } else {
      reference = loadCounterpart(session, settings.files.front());
    }
    if (compared == Compared::All) {
      callReference();
      std::ranges::for_each(baselines, &Baseline::probe);
      reference.reset();
    }
  }

  Compared affordableComparison(runtime::Program &program) const {
    if (onlySamples(program.device())) {
      if (!settings.compareWith.empty())
        throw UsageError(
            "--compare-with needs results, and TILEWRIGHT_EMULATOR_SAMPLE leaves none");
      return Compared::None;
    }
    double seconds = 0;
    for (const Call &call : calls)
      if (auto trial = predictFromSamples(program, program.function(call.function), call.uploaded))
        seconds += trial->secondsToEmulate;
    return seconds <= mostSecondsForEachRound ? Compared::All : Compared::Winners;
  }

  void callReference() {
    for (const Call &call : calls)
      baselines.emplace_back(settings, *reference, call.function, call.inputs);
  }

  void compare(size_t round, runtime::Program &program) {
    for (Baseline &baseline : baselines)
      baseline.compare(program);
    checked.insert(round);
  }

  void check(size_t round) { compare(round, *session.load(moduleOf(round))); }

  /// A winner that is wrong is left out, and the next fastest is checked in its turn.
  void checkWinners() {
    bool isDemanded = settings.device.strict || !settings.compareWith.empty();
    // The reference's call is paid for first.
    double secondsLeft = isDemanded ? INFINITY : mostSecondsForWinners - secondsToEmulate[0];
    while (std::optional<size_t> round = uncheckedWinner(secondsLeft)) {
      showProgress("checking plan", *round + 1, driver::roundsOf(kernels));
      if (baselines.empty())
        callReference();
      secondsLeft -= secondsToEmulate[*round];
      attempt(*round, &Tuner::check);
    }
  }

  std::optional<size_t> uncheckedWinner(double mostSeconds) const {
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel) {
      size_t round = winner(kernel).second;
      if (!checked.contains(round) && secondsToEmulate[round] <= mostSeconds)
        return round;
    }
    return std::nullopt;
  }

  /// Leaves the round out if the step fails.
  void attempt(size_t round, void (Tuner::*step)(size_t)) {
    try {
      if (!wrong.contains(round))
        (this->*step)(round);
    } catch (const Error &error) {
      if (round == 0)
        throw;
      wrong.insert(round);
      for (auto &ofKernel : times)
        ofKernel.erase(round);
      report(Error("", "--plan=" + driver::planOfRound(kernels, round) +
                           " is left out: " + error.cause())
                 .what());
      session.closeFailedDevices();
      // This throws if the device is lost, as CUDA's is to a process whose kernel has faulted.
      session.load(moduleOf(0));
    }
  }

  void measure(size_t round) {
    std::unique_ptr<runtime::Program> program = session.load(moduleOf(round));
    if (compared == Compared::All)
      compare(round, *program);
    std::vector<double> totals(kernels.size());
    for (const Call &call : calls) {
      runtime::Timing timing = time(round, *program, call);
      for (size_t kernel = 0; kernel < kernels.size(); ++kernel)
        totals[kernel] += timeOf(kernels[kernel].key, timing, program->module());
    }
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel)
      if (round < kernels[kernel].candidates.size())
        times[kernel][round].push_back(totals[kernel]);
  }

  runtime::Timing time(size_t round, runtime::Program &program, const Call &call) {
    const format::FunctionT &function = program.function(call.function);
    if (!program.device().isEmulated())
      return runtime::benchmark(program, function, program.upload(function, call.inputs),
                                settings.benchmark);
    std::optional<Prediction> prediction = predictFromSamples(program, function, call.uploaded);
    if (!prediction)
      prediction = predictCall(program, function, call.uploaded);
    device = program.device().description() + ", by times " + prediction->label;
    secondsToEmulate[round] += prediction->secondsToEmulate;
    return prediction->timing;
  }

  /// Where a call has only one kernel to tune, its whole time serves, which no marks disturb.
  double timeOf(const std::string &key, const runtime::Timing &timing,
                const format::ModuleT &module) const {
    double own = 0;
    bool isAlone = true;
    for (const runtime::KernelTime &row : timing.kernels) {
      auto isOf = [&](const std::string &which) {
        return module.kernels[row.kernelIndex]->name.find(which) != std::string::npos;
      };
      if (isOf(key))
        own += row.milliseconds;
      else
        isAlone &= std::ranges::none_of(kernels, isOf, &driver::KernelPlans::key);
    }
    return isAlone && own > 0 ? timing.medianMs : own;
  }

  static double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  /// The fastest rounds among those timed at least `timings` times.
  std::vector<std::pair<double, size_t>> ranking(size_t kernel, size_t timings, size_t most) const {
    std::vector<std::pair<double, size_t>> rounds;
    for (const auto &[round, measured] : times[kernel])
      if (measured.size() >= timings)
        rounds.emplace_back(median(measured), round);
    std::ranges::sort(rounds);
    rounds.resize(std::min(rounds.size(), most));
    return rounds;
  }

  /// The time and the round of the kernel's plan: the default, unless another is clearly faster.
  std::pair<double, size_t> winner(size_t kernel) const {
    double usual = median(times[kernel].at(0));
    auto [best, round] = ranking(kernel, timingsOfFinalists, 1).front();
    if (usual == 0 || best * leastGain > usual)
      return {usual, 0};
    return {best, round};
  }

  void warnOfUnchecked(size_t count) const {
    report("warning: the file marks " + counted(count, "plan") + " as unchecked; " +
           (compared == Compared::None
                ? "TILEWRIGHT_EMULATOR_SAMPLE leaves no results to compare"
                : "comparing results would take minutes on the emulator, and --strict does it"));
  }

  void conclude() const {
    std::vector<TunedKernel> tuned;
    std::vector<std::vector<std::string>> rows{
        {"kernel", "source", "plans", "default", "best", "plan"}};
    for (size_t index = 0; index < kernels.size(); ++index) {
      const driver::KernelPlans &kernel = kernels[index];
      double usual = median(times[index].at(0));
      // A kernel that these inputs never reach has no time.
      if (usual == 0)
        continue;
      auto [best, round] = winner(index);
      const std::string &choices = kernel.candidates[round].choices;
      bool isUnchecked = round != 0 && !checked.contains(round);
      tuned.push_back({kernel.key, kernel.source, choices, best, usual, isUnchecked});
      rows.push_back({kernel.key, kernel.source, std::to_string(times[index].size()),
                      timeText(usual, settings.timeUnit), timeText(best, settings.timeUnit),
                      round == 0 ? "the default" : choices});
      if (isUnchecked)
        rows.back().back() += " (unchecked)";
    }
    writeTuning(settings.outputFile, target, device, tuned);
    print("tuned " + counted(tuned.size(), "kernel") + " on " + device);
    if (!tuned.empty())
      printTable(rows, "llrrrl", "  ");
    if (size_t count = std::ranges::count_if(tuned, &TunedKernel::isUnchecked))
      warnOfUnchecked(count);
  }

  Session &session;
  const Settings &settings;
  const Kernels &kernels;
  const ModuleOfRound &moduleOf;
  std::string target, device;
  std::vector<Call> calls;
  Compared compared = Compared::All;
  /// What gives the right results. It stays for as long as the baselines may call it.
  std::unique_ptr<runtime::Program> reference;
  /// One for each call, from when results are first compared.
  std::vector<Baseline> baselines;
  size_t timingsOfFinalists = finalTimings;
  /// For each kernel, by round: the milliseconds of each timing.
  std::vector<std::map<size_t, std::vector<double>>> times;
  /// By round, for all of its calls.
  std::vector<double> secondsToEmulate;
  /// The rounds whose results agreed, and those that were left out.
  std::set<size_t> checked, wrong;
};

} // namespace

int tune(Session &session, const Kernels &kernels, const ModuleOfRound &moduleOf) {
  return Tuner(session, kernels, moduleOf).run();
}

int tuneFolderCommand(Session &session) {
  const std::string &folder = session.settings.files.front();
  if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored))
    throw Error(folder, "this is not a folder that `tilewright tune --emit-candidates` wrote");
  if (!session.settings.candidateFolder.empty())
    throw UsageError("--emit-candidates needs a source, and " + excerpt(folder) + " is a folder");
  return tune(session, readCandidateList(folder),
              [&](size_t round) { return session.readModule(candidateModulePath(folder, round)); });
}

} // namespace tw::tools
