#include "tools/cli/report/Trace.h"

#include "support/Files.h"
#include "support/Text.h"

#include <cmath>

namespace tw::tools {

void Trace::add(const std::string &title, const runtime::Program &program,
                const format::FunctionT &function, const runtime::Timing &timing) {
  ++tracks;
  auto event = [&](const std::string &phase, const std::string &name) -> JsonObject & {
    return events.emplace_back()
        .text("ph", phase)
        .text("name", name)
        .integer("pid", tracks)
        .integer("tid", tracks);
  };
  // Viewers round to nanoseconds, which must not make neighbours overlap.
  auto slice = [&](const std::string &name, double startMs, double endMs) -> JsonObject & {
    double start = std::round(startMs * 1e6), end = std::round(endMs * 1e6);
    return event("X", name).number("ts", start / 1e3).number("dur", (end - start) / 1e3);
  };
  event("M", "process_name").object("args", JsonObject().text("name", title));
  event("M", "thread_name")
      .object("args", JsonObject().text("name", program.device().description()));
  if (timing.spans.empty())
    return;
  slice("@" + function.name, 0, timing.spans.back().endMs)
      .object("args", JsonObject().number("median_ms", timing.medianMs));
  const format::ModuleT &module = program.module();
  for (const runtime::LaunchSpan &span : timing.spans) {
    const format::KernelT &kernel = *module.kernels[span.kernelIndex];
    JsonObject facts;
    facts.text("source", *span.place).integer("workgroups", span.workgroups);
    if (kernel.report)
      facts.text("ops", join(kernel.report->ops, ", ")).text("plan", kernel.report->plan);
    slice(kernel.name, span.startMs, span.endMs).object("args", facts);
  }
}

void Trace::write(const std::string &path) const {
  writeFile(path,
            JsonObject().text("displayTimeUnit", "ns").objects("traceEvents", events).str() + "\n");
}

} // namespace tw::tools
