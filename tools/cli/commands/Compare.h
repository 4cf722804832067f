// Checks one module against another on the same inputs, with no compiler or reference at hand.
#pragma once

#include "runtime/measure/Agreement.h"
#include "tools/cli/Session.h"

namespace tw::tools {

/// The module that --compare-with names for `path`.
std::unique_ptr<runtime::Program> loadCounterpart(Session &session, const std::string &path);

/// One call of the module that others must agree with.
class Baseline {
public:
  /// Makes the call. `program` must stay until `probe` has run, or the last `compare`.
  Baseline(const Settings &settings, runtime::Program &program, const std::string &function,
           std::vector<runtime::Tensor> inputs);

  const std::string &function() const { return name; }
  const std::vector<runtime::Tensor> &inputs() const { return arguments; }

  /// Makes the same call in `other`. Returns the largest error, as a share of its result's largest
  /// magnitude, or throws tw::Error if an element is too far off.
  double compare(runtime::Program &other);

  /// Finds how far each element moves when the float inputs change a little, which is how large its
  /// terms are. That tells a sum that cancels from a number that is simply small. `compare` does
  /// this if an element would fail.
  void probe();

private:
  double toleranceFor(runtime::Element element) const;

  const Settings &settings;
  /// Null after `probe`.
  runtime::Program *program;
  std::string name;
  std::vector<runtime::Tensor> arguments;
  std::vector<runtime::Expectation> results;
  /// For each result: empty, or the size of each element's terms.
  std::vector<std::vector<double>> termSizes;
};

} // namespace tw::tools
