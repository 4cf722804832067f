#include "conv/Driver.h"

#include "conv/CommandFile.h"
#include "conv/Flags.h"
#include "conv/Output.h"
#include "conv/Source.h"
#include "runtime/core/Program.h"
#include "support/Error.h"
#include "support/Files.h"
#include "support/Machine.h"
#include "support/Text.h"

#include <chrono>
#include <filesystem>
#include <set>
#include <utility>

namespace tw::conv {
namespace {

using Words = std::vector<std::string>;

Plan planOf(const format::ModuleT &module, const format::FunctionT &function) {
  Plan plan;
  std::set<std::string> paths, instructions;
  for (const auto &instruction : function.code) {
    const format::LaunchT *launch = instruction->action.AsLaunch();
    if (!launch)
      continue;
    ++plan.kernels;
    const auto &facts = module.kernels[launch->kernel_index]->report;
    if (!facts)
      continue;
    for (const auto &resource : facts->resources)
      if (resource->name.find("spill") != std::string::npos)
        plan.spills += resource->value;
    paths.insert(facts->path);
    if (!facts->instruction.empty())
      instructions.insert(facts->instruction);
  }
  plan.path = join({paths.begin(), paths.end()}, "+");
  plan.instruction = join({instructions.begin(), instructions.end()}, "+");
  return plan;
}

void dump(const std::string &name, const Tensor &tensor) {
  writeFile("dump_" + name + ".bin",
            {reinterpret_cast<const char *>(tensor.bytes().data()), tensor.bytes().size()});
}

/// Runs the function `runs` times. The first run is left out of the average if there are others.
Tensor runAndTime(runtime::Program &program, const format::FunctionT &function,
                  const std::vector<Tensor> &arguments, int64_t runs, int wall, Outcome &outcome) {
  using Clock = std::chrono::steady_clock;
  std::vector<runtime::Value> values = program.upload(function, arguments);
  std::unique_ptr<runtime::Timeline> timeline = program.device().timeline();
  runtime::Frame frame;
  std::function<void()> call = [&] { program.invoke(function, values, frame); };
  auto time = [&](int64_t count) {
    Clock::time_point start = Clock::now();
    timeline->mark();
    for (int64_t run = 0; run < count; ++run)
      call();
    timeline->mark();
    double device = timeline->collect().front();
    double host = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    return std::pair(program.device().isEmulated() ? host : device, host);
  };
  auto [first, firstWall] = time(1);
  auto callOn = [&](runtime::Queue &queue) {
    frame.queue = &queue;
    call();
    frame.queue = nullptr;
  };
  if (runs > 1 && frame.replayable)
    if (std::function<void()> replay = program.device().record(callOn)) {
      call = std::move(replay);
      // The first launch uploads the graph.
      time(1);
    }
  auto [rest, restWall] = runs > 1 ? time(runs - 1) : std::pair(0.0, 0.0);
  constexpr double clockStep = 1e-6;
  outcome.milliseconds = std::max(clockStep, runs > 1 ? rest / double(runs - 1) : first);
  if (wall != 0)
    outcome.wallMilliseconds =
        wall == 2 && runs > 1 ? restWall / double(runs - 1) : (firstWall + restWall) / double(runs);
  return program.download(*function.results.front(), frame.results.front());
}

/// A command's tensors, each made when it is first needed.
class Operands {
public:
  Operands(const Request &request, const Options &options) : request(request), options(options) {
    for (const auto &[operand, path] : request.files)
      tensors.emplace(operand, readOperand(request.problem, operand, path));
  }

  std::vector<Tensor> argumentsOf(Direction direction) {
    std::vector<Tensor> arguments;
    for (Operand operand : operandsOf(request.problem, direction)) {
      if (!tensors.contains(operand))
        tensors.emplace(operand, makeOperand(request.problem, operand, options.data, options.seed));
      arguments.push_back(tensors.at(operand));
    }
    return arguments;
  }

  Data dataOf(Direction direction) const {
    auto isGiven = [&](Operand operand) { return request.files.contains(operand); };
    return std::ranges::any_of(operandsOf(request.problem, direction), isGiven) ? Data::Given
                                                                                : options.data;
  }

  void dumpAll() {
    // The input and filter are written whichever directions run.
    argumentsOf(Direction::Forward);
    for (Direction direction : request.directions)
      argumentsOf(direction);
    static constexpr const char *names[] = {"in", "wei", "bias", "dout"};
    for (const auto &[operand, tensor] : tensors)
      dump(names[static_cast<int>(operand)], tensor);
  }

private:
  const Request &request;
  const Options &options;
  std::map<Operand, Tensor> tensors;
};

class Driver {
public:
  explicit Driver(const Options &options) : options(options) {}

  bool runOne(const Words &words) {
    Request request = parseRequest(words);
    startCsv();
    return run(request, {1, oneLine(join(words, " ")), options.compile.target}, "", "");
  }

  bool runFile(const Words &words) {
    Words extra(words.begin() + 1, words.end());
    checkFlagNames(extra);
    std::string name = options.commandFile == "-" ? "<stdin>" : options.commandFile;
    std::vector<CommandLine> commands = parseCommandFile(readFile(options.commandFile), words[0]);
    std::vector<std::string> notes;
    auto skip = [&](auto isSkipped, std::string_view noun, const std::string &why) {
      auto first = std::ranges::find_if(commands, isSkipped);
      if (first == commands.end())
        return;
      std::string place = name + ":" + std::to_string(first->line);
      notes.push_back(place + ": note: skipping " +
                      counted(std::erase_if(commands, isSkipped), noun) + why +
                      ", from this one on");
    };
    skip([](const CommandLine &command) { return command.words.empty(); }, "line",
         " without a convolution");
    bool hasComments = !commands.empty();
    skip([](const CommandLine &command) { return command.isCommentedOut; }, "command",
         " in comments");
    if (commands.empty())
      throw Error(name, std::string("the file holds no convolution command") +
                            (hasComments ? " outside comments" : ""));
    std::ranges::for_each(notes, options.report);
    prepareOutputs();

    size_t done = 0, passed = 0;
    std::optional<std::string> bug;
    for (CommandLine &command : commands) {
      command.words.insert(command.words.end(), extra.begin(), extra.end());
      Origin origin{command.line, oneLine(join(command.words, " ")), options.compile.target};
      std::string place = name + ":" + std::to_string(command.line);
      std::string stem = std::to_string(command.line) +
                         (command.ordinal > 1 ? "-" + std::to_string(command.ordinal) : "");
      options.report("[" + std::to_string(++done) + "/" + std::to_string(commands.size()) + "] " +
                     place);
      auto fail = [&](const std::exception &error) {
        options.report(place + ": " + error.what());
        addToCsv(csvErrorRow(origin, error.what()));
      };
      try {
        passed += run(parseRequest(command.words), origin, place, stem);
      } catch (const UsageError &error) {
        fail(error);
      } catch (const Error &error) {
        fail(error);
        // After a kernel's fault every call fails until the device is opened anew.
        device.reset();
      } catch (const InternalError &error) {
        fail(error);
        bug = bug.value_or(place);
      }
    }
    options.print(std::to_string(passed) + " passed, " + std::to_string(done - passed) + " failed");
    if (bug)
      throw InternalError("the compiler failed on " + *bug);
    return passed == done;
  }

private:
  void startCsv() const {
    if (!options.csvFile.empty())
      writeFile(options.csvFile, csvHeader());
  }

  /// Rows are added as they come, so that a run that is stopped keeps them.
  void addToCsv(const std::string &row) const {
    if (options.csvFile == "-")
      writeFile("-", row);
    else if (!options.csvFile.empty())
      appendFile(options.csvFile, row);
  }

  /// Whatever name it was given by.
  std::string targetName() const {
    return options.compiler({"conv.mlir", "func.func @main() { return }"}, options.compile)
        .target->name;
  }

  void suitTarget(Problem &problem) const {
    if (problem.hasFnuz())
      if (std::string target = targetName(); target == "gfx950" || target.starts_with("sm_"))
        problem.useOcpFloats();
    problem.allowsTf32 = (problem.allowsTf32 || options.compile.tf32 != "none") &&
                         problem.element == Element::F32 && options.compile.target != "cpu";
  }

  /// The compiler takes a convolution of one tap for a matmul.
  driver::Options compileOptions(const Problem &problem) const {
    driver::Options chosen = options.compile;
    chosen.tf32 = problem.allowsTf32 ? "all" : "none";
    return chosen;
  }

  /// Also finds a bad target or plan once, and not on every line.
  void prepareOutputs() const {
    if (std::error_code ignored;
        std::filesystem::equivalent(options.commandFile, options.csvFile, ignored))
      throw UsageError("--csv names the file of commands, which it would replace");
    targetName();
    for (const std::string &folder : {options.sourceFile, options.moduleFile})
      if (!folder.empty())
        makeFolder(folder);
    startCsv();
  }

  std::string outputPath(const std::string &given, const std::string &fileName) const {
    return options.commandFile.empty() ? given : given + "/" + fileName;
  }

  /// `stem` names what a command of a file emits.
  bool run(Request request, Origin origin, const std::string &place, const std::string &stem) {
    suitTarget(request.problem);
    for (const std::string &note : request.notes)
      if (notesGiven.insert(note).second)
        options.report("note: " + note);
    driver::Source source{"conv.mlir", "// " + origin.command + "\n" +
                                           sourceText(request.problem, request.directions)};
    if (!options.sourceFile.empty()) {
      std::string path = outputPath(options.sourceFile, stem + ".mlir");
      writeFile(path, source.bytes);
      if (options.moduleFile.empty() && !options.compileOnly)
        return true;
      if (path != "-")
        source.name = path;
    }
    format::ModuleT module = options.compiler(source, compileOptions(request.problem));
    origin.target = module.target->name;
    std::vector<Outcome> outcomes;
    outcomes.reserve(request.directions.size());
    for (Direction direction : request.directions)
      outcomes.push_back(
          {direction, planOf(module, runtime::findFunction(module, functionName(direction)))});
    if (!options.moduleFile.empty())
      writeFile(outputPath(options.moduleFile, stem + ".twm"), format::encode(module));
    if (options.moduleFile.empty() && !options.compileOnly)
      return execute(request, origin, place, source, std::move(module), outcomes);
    for (const Outcome &outcome : outcomes)
      addToCsv(csvRow(origin, request.problem, outcome));
    return true;
  }

  bool execute(const Request &request, Origin origin, const std::string &place,
               const driver::Source &source, format::ModuleT module,
               std::vector<Outcome> &outcomes) {
    Operands operands(request, options);
    if (!device)
      device = runtime::openDevice(origin.target, options.device);
    runtime::Program program(std::move(module), device);
    origin.device = device->description();
    options.print("MIOpenDriver " + origin.command);
    options.print("PRNG seed: " + std::to_string(options.seed));
    if (request.time && device->isEmulated() && !std::exchange(toldOfEmulation, true))
      options.report("note: the times are those of one emulated run, not a GPU's");
    if (request.dump)
      operands.dumpAll();

    std::vector<std::string> verdicts;
    bool passed = true;
    for (Outcome &outcome : outcomes) {
      std::string function = functionName(outcome.direction);
      std::vector<Tensor> arguments = operands.argumentsOf(outcome.direction);
      std::optional<Tensor> result;
      try {
        result = runAndTime(program, program.function(function), arguments,
                            device->isEmulated() ? 1 : request.iterations, request.wall, outcome);
      } catch (const Error &) {
        // A kernel that faults is a wrong kernel too.
        investigate(request.problem, source, function, arguments, false);
        throw;
      }
      if (request.time)
        for (const std::string &line : timingLines(request.problem, outcome))
          options.print(line);
      if (device->isEmulated())
        outcome.milliseconds.reset();
      outcome.verdict =
          judge(request, outcome.direction, arguments, operands.dataOf(outcome.direction), *result);
      addToCsv(csvRow(origin, request.problem, outcome));
      if (outcome.verdict)
        verdicts.push_back(verdictLine(outcome.direction, *outcome.verdict));
      bool isRight = !outcome.verdict || outcome.verdict->wrong == 0;
      if (!isRight)
        options.report(Error(place, "in " + function + ", " + outcome.verdict->mismatch).what());
      passed &= investigate(request.problem, source, function, arguments, isRight);
    }
    for (const std::string &line : verdicts)
      options.print(line);
    return passed;
  }

  /// Bisects a wrong direction or sweeps a right one, if that is asked for. Returns whether it
  /// passes.
  bool investigate(const Problem &problem, const driver::Source &source,
                   const std::string &function, const std::vector<Tensor> &arguments,
                   bool isRight) const {
    verify::Options how = options.verifier;
    if (!(isRight ? how.sweep : how.bisect))
      return isRight;
    how.compile = compileOptions(problem);
    how.device = options.device;
    // The driver has already said what these would.
    how.compile.report = how.device.report = nullptr;
    how.compiler = options.compiler;
    how.function = function;
    how.inputs = [&](const format::FunctionT &) { return arguments; };
    how.sweep = isRight;
    verify::Report outcome = verify::verify(source, how);
    if (isRight)
      std::ranges::for_each(outcome.sweeps, options.report);
    else if (outcome.passed)
      options.report(
          "note: --bisect names no kernel: the elements that it compared are within rounding");
    std::ranges::for_each(outcome.errors, options.report);
    return isRight && outcome.passed;
  }

  std::optional<Verdict> judge(const Request &request, Direction direction,
                               const std::vector<Tensor> &arguments, Data data,
                               const Tensor &result) const {
    static constexpr const char *names[] = {"fwd_out", "bwd_din", "bwd_dwei", "bwd_db"};
    std::string name = names[static_cast<int>(direction)];
    if (request.dump)
      dump(name + "_gpu", result);
    if (!request.verify)
      return std::nullopt;
    std::optional<Tensor> expected;
    if (request.dump)
      expected.emplace(result.type());
    int threads = options.device.threads > 0 ? options.device.threads : usableCores();
    Verdict verdict = check(request.problem, direction, arguments, data, result, threads,
                            expected ? &*expected : nullptr);
    if (expected)
      dump(name + "_cpu", *expected);
    return verdict;
  }

  const Options &options;
  /// Stays open from line to line, because starting a GPU's driver is slow.
  std::shared_ptr<runtime::Device> device;
  bool toldOfEmulation = false;
  std::set<std::string> notesGiven;
};

} // namespace

bool runDriver(const Words &words, const Options &options) {
  Driver driver(options);
  return options.commandFile.empty() ? driver.runOne(words) : driver.runFile(words);
}

} // namespace tw::conv
