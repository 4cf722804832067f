// Writes the few linalg and tensor ops that a convolution needs, as text. Shapes are static.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::conv {

using Sizes = std::vector<int64_t>;
/// Affine expressions in the names of loops, one for each dimension.
using Indices = std::vector<std::string>;

class FunctionText {
public:
  struct Value {
    std::string name;
    Sizes dims;
    runtime::Element element;
  };
  struct Access {
    Value value;
    Indices indices;
  };

  Value argument(const std::string &name, const runtime::Type &type);
  /// The whole function.
  std::string finish(const std::string &name, const Value &result) const;

  Value empty(const Sizes &dims, runtime::Element element);
  Value zeros(const Sizes &dims, runtime::Element element);
  /// The box of `sizes` at `starts`, with zeros wherever it leaves `source`.
  Value paddedSlice(const Value &source, const Sizes &starts, const Sizes &sizes);
  Value insert(const Value &part, const Value &whole, const Sizes &starts, const Sizes &steps);
  /// Splits a dimension into `outer` and the rest.
  Value split(const Value &source, size_t dimension, int64_t outer);
  /// Merges a dimension with the next.
  Value merge(const Value &source, size_t dimension);

  /// Sums the product of `factors` in f32 or i32. `loops` index the result, whose shape is `dims`.
  /// `reducedSizes` is needed if some reduced loop is no operand's index by itself.
  Value contract(const std::vector<Access> &factors, const Indices &loops, const Sizes &dims,
                 const Indices &reduced, const Sizes &reducedSizes = {});
  /// Adds the bias, if any, to sums that `loops` index, and rounds them.
  Value round(const Value &sums, const Indices &loops, const std::optional<Access> &bias,
              runtime::Element element);

private:
  Value define(const Sizes &dims, runtime::Element element, const std::string &op);
  Value generic(const std::vector<Access> &inputs, const Access &output, const Indices &reduced,
                const std::string &statements);
  std::string zero(runtime::Element element);

  std::vector<std::string> arguments;
  std::string constants, body;
  int values = 0;
};

} // namespace tw::conv
