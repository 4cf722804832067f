// An element passes once it lies within the spread of the trials so far. The spread only grows, so
// each trial computes just the elements still in doubt, and those left after the last are wrong.
#include "verify/compare/Compare.h"

#include "runtime/core/Comparison.h"
#include "verify/compare/Sample.h"

#include "llvm/Support/Format.h"

#include <bit>

using namespace mlir;

namespace tw::verify {
namespace {

using runtime::Tensor;

/// The share of the spread that is added at each end, for the results that no trial hit.
constexpr double margin = 0.25;

/// What the trials have given for an element in doubt. The members hold what Elements does.
struct Spread {
  int64_t first, low, high;
  /// For floats, that a value was finite; for integers, that there were three distinct values.
  bool isInterval = false;
  bool sawPlusInfinity = false, sawMinusInfinity = false;
};

class Judge {
public:
  explicit Judge(const Tensor &actual)
      : actual(actual), isFloat(format::isFloat(actual.element())), kind(kindOf(actual.element())) {
  }

  /// Takes one trial's values for `positions`, and leaves there those that are still in doubt.
  void consider(const Elements &values, Positions &positions, bool isFirst, bool probesUndefined) {
    if (isFirst) {
      verdict.compared = std::ssize(positions);
      spreads.resize(positions.size());
      verdict.notFinite = llvm::count_if(
          positions, [&](int64_t position) { return !std::isfinite(actual.number(position)); });
    }
    size_t kept = 0;
    for (size_t i = 0; i < positions.size(); ++i) {
      int64_t value = values[i];
      Spread spread = isFirst ? Spread{value, value, value} : spreads[i];
      if (probesUndefined && !same(value, spread.first)) {
        ++verdict.undefined;
      } else if (isFloat ? admitsFloat(spread, value, actual.number(positions[i]))
                         : admitsInteger(spread, value, integerAt(positions[i]))) {
        double difference = isFloat ? std::abs(actual.number(positions[i]) - rounded(spread.first))
                                    : std::abs(static_cast<double>(integerAt(positions[i])) -
                                               static_cast<double>(spread.first));
        if (std::isfinite(difference))
          verdict.largestDifference = std::max(verdict.largestDifference, difference);
      } else {
        spreads[kept] = spread;
        positions[kept++] = positions[i];
      }
    }
    positions.resize(kept);
    spreads.resize(kept);
  }

  /// The distance of an element in doubt from its spread, in widths of that spread.
  double excess(size_t number, int64_t position) const {
    const Spread &spread = spreads[number];
    double low = isFloat ? real(spread.low) : static_cast<double>(spread.low);
    double high = isFloat ? real(spread.high) : static_cast<double>(spread.high);
    double value = isFloat ? actual.number(position) : static_cast<double>(integerAt(position));
    double distance = std::max(low - value, value - high) / (high - low);
    return std::isnan(distance) ? INFINITY : distance;
  }

  /// Leaves only the `count` elements in doubt that lie farthest out, and the first.
  void keepWorst(Positions &positions, size_t count) {
    if (positions.size() <= count)
      return;
    std::vector<std::pair<double, size_t>> ranking;
    for (size_t i = 1; i < positions.size(); ++i)
      ranking.emplace_back(-excess(i, positions[i]), i);
    std::ranges::nth_element(ranking, ranking.begin() + static_cast<ptrdiff_t>(count - 1));
    ranking.resize(count - 1);
    llvm::sort(ranking, llvm::less_second());
    for (auto [to, entry] : llvm::enumerate(ranking)) {
      positions[to + 1] = positions[entry.second];
      spreads[to + 1] = spreads[entry.second];
    }
    positions.resize(count);
    spreads.resize(count);
  }

  /// `others` more elements were in doubt, but have not had every trial.
  Verdict conclude(const Positions &wrong, size_t others) {
    if (wrong.empty())
      return verdict;
    const Spread &spread = spreads[0];
    std::string &text = verdict.mismatch;
    text =
        actual.dims().empty() ? "it" : "element " + runtime::positionText(wrong[0], actual.dims());
    text += " is " + show(isFloat ? bits(actual.number(wrong[0])) : integerAt(wrong[0]));
    text += ", but the reference has " + show(spread.first);
    if (isFloat && spread.isInterval && spread.low != spread.high) {
      auto [low, high] = bounds(spread);
      text += " (rounding allows " + show(bits(low)) + " to " + show(bits(high)) + ")";
    }
    if (verdict.compared > 1)
      text += llvm::formatv("; {0}{1} of {2} compared elements differ", others ? "up to " : "",
                            wrong.size() + others, verdict.compared);
    return verdict;
  }

private:
  static double real(int64_t value) { return std::bit_cast<double>(value); }
  static int64_t bits(double value) { return std::bit_cast<int64_t>(value); }
  double rounded(int64_t value) const { return roundToNearest(real(value), kind); }
  int64_t integerAt(int64_t position) const {
    return runtime::signExtend(actual.bits(position), format::bitWidth(actual.element()));
  }
  bool same(int64_t a, int64_t b) const {
    return a == b || (isFloat && std::isnan(real(a)) && std::isnan(real(b)));
  }

  std::pair<double, double> bounds(const Spread &spread) const {
    double extra = margin * real(spread.high) - margin * real(spread.low);
    return {roundToNearest(real(spread.low) - extra, kind),
            roundToNearest(real(spread.high) + extra, kind)};
  }

  bool admitsFloat(Spread &spread, int64_t value, double found) const {
    if (rounded(value) == found || (std::isnan(found) && std::isnan(real(value))))
      return true;
    spread.sawPlusInfinity |= real(value) == INFINITY;
    spread.sawMinusInfinity |= real(value) == -INFINITY;
    // Parts of a sum that overflow in opposite directions meet in a NaN.
    if (!std::isfinite(real(value)))
      return std::isnan(found) && spread.sawPlusInfinity && spread.sawMinusInfinity;
    if (!spread.isInterval || real(value) < real(spread.low))
      spread.low = value;
    if (!spread.isInterval || real(value) > real(spread.high))
      spread.high = value;
    spread.isInterval = true;
    auto [low, high] = bounds(spread);
    return low <= found && found <= high;
  }

  /// Integers differ between trials only if they were computed from rounded floats. Two values are
  /// two sides of a comparison, and allow nothing between them.
  static bool admitsInteger(Spread &spread, int64_t value, int64_t found) {
    spread.isInterval |= spread.low != spread.high && value != spread.low && value != spread.high;
    spread.low = std::min(spread.low, value);
    spread.high = std::max(spread.high, value);
    return value == found || (spread.isInterval && spread.low <= found && found <= spread.high);
  }

  std::string show(int64_t value) const {
    if (isFloat) {
      int digits = kind == APFloat::S_IEEEdouble ? 17 : kind == APFloat::S_IEEEsingle ? 9 : 5;
      std::string text;
      llvm::raw_string_ostream(text) << llvm::format("%.*g", digits, rounded(value));
      return text;
    }
    if (actual.type().is_unsigned || actual.element() == runtime::Element::I1)
      return std::to_string(runtime::zeroExtend(value, format::bitWidth(actual.element())));
    return std::to_string(value);
  }

  const Tensor &actual;
  bool isFloat;
  FloatKind kind;
  std::vector<Spread> spreads;
  Verdict verdict;
};

/// Runs the trials from `first` up to `end`, or until nothing is in doubt.
void runTrials(Reference &reference, std::vector<Judge> &judges, std::vector<Positions> &positions,
               int first, int end) {
  for (int trial = first; trial < end; ++trial) {
    if (llvm::all_of(positions, [](const Positions &some) { return some.empty(); }))
      return;
    if (auto values = reference.run(trial, positions))
      for (auto [judge, elements, inDoubt] : llvm::zip(judges, *values, positions))
        judge.consider(elements, inDoubt, trial == 0, trialNumber(trial).probesUndefined);
  }
}

} // namespace

std::vector<Verdict> compare(Reference &reference, std::span<const Tensor> results, double budget,
                             uint64_t seed, function_ref<Suspects()> findSuspects) {
  std::vector<Verdict> verdicts(results.size());
  std::vector<Positions> positions(results.size());
  std::vector<Judge> judges(results.begin(), results.end());
  Boxes boxes = chooseSample(reference, budget, seed);
  Suspects suspects = findSuspects && llvm::any_of(boxes, isPartial) ? findSuspects() : Suspects();
  for (auto [box, sizes, result, suspect] :
       llvm::zip(boxes, reference.resultSizes(), results, suspects))
    if (box && suspect && result.dims() == sizes)
      include(*box, sizes, *suspect);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::vector<int64_t> &sizes = reference.resultSizes()[i];
    if (results[i].dims() != sizes)
      verdicts[i].mismatch = "it is " + format::shapeText(results[i].type()) +
                             ", but the reference has " +
                             format::shapeText(format::tensorType(results[i].element(), sizes));
    else if (boxes[i])
      forEachPosition(*boxes[i], sizes,
                      [&](int64_t position) { positions[i].push_back(position); });
  }

  // If a kernel is wrong throughout, a few elements prove it at a fraction of the cost.
  constexpr int earlyTrials = 6;
  constexpr size_t witnesses = 8;
  runTrials(reference, judges, positions, 0, earlyTrials);
  std::vector<Judge> shortJudges = judges;
  std::vector<Positions> shortList = positions;
  std::vector<size_t> others(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    bool isWidespread = positions[i].size() > 64 * witnesses;
    if (isWidespread)
      shortJudges[i].keepWorst(shortList[i], witnesses);
    else
      shortList[i].clear();
    others[i] = positions[i].size() - shortList[i].size();
  }
  runTrials(reference, shortJudges, shortList, earlyTrials, trialCount);
  for (size_t i = 0; i < results.size(); ++i)
    if (!shortList[i].empty()) {
      verdicts[i] = shortJudges[i].conclude(shortList[i], others[i]);
      positions[i].clear();
    }

  runTrials(reference, judges, positions, earlyTrials, trialCount);
  for (size_t i = 0; i < results.size(); ++i)
    if (verdicts[i].mismatch.empty())
      verdicts[i] = judges[i].conclude(positions[i], 0);
  return verdicts;
}

} // namespace tw::verify
