#include "conv/Output.h"

#include "support/Text.h"

namespace tw::conv {
namespace {

using Texts = std::vector<std::string>;

/// MIOpen has no 1-D form, so that has a height of 1.
Texts spatialTexts(const Shape &shape) {
  Texts texts(shape.spatial.size() == 1 ? 1 : 0, "1");
  for (int64_t size : shape.spatial)
    texts.push_back(std::to_string(size));
  return texts;
}

/// These keep MIOpenDriver's quirks, which docs/reference/miopen-driver.md lists.
Texts statsLines(const Problem &problem, Direction direction, double milliseconds) {
  Shape input = problem.input(), output = problem.output(), filter = problem.filter();
  size_t rank = problem.axes.size();
  double flops = 2 * double(filter.count()) * double(problem.batch * output.area());
  if (rank == 3 && direction == Direction::Forward)
    flops *= double(input.spatial[0]);
  auto bytes = [&](Operand operand) { return *format::byteCount(typeOf(problem, operand)); };
  double read = 0, written = 0;
  if (direction != Direction::Weights) {
    read = double(bytes(Operand::Filter) + bytes(operandsOf(problem, direction)[0]));
    written = double(*format::byteCount(resultType(problem, direction)));
  }

  static constexpr const char *names[] = {"fwd", "bwdd", "bwdw"};
  std::string outputSizes = join(spatialTexts(output), ", ");
  std::string filterSizes = join(spatialTexts(filter), ", ");
  std::string k = std::to_string(output.channels);
  Texts row{names[static_cast<int>(direction)] + ("-conv" + join(spatialTexts(filter), "x")) + "u" +
                std::to_string(problem.axes[0].stride),
            std::to_string(problem.batch), std::to_string(input.channels),
            join(direction == Direction::Data ? Texts{filterSizes, k, outputSizes}
                                              : Texts{outputSizes, filterSizes, k},
                 ", ")};
  for (double value :
       {flops, read, written, flops / milliseconds / 1e6, (read + written) / milliseconds / 1e6})
    row.push_back(formatted("%.0f", value));
  row.push_back(formatted("%f", milliseconds));
  return {std::string("stats: name, n, c, ") +
              (rank == 3 ? "do, ho, wo, z, y, x" : "ho, wo, x, y") +
              ", k, flopCnt, bytesRead, bytesWritten, GFLOPs, GB/s, timeMs",
          "stats: " + join(row, ", ")};
}

std::string csvLine(Texts fields) {
  for (std::string &field : fields) {
    // A spreadsheet would take a file's name that starts so for a formula.
    if (field.find_first_of("=+-@\t\r") == 0)
      field.insert(0, "'");
    if (field.find_first_of(",\"\r\n") == std::string::npos)
      continue;
    std::string quoted = "\"";
    for (char character : field)
      quoted.append(character == '"' ? 2 : 1, character);
    field = quoted + "\"";
  }
  return join(fields, ",") + "\n";
}

} // namespace

Texts timingLines(const Problem &problem, const Outcome &outcome) {
  static constexpr const char *names[] = {"Forward", "Backward Data", "Backward Weights",
                                          "Backward Bias"};
  std::string name = names[static_cast<int>(outcome.direction)] + std::string(" Conv. ");
  std::string elapsed =
      "GPU Kernel Time " + name + formatted("Elapsed: %f ms", *outcome.milliseconds);
  if (outcome.direction == Direction::Bias)
    return {elapsed};
  Texts lines;
  if (outcome.wallMilliseconds)
    lines.push_back("Wall-clock Time " + name +
                    formatted("Elapsed: %f ms", *outcome.wallMilliseconds));
  // MIOpen numbers its direct algorithm 1, and implicit GEMM 5.
  lines.push_back("MIOpen " + name +
                  "Algorithm: " + (outcome.plan.instruction.empty() ? "1" : "5") +
                  ", Solution: 0/" + outcome.plan.path);
  lines.push_back(elapsed + " (average)");
  for (const std::string &line : statsLines(problem, outcome.direction, *outcome.milliseconds))
    lines.push_back(line);
  return lines;
}

std::string verdictLine(Direction direction, const Verdict &verdict) {
  static constexpr const char *names[] = {"Forward Convolution", "Backward Convolution Data",
                                          "Backward Convolution Weights",
                                          "Backward Convolution Bias"};
  std::string name = names[static_cast<int>(direction)];
  std::string error = formatted("%g", verdict.error), bound = formatted("%g", verdict.tolerance);
  return verdict.wrong == 0 ? name + " Verifies OK on CPU reference (" + error + " < " + bound + ")"
                            : name + " FAILED: " + error + " > " + bound;
}

std::string csvHeader() {
  return "line,command,target,device,direction,status,path,instruction,kernels,spills,time_ms,"
         "gflops,error,tolerance,message\n";
}

std::string csvRow(const Origin &origin, const Problem &problem, const Outcome &outcome) {
  const std::optional<Verdict> &verdict = outcome.verdict;
  const std::optional<double> &time = outcome.milliseconds;
  bool multiplies = outcome.direction != Direction::Bias;
  return csvLine(
      {std::to_string(origin.line), origin.command, origin.target, origin.device,
       functionName(outcome.direction),
       verdict                 ? (verdict->wrong == 0 ? "verified" : "failed")
       : origin.device.empty() ? "compiled"
                               : "ran",
       outcome.plan.path, outcome.plan.instruction, std::to_string(outcome.plan.kernels),
       std::to_string(outcome.plan.spills), time ? formatted("%f", *time) : "",
       time && multiplies ? formatted("%.6g", 2 * problem.multiplyAdds() / *time / 1e6) : "",
       verdict ? formatted("%g", verdict->error) : "",
       verdict ? formatted("%g", verdict->tolerance) : "", verdict ? verdict->mismatch : ""});
}

std::string csvErrorRow(const Origin &origin, const std::string &message) {
  return csvLine({std::to_string(origin.line), origin.command, origin.target, "", "", "error", "",
                  "", "", "", "", "", "", "", message});
}

} // namespace tw::conv
