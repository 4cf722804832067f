#include "emulator/predict/Timeline.h"

#include "emulator/predict/Time.h"

#include <nlohmann/json.hpp>

#include <utility>

namespace tw::emulator {

void Timeline::add(const Dispatch &dispatch) {
  constexpr size_t kMostSlices = 20000;
  const std::string &kernel = dispatch.program.kernel.name;
  std::lock_guard lock(mutex);
  if (!dispatch.options.product) {
    if (!std::exchange(warned, true))
      std::fprintf(
          stderr, "tilewright-emulator: warning: no trace is written, as %s has no model of time\n",
          dispatch.options.chip->name);
    return;
  }
  if (std::ranges::find(launches, kernel, &Launch::kernel) != launches.end())
    return;
  const Product &product = *dispatch.options.product;
  Prediction predicted = predict(workloadOf(dispatch), product, modelOf(product).constants);
  Launch &launch = launches.emplace_back(Launch{kernel, predicted.gigahertz});
  observe(dispatch, predicted.memoryLatency,
          [&](unsigned wave, const char *activity, u64 begin, u64 end) {
            std::vector<Slice> &slices = launch.slices[wave];
            if (!slices.empty() && slices.back().activity == activity && slices.back().end == begin)
              slices.back().end = end;
            else if (slices.size() < kMostSlices)
              slices.push_back({activity, begin, end});
          });
}

std::string Timeline::json() {
  std::lock_guard lock(mutex);
  if (launches.empty())
    return {};
  nlohmann::json events = nlohmann::json::array();
  for (const Launch &launch : launches) {
    size_t process = &launch - launches.data() + 1;
    auto name = [&](const char *what, unsigned thread, const std::string &text) {
      events.push_back({{"ph", "M"},
                        {"name", what},
                        {"pid", process},
                        {"tid", thread},
                        {"args", {{"name", text}}}});
    };
    name("process_name", 0, launch.kernel + " (predicted, one SIMD)");
    // Perfetto keeps whole nanoseconds, and drops slices that overlap once they are rounded.
    auto microseconds = [&](double cycles) { return std::round(cycles / launch.gigahertz) / 1e3; };
    for (const auto &[wave, slices] : launch.slices) {
      name("thread_name", wave + 1, "wave " + std::to_string(wave));
      for (const Slice &slice : slices)
        events.push_back({{"ph", "X"},
                          {"name", slice.activity},
                          {"pid", process},
                          {"tid", wave + 1},
                          {"ts", microseconds(slice.begin)},
                          {"dur", microseconds(slice.end) - microseconds(slice.begin)},
                          {"args", {{"cycles", slice.end - slice.begin}}}});
    }
  }
  nlohmann::json trace{{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}};
  return trace.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

} // namespace tw::emulator
