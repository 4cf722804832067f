#include "conv/Problem.h"

#include "runtime/core/SmallFloats.h"

#include <numeric>

namespace tw::conv {
namespace {

std::vector<int64_t> sizes(const std::vector<Axis> &axes, int64_t Axis::*size) {
  std::vector<int64_t> result;
  result.reserve(axes.size());
  for (const Axis &axis : axes)
    result.push_back(axis.*size);
  return result;
}

} // namespace

int64_t Shape::area() const {
  return std::accumulate(spatial.begin(), spatial.end(), int64_t(1), std::multiplies());
}

Shape::Strides Shape::strides() const {
  if (layout == Layout::ChannelsFirst)
    return {channels * area(), area(), 1};
  if (layout == Layout::ChannelsLast)
    return {channels * area(), 1, channels};
  return {1, area() * outer, outer};
}

Shape Problem::image() const {
  return {batch, imageChannels, sizes(axes, &Axis::image), imageLayout};
}

Shape Problem::filter() const {
  return {featureChannels, imageChannels / groups, sizes(axes, &Axis::filter), filterLayout};
}

Shape Problem::features() const {
  return {batch, featureChannels, sizes(axes, &Axis::features), featureLayout};
}

Element Problem::elementRead(Operand operand, Direction direction) const {
  if (direction != Direction::Bias && casts.contains(operand))
    return casts.at(operand);
  return operand == Operand::Bias ? resultElement() : element;
}

bool Problem::hasFnuz() const {
  return runtime::isSmallFloat(element) || std::ranges::any_of(casts, [](const auto &cast) {
           return runtime::isSmallFloat(cast.second);
         });
}

void Problem::useOcpFloats() {
  auto replace = [](Element &type) {
    if (runtime::isSmallFloat(type))
      type = type == Element::F8E4M3FNUZ ? Element::F8E4M3FN : Element::F8E5M2;
  };
  replace(element);
  for (auto &[operand, type] : casts)
    replace(type);
}

double saturated(double value, Element element) {
  if (!runtime::isSmallFloat(element))
    return value;
  double largest = runtime::largestSmallFloat(element);
  return std::clamp(value, -largest, largest);
}

Unknown Problem::unknown(Direction direction) const {
  if (direction == Direction::Weights)
    return Unknown::Filter;
  if (direction == Direction::Bias)
    return Unknown::Bias;
  return (direction == Direction::Forward) != transposed ? Unknown::Features : Unknown::Image;
}

Shape Problem::resultShape(Direction direction) const {
  if (direction == Direction::Bias)
    return {output().channels, 1, {}, Layout::ChannelsFirst};
  if (direction == Direction::Weights)
    return filter();
  return direction == Direction::Forward ? output() : input();
}

int64_t Problem::sumLength(Direction direction) const {
  if (direction == Direction::Bias)
    return batch * output().area();
  if (direction == Direction::Weights)
    return batch * features().area();
  int64_t biasTerm = bias && direction == Direction::Forward ? 1 : 0;
  if (unknown(direction) == Unknown::Features)
    return imageChannels / groups * filter().area() + biasTerm;
  int64_t terms = featureChannels / groups;
  for (const Axis &axis : axes) {
    int64_t step = axis.stride / std::gcd(axis.stride, axis.dilation);
    terms *= (axis.filter + step - 1) / step;
  }
  return terms + biasTerm;
}

double Problem::multiplyAdds() const {
  return double(filter().count()) * double(batch * features().area());
}

std::vector<Operand> operandsOf(const Problem &problem, Direction direction) {
  if (direction == Direction::Data)
    return {Operand::OutputGradient, Operand::Filter};
  if (direction == Direction::Weights)
    return {Operand::Input, Operand::OutputGradient};
  if (direction == Direction::Bias)
    return {Operand::OutputGradient};
  if (problem.bias)
    return {Operand::Input, Operand::Filter, Operand::Bias};
  return {Operand::Input, Operand::Filter};
}

runtime::Type typeOf(const Problem &problem, Operand operand) {
  if (operand == Operand::Bias)
    return format::tensorType(problem.resultElement(), {problem.output().channels});
  Shape shape = operand == Operand::Input    ? problem.input()
                : operand == Operand::Filter ? problem.filter()
                                             : problem.output();
  return format::tensorType(problem.element, shape.dims());
}

runtime::Type resultType(const Problem &problem, Direction direction) {
  if (direction == Direction::Bias)
    return typeOf(problem, Operand::Bias);
  return format::tensorType(problem.resultElement(), problem.resultShape(direction).dims());
}

std::string functionName(Direction direction) {
  static constexpr const char *names[] = {"forward", "backward_data", "backward_weights",
                                          "backward_bias"};
  return names[static_cast<int>(direction)];
}

} // namespace tw::conv
