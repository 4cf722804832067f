// Whether two modules computed the same floats, when there is no reference to say how far rounding
// may move each element.
//
// A sum that cancels errs by a share of its terms, not of itself, so an element cannot be its own
// measure. Nor can the largest of the result: beside a mask of -1e9 anything would pass. So each
// element gets a scale from the typical magnitude of the lines that it lies in, one along each
// axis.
#pragma once

#include "runtime/core/Tensor.h"

#include <functional>

namespace tw::runtime {

class Expectation {
public:
  /// Gives the magnitude of an element's terms, as far as it is known, or else 0.
  using TermSize = std::function<double(int64_t position)>;

  explicit Expectation(Tensor expected);

  const Tensor &tensor() const { return expected; }
  /// The largest finite magnitude, or 0.
  double largest() const { return peak; }

  /// What the error of an element is a share of: a few times the larger of its own magnitude and
  /// the typical one of its smallest line, but at most `largest()`.
  double scaleAt(int64_t position) const;

  /// As runtime::findMismatch. A float may be `tolerance` times its scale away. `termSize` may
  /// raise that scale, and is asked only about elements that would fail.
  std::optional<std::string> findMismatch(const Tensor &actual, double tolerance,
                                          const TermSize &termSize = nullptr) const;

private:
  /// The elements `stride` apart, in runs of `length`.
  struct Lines {
    int64_t length, stride;
    /// For each line: NaN until it is asked for, and infinite if the line says too little.
    std::vector<double> typical;
  };
  double typicalAt(Lines &lines, int64_t position) const;

  Tensor expected;
  double peak;
  mutable std::vector<Lines> axes;
};

} // namespace tw::runtime
