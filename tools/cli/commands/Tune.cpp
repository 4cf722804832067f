// Times candidates, which needs no compiler. The module of round N has each kernel's Nth candidate,
// and its kernels carry their keys in their names.
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/commands/Compare.h"
#include "tools/cli/commands/TuningFiles.h"
#include "tools/cli/report/Console.h"
#include "tools/cli/report/Prediction.h"

#include <filesystem>
#include <set>

namespace tw::tools {
namespace {

using Kernels = std::vector<driver::KernelPlans>;

/// The fastest of each kernel, and its default, are timed this often in all. The median counts.
constexpr size_t finalists = 3, finalTimings = 3;
/// A smaller gain than this is likely noise.
constexpr double leastGain = 1.02;
/// The emulator does not compare the results of a program that takes it longer than this.
constexpr double mostSecondsToEmulate = 1;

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
        times(kernels.size()) {}

  int run() {
    prepare();
    size_t rounds = driver::roundsOf(kernels);
    for (size_t round = 0; round < rounds; ++round) {
      showProgress("timing plan", round + 1, rounds);
      attempt(round);
    }
    std::set<size_t> again{0};
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel)
      for (auto [time, round] : ranking(kernel, 1, finalists))
        again.insert(round);
    for (size_t timing = 1; timing < timingsOfFinalists; ++timing)
      for (size_t round : again)
        attempt(round);
    conclude();
    return wrong.empty() ? Success : Failure;
  }

private:
  /// The results that every candidate must match are the default plans', or --compare-with's.
  void prepare() {
    std::unique_ptr<runtime::Program> usual = session.load(moduleOf(0)), counterpart;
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
    if (isEmulated && !emulatesResults(*usual))
      return;
    if (!settings.compareWith.empty())
      counterpart = loadCounterpart(session, settings.files.front());
    for (const Call &call : calls)
      baselines
          .emplace_back(settings, counterpart ? *counterpart : *usual, call.function, call.inputs)
          .probe();
  }

  /// Whether to run every plan whole on the emulator. If not, it tells the user.
  bool emulatesResults(runtime::Program &program) const {
    if (onlySamples(program.device())) {
      if (!settings.compareWith.empty())
        throw UsageError(
            "--compare-with needs results, and TILEWRIGHT_EMULATOR_SAMPLE leaves none");
      report("note: TILEWRIGHT_EMULATOR_SAMPLE is set, so the plans' results are not compared");
      return false;
    }
    if (!settings.compareWith.empty() || settings.device.strict)
      return true;
    double seconds = 0;
    for (const Call &call : calls)
      if (auto trial = predictFromSamples(program, program.function(call.function), call.uploaded))
        seconds += trial->secondsToEmulate;
    if (seconds <= mostSecondsToEmulate)
      return true;
    report(
        formatted("note: the plans' results are not compared, as emulating each would take about "
                  "%.0f s; --strict compares them, and `verify --tuning` checks the chosen ones",
                  seconds));
    return false;
  }

  void attempt(size_t round) {
    try {
      if (!wrong.contains(round))
        measure(round);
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
    for (Baseline &baseline : baselines)
      baseline.compare(*program);
    std::vector<double> totals(kernels.size());
    for (const Call &call : calls) {
      runtime::Timing timing = time(*program, call);
      for (size_t kernel = 0; kernel < kernels.size(); ++kernel)
        totals[kernel] += timeOf(kernels[kernel].key, timing, program->module());
    }
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel)
      if (round < kernels[kernel].candidates.size())
        times[kernel][round].push_back(totals[kernel]);
  }

  runtime::Timing time(runtime::Program &program, const Call &call) {
    const format::FunctionT &function = program.function(call.function);
    if (!program.device().isEmulated())
      return runtime::benchmark(program, function, program.upload(function, call.inputs),
                                settings.benchmark);
    std::optional<Prediction> prediction = predictFromSamples(program, function, call.uploaded);
    if (!prediction)
      prediction = predictCall(program, function, call.uploaded);
    device = program.device().description() + ", by times " + prediction->label;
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
      auto [best, round] = ranking(index, timingsOfFinalists, 1).front();
      if (best * leastGain > usual)
        std::tie(best, round) = std::pair(usual, 0);
      const std::string &choices = kernel.candidates[round].choices;
      tuned.push_back({kernel.key, kernel.source, choices, best, usual});
      rows.push_back({kernel.key, kernel.source, std::to_string(times[index].size()),
                      timeText(usual, settings.timeUnit), timeText(best, settings.timeUnit),
                      round == 0 ? "the default" : choices});
    }
    writeTuning(settings.outputFile, target, device, tuned);
    print("tuned " + counted(tuned.size(), "kernel") + " on " + device);
    if (!tuned.empty())
      printTable(rows, "llrrrl", "  ");
  }

  Session &session;
  const Settings &settings;
  const Kernels &kernels;
  const ModuleOfRound &moduleOf;
  std::string target, device;
  std::vector<Call> calls;
  /// One for each call, or none if results are not compared.
  std::vector<Baseline> baselines;
  size_t timingsOfFinalists = finalTimings;
  /// For each kernel, by round: the milliseconds of each timing.
  std::vector<std::map<size_t, std::vector<double>>> times;
  std::set<size_t> wrong;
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
