// Calls as a trace in Chrome's JSON format, which Perfetto opens.
#pragma once

#include "runtime/measure/Benchmark.h"
#include "tools/cli/report/Json.h"

namespace tw::tools {

class Trace {
public:
  /// Adds a track on which the call holds a slice for each of its launches.
  void add(const std::string &title, const runtime::Program &program,
           const format::FunctionT &function, const runtime::Timing &timing);
  void write(const std::string &path) const;

private:
  std::vector<JsonObject> events;
  int64_t tracks = 0;
};

} // namespace tw::tools
