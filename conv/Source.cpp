// The features and the filter are each one contraction over a padded image.
//
// The image is not: position i takes tap f only where i + pad - f * dilation is a multiple of the
// stride. So positions are taken by phase, i = q * stride + r. Each phase has its own taps and is
// a convolution of stride 1, with no zeros inserted. For 3 taps, stride 2 and padding 1:
//   image[2q]     = features[q] * filter[1]
//   image[2q + 1] = features[q + 1] * filter[0] + features[q] * filter[2]
// Neighbouring phases that read the same features share a contraction, in which r is one more loop.
// Without dilation that leaves at most three contractions an axis, however large the stride.
#include "conv/Source.h"

#include "conv/Linalg.h"
#include "support/Error.h"

#include <algorithm>
#include <numeric>

namespace tw::conv {
namespace {

using Value = FunctionText::Value;
using Access = FunctionText::Access;

/// Each is compiled into a kernel.
constexpr double mostSums = 1024;

/// Phases `first` to `first + count - 1`. The r-th of them takes, for t below `taps`,
/// filter[firstTap + r + t * tapStep] * features[q + shift - t * featureStep].
struct Phases {
  int64_t first, count, firstTap, taps, shift;
};

struct PhasedAxis {
  int64_t tapStep, featureStep;
  /// Phases that no tap reaches are left out. The list ends once it is longer than `mostSums`.
  std::vector<Phases> runs;
  bool hasPhaseLoop = false, isCovered = false;
};

PhasedAxis phasesOf(const Axis &axis) {
  int64_t common = std::gcd(axis.stride, axis.dilation);
  PhasedAxis result{axis.stride / common, axis.dilation / common};
  int64_t reached = 0;
  for (int64_t tap = 0; tap < std::min(axis.filter, result.tapStep); ++tap) {
    int64_t reach = tap * axis.dilation - axis.pad;
    int64_t phase = (reach % axis.stride + axis.stride) % axis.stride;
    if (phase >= axis.image)
      continue;
    ++reached;
    Phases next{phase, 1, tap, (axis.filter - tap - 1) / result.tapStep + 1,
                (phase - reach) / axis.stride};
    Phases *last = result.runs.empty() ? nullptr : &result.runs.back();
    if (last && last->first + last->count == phase && last->taps == next.taps &&
        last->shift == next.shift && last->firstTap + last->count == tap) {
      ++last->count;
      result.hasPhaseLoop = true;
    } else {
      result.runs.push_back(next);
      if (double(result.runs.size()) > mostSums)
        break;
    }
  }
  std::ranges::sort(result.runs, {}, &Phases::first);
  result.isCovered = reached == std::min(axis.stride, axis.image);
  return result;
}

std::string times(const std::string &loop, int64_t factor) {
  return factor == 1 ? loop : loop + " * " + std::to_string(factor);
}

std::string plus(int64_t offset) { return offset == 0 ? "" : " + " + std::to_string(offset); }

size_t positionOf(const Indices &indices, const std::string &loop) {
  return std::ranges::find(indices, loop) - indices.begin();
}

/// The loops are n for the batch, g for the group, and k and c for a group's feature and image
/// channels. Along the width they are ow for the features, fw for the filter, and qw and rw for the
/// image.
class Writer {
public:
  Writer(const Problem &problem, Direction direction)
      : problem(problem), direction(direction), rank(problem.axes.size()) {
    static constexpr const char *names[] = {"input", "filter", "bias", "output_gradient"};
    for (Operand operand : operandsOf(problem, direction)) {
      Value value = text.argument(names[static_cast<int>(operand)], typeOf(problem, operand));
      if (operand != Operand::Bias)
        value = text.round(value, loops('s', {"a", "b"}), std::nullopt,
                           problem.elementRead(operand, direction));
      if (operand == Operand::Bias)
        bias = grouped({value, channel(problem.transposed ? "c" : "k")});
      else if (operand == Operand::Filter)
        filter = value;
      else
        ((operand == Operand::Input) != problem.transposed ? image : features) = value;
    }
  }

  std::string write() {
    Unknown unknown = problem.unknown(direction);
    return text.finish(functionName(direction), unknown == Unknown::Features ? writeFeatures()
                                                : unknown == Unknown::Image  ? writeImage()
                                                : unknown == Unknown::Filter ? writeFilter()
                                                                             : writeBias());
  }

private:
  std::string loop(char kind, size_t axis) const { return {kind, "dhw"[3 - rank + axis]}; }

  Indices loops(char kind, Indices before = {}) const {
    for (size_t axis = 0; axis < rank; ++axis)
      before.push_back(loop(kind, axis));
    return before;
  }

  Indices channel(const std::string &name) const {
    return problem.groups > 1 ? Indices{"g", name} : Indices{name};
  }

  Sizes channelSizes(int64_t channels) const {
    return problem.groups > 1 ? Sizes{problem.groups, channels / problem.groups} : Sizes{channels};
  }

  Indices imageAt(const Indices &spatial) const {
    return arrange(problem.imageLayout, {"n"}, channel("c"), spatial);
  }
  Indices featuresAt(const Indices &spatial) const {
    return arrange(problem.featureLayout, {"n"}, channel("k"), spatial);
  }
  Indices filterAt(const Indices &spatial) const {
    return arrange(problem.filterLayout, channel("k"), {"c"}, spatial);
  }

  /// Gives the group a dimension of its own, where the indices have one for it.
  Access grouped(Access access) {
    if (problem.groups > 1)
      access.value = text.split(access.value, positionOf(access.indices, "g"), problem.groups);
    return access;
  }

  Value ungrouped(const Value &value, const Indices &indices) {
    return problem.groups > 1 ? text.merge(value, positionOf(indices, "g")) : value;
  }

  Value paddedSlice(const Value &value, Shape shape, const Sizes &starts, const Sizes &sizes) {
    shape.spatial = sizes;
    return text.paddedSlice(value, arrange<int64_t>(shape.layout, {0}, {0}, starts), shape.dims());
  }

  Access slidingImage() {
    Sizes starts, sizes;
    Indices spatial;
    for (size_t i = 0; i < rank; ++i) {
      const Axis &axis = problem.axes[i];
      starts.push_back(-axis.pad);
      sizes.push_back((axis.features - 1) * axis.stride + (axis.filter - 1) * axis.dilation + 1);
      spatial.push_back(times(loop('o', i), axis.stride) + " + " +
                        times(loop('f', i), axis.dilation));
    }
    return grouped({paddedSlice(image, problem.image(), starts, sizes), imageAt(spatial)});
  }

  Value rounded(const Value &sums, const Indices &indices) {
    return text.round(sums, indices, bias, problem.resultElement());
  }

  /// Lists the reduced loops in the order that `layout` stores them, which suits the caches.
  static Indices inOrder(Layout layout, const std::string &channel, const Indices &taps) {
    return arrange(layout, {}, {channel}, taps);
  }

  Value writeFeatures() {
    Indices indices = featuresAt(loops('o'));
    Sizes dims = arrange(problem.featureLayout, {problem.batch},
                         channelSizes(problem.featureChannels), problem.features().spatial);
    Value sums = text.contract({slidingImage(), grouped({filter, filterAt(loops('f'))})}, indices,
                               dims, inOrder(problem.filterLayout, "c", loops('f')));
    return ungrouped(rounded(sums, indices), indices);
  }

  Value writeFilter() {
    Shape shape = problem.filter();
    Indices indices = filterAt(loops('f'));
    Sizes dims = arrange(shape.layout, channelSizes(shape.outer), {shape.channels}, shape.spatial);
    Value sums =
        text.contract({slidingImage(), grouped({features, featuresAt(loops('o'))})}, indices, dims,
                      arrange(problem.featureLayout, {"n"}, {}, loops('o')));
    return ungrouped(rounded(sums, indices), indices);
  }

  Value writeBias() {
    Shape shape = problem.output();
    Access gradient{problem.transposed ? image : features,
                    arrange(shape.layout, {"n"}, {"k"}, loops('o'))};
    return rounded(text.contract({gradient}, {"k"}, {shape.channels},
                                 arrange(shape.layout, {"n"}, {}, loops('o'))),
                   {"k"});
  }

  Sizes imageDims(const Sizes &spatial) const {
    return arrange(problem.imageLayout, {problem.batch}, channelSizes(problem.imageChannels),
                   spatial);
  }

  /// One run of phases along each axis, placed in `whole` unless it is all of that.
  Value writePhases(const std::vector<PhasedAxis> &axes, const std::vector<Phases> &runs,
                    const Indices &indices, const Sizes &wholeDims,
                    const std::optional<Value> &whole) {
    Sizes sliceStarts, sliceSizes, sizes, starts, steps, taps;
    Indices featureIndices, filterIndices;
    for (size_t i = 0; i < rank; ++i) {
      const Axis &axis = problem.axes[i];
      const Phases &run = runs[i];
      bool hasLoop = axes[i].hasPhaseLoop;
      int64_t positions = (axis.image - (hasLoop ? 0 : run.first) - 1) / axis.stride + 1;
      int64_t span = (run.taps - 1) * axes[i].featureStep;
      sliceStarts.push_back(run.shift - span);
      sliceSizes.push_back(positions + span);
      taps.push_back(run.taps);
      featureIndices.push_back(loop('q', i) + " - " + times(loop('f', i), axes[i].featureStep) +
                               plus(span));
      filterIndices.push_back(times(loop('f', i), axes[i].tapStep) +
                              (hasLoop ? " + " + loop('r', i) : "") + plus(run.firstTap));
      sizes.push_back(positions);
      if (hasLoop) {
        sizes.push_back(run.count);
        starts.push_back(0);
        steps.push_back(1);
      }
      starts.push_back(run.first);
      steps.push_back(hasLoop ? 1 : axis.stride);
    }
    Access shifted = grouped({paddedSlice(features, problem.features(), sliceStarts, sliceSizes),
                              featuresAt(featureIndices)});
    Value sums = text.contract(
        {shifted, grouped({filter, filterAt(filterIndices)})}, indices, imageDims(sizes),
        inOrder(problem.featureLayout, "k", loops('f')),
        arrange(problem.featureLayout, {}, {problem.featureChannels / problem.groups}, taps));
    Value part = rounded(sums, indices);
    if (part.dims == wholeDims)
      return part;
    auto everywhere = [&](int64_t value, const Sizes &spatial) {
      return arrange(problem.imageLayout, {value}, Sizes(channel("c").size(), value), spatial);
    };
    return text.insert(part, whole ? *whole : text.empty(wholeDims, part.element),
                       everywhere(0, starts), everywhere(1, steps));
  }

  Value writeImage() {
    std::vector<PhasedAxis> axes;
    Indices spatial;
    Sizes sizes;
    double sums = 1;
    for (size_t i = 0; i < rank; ++i) {
      const Axis &axis = problem.axes[i];
      axes.push_back(phasesOf(axis));
      sums *= double(axes[i].runs.size());
      spatial.push_back(loop('q', i));
      sizes.push_back(axes[i].hasPhaseLoop ? (axis.image - 1) / axis.stride + 1 : axis.image);
      if (axes[i].hasPhaseLoop) {
        spatial.push_back(loop('r', i));
        sizes.push_back(std::min(axis.stride, axis.image));
      }
    }
    if (sums > mostSums)
      throw UsageError("these strides and dilations split " + functionName(direction) +
                       " into more than " + std::to_string(int(mostSums)) + " kernels");

    Indices indices = imageAt(spatial);
    Sizes dims = imageDims(sizes);
    std::optional<Value> whole;
    if (!std::ranges::all_of(axes, &PhasedAxis::isCovered))
      whole = rounded(text.zeros(dims, problem.isInteger() ? Element::I32 : Element::F32), indices);
    for (size_t number = 0; number < size_t(sums); ++number) {
      std::vector<Phases> runs(rank);
      for (size_t i = rank, rest = number; i-- > 0; rest /= axes[i].runs.size())
        runs[i] = axes[i].runs[rest % axes[i].runs.size()];
      whole = writePhases(axes, runs, indices, dims, whole);
    }
    for (size_t i = 0; i < rank; ++i)
      if (axes[i].hasPhaseLoop) {
        size_t position = positionOf(indices, loop('q', i));
        whole = text.merge(*whole, position);
        indices.erase(indices.begin() + position);
      }
    return paddedSlice(ungrouped(*whole, indices), problem.image(), Sizes(rank),
                       problem.image().spatial);
  }

  const Problem &problem;
  Direction direction;
  size_t rank;
  FunctionText text;
  Value image, filter, features;
  std::optional<Access> bias;
};

} // namespace

std::string sourceText(const Problem &problem, const std::vector<Direction> &directions) {
  std::string text;
  for (Direction direction : directions)
    text += (text.empty() ? "" : "\n") + Writer(problem, direction).write();
  return text;
}

} // namespace tw::conv
