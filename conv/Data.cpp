#include "conv/Data.h"

#include "runtime/io/Raw.h"
#include "runtime/measure/Random.h"

#include <random>

namespace tw::conv {
namespace {

/// Exact values are the multiples of 1 / steps in [-1, 1]. A sum of their products stays below 2^22
/// of its units, which leaves two bits of f32 for matrix instructions that align and truncate.
/// Longer sums than that take -1 and 1, and owe their exactness to the signs being random.
int64_t exactSteps(const Problem &problem) {
  int64_t longest = 1;
  for (Direction direction :
       {Direction::Forward, Direction::Data, Direction::Weights, Direction::Bias})
    longest = std::max(longest, problem.sumLength(direction));
  // With more steps a result could be subnormal in f16, which some chips flush.
  int64_t steps = 64;
  while (steps > 1 && longest > (int64_t(1) << 22) / (steps * steps))
    steps /= 2;
  return steps;
}

} // namespace

Tensor makeOperand(const Problem &problem, Operand operand, Data data, uint64_t seed) {
  runtime::Type type = typeOf(problem, operand);
  auto stream = static_cast<uint64_t>(operand);
  if (data != Data::Exact || problem.isInteger())
    return runtime::randomTensor(type, seed, stream);

  int64_t steps = exactSteps(problem);
  std::vector<uint64_t> choices;
  for (int64_t step = 1; step <= steps; ++step)
    for (double sign : {1, -1})
      choices.push_back(runtime::floatToBits(type.element, sign * double(step) / double(steps)));
  Tensor tensor(type);
  std::mt19937_64 random(seed * 4 + stream);
  uint64_t bytes = 0;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    bytes = i % 8 == 0 ? random() : bytes >> 8;
    tensor.setBits(i, choices[bytes & (choices.size() - 1)]);
  }
  return tensor;
}

Tensor readOperand(const Problem &problem, Operand operand, const std::string &path) {
  return runtime::readRawFile(typeOf(problem, operand), path);
}

} // namespace tw::conv
