// A convolution problem. Whatever its mode, it is held as a plain convolution,
//   features[n, g, k, o] = sum over c and f of
//                          image[n, g, c, o * stride + f * dilation - pad] * filter[g, k, c, f]
// A transposed convolution is the same relation with the features as its input.
#pragma once

#include "runtime/core/Tensor.h"

#include <map>

namespace tw::conv {

using runtime::Element;
using runtime::Tensor;

enum class Direction { Forward, Data, Weights, Bias };

/// What a direction computes from the other tensors of the relation.
enum class Unknown { Features, Image, Filter, Bias };

/// NCHW, NHWC and CHWN. A filter's N is its feature channels.
enum class Layout { ChannelsFirst, ChannelsLast, BatchLast };

/// The parts of a tensor's shape, or of an index into it, in the layout's order.
template <typename Part>
std::vector<Part> arrange(Layout layout, const std::vector<Part> &outer,
                          const std::vector<Part> &channels, std::vector<Part> spatial) {
  spatial.insert(layout == Layout::ChannelsLast ? spatial.end() : spatial.begin(), channels.begin(),
                 channels.end());
  spatial.insert(layout == Layout::BatchLast ? spatial.end() : spatial.begin(), outer.begin(),
                 outer.end());
  return spatial;
}

struct Shape {
  int64_t outer, channels;
  std::vector<int64_t> spatial;
  Layout layout;

  std::vector<int64_t> dims() const {
    return arrange<int64_t>(layout, {outer}, {channels}, spatial);
  }
  int64_t area() const;
  int64_t count() const { return outer * channels * area(); }

  /// In elements. `position` is the step of a row-major index over the spatial axes.
  struct Strides {
    int64_t outer, channel, position;
  };
  Strides strides() const;
};

struct Axis {
  int64_t image, filter, features, stride = 1, pad = 0, dilation = 1;
};

/// The tensors that a direction may read.
enum class Operand { Input, Filter, Bias, OutputGradient };

struct Problem {
  Element element = Element::F32;
  /// Channels are counted over all groups.
  int64_t batch = 1, imageChannels = 1, featureChannels = 1, groups = 1;
  /// One to three, the width last.
  std::vector<Axis> axes;
  Layout imageLayout{}, filterLayout{}, featureLayout{};
  bool transposed = false, bias = false;
  /// The types that operands are rounded to before they are multiplied.
  std::map<Operand, Element> casts = {};
  /// Whether a matrix instruction may round f32 operands to tf32.
  bool allowsTf32 = false;

  Shape image() const;
  Shape filter() const;
  Shape features() const;
  Shape input() const { return transposed ? features() : image(); }
  Shape output() const { return transposed ? image() : features(); }

  bool isInteger() const { return element == Element::I8; }
  /// Of every result, and of the bias.
  Element resultElement() const { return isInteger() ? Element::I32 : element; }
  /// The type in which the direction multiplies or adds the operand.
  Element elementRead(Operand operand, Direction direction) const;
  /// Whether any of its types is one of MIOpen's fp8 types, which are FNUZ.
  bool hasFnuz() const;
  /// Replaces those by E4M3FN and E5M2.
  void useOcpFloats();
  Unknown unknown(Direction direction) const;
  /// A bias is a filter of one position and one channel.
  Shape resultShape(Direction direction) const;
  /// The most terms in one element's sum.
  int64_t sumLength(Direction direction) const;
  double multiplyAdds() const;
};

/// As MIOpen converts, a number that is too large for an fp8 type becomes its largest.
double saturated(double value, Element element);

/// The arguments of the direction's function, in order.
std::vector<Operand> operandsOf(const Problem &problem, Direction direction);
runtime::Type typeOf(const Problem &problem, Operand operand);
runtime::Type resultType(const Problem &problem, Direction direction);
/// `forward`, `backward_data`, `backward_weights` or `backward_bias`.
std::string functionName(Direction direction);

} // namespace tw::conv
