#include "tools/cli/report/Shares.h"

#include "support/Text.h"

namespace tw::tools {

std::string Share::ofTimeText() const { return formatted("%.1f%%", 100 * ofTime); }

std::string Share::ofPeakText() const {
  if (ofPeak == 0)
    return "-";
  return formatted("%3.0f%% ", 100 * ofPeak) + (isMemoryBound ? "memory" : "arithmetic");
}

void Share::addTo(JsonObject &json) const {
  json.integer("launches", launches)
      .number(limit.empty() ? "median_ms" : "predicted_ms", milliseconds)
      .number("share", ofTime);
  if (!limit.empty())
    json.text("limited_by", limit);
  if (ofPeak > 0)
    json.number("flops", work.flops)
        .number("bytes", work.bytes)
        .number("share_of_peak", ofPeak)
        .text("bound", isMemoryBound ? "memory" : "arithmetic");
}

std::vector<Share> sharesOf(const runtime::Timing &timing, runtime::Device &device) {
  double total = 0;
  for (const runtime::KernelTime &row : timing.kernels)
    total += row.milliseconds;
  std::vector<Share> shares;
  for (const runtime::KernelTime &row : timing.kernels) {
    Share &share = shares.emplace_back(Share{row, total > 0 ? row.milliseconds / total : 0});
    if (row.milliseconds <= 0 || row.work.bytes <= 0)
      continue;
    // One launch's bytes decide which cache they can come from.
    auto launches = static_cast<double>(row.launches);
    runtime::Limit limit = device.limitOf(
        {row.work.flops / launches, row.work.f32Flops / launches, row.work.bytes / launches});
    share.ofPeak = limit.milliseconds * launches / row.milliseconds;
    share.isMemoryBound = limit.isMemory;
  }
  return shares;
}

} // namespace tw::tools
