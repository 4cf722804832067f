#include "tools/cli/report/Prediction.h"

#include "emulator/base/Product.h"
#include "format/Targets.h"
#include "support/Error.h"

#include <nlohmann/json.hpp>

namespace tw::tools {

void requireTimes(runtime::Device &device, const std::string &user, const std::string &advice) {
  if (device.isEmulated() && !nlohmann::json::parse(device.counts(true)).contains("predicted"))
    throw Error("", user + " needs a real device, as " + device.description() +
                        " predicts no times" + advice);
}

void chooseProduct(const std::string &target, const std::string &chip) {
  const emulator::Chip *emulated = emulator::findChip(chip);
  for (const emulator::Product &product : emulator::kProducts)
    if (emulated && product.arch == emulated->arch &&
        format::plainChipName(product.name) == format::plainChipName(target))
      ::setenv("TILEWRIGHT_EMULATOR_PRODUCT", product.name, 1);
}

bool onlySamples(runtime::Device &device) {
  return device.isEmulated() && nlohmann::json::parse(device.counts(true)).contains("sampled");
}

Prediction predictCall(runtime::Program &program, const format::FunctionT &function,
                       std::span<const runtime::Value> arguments) {
  runtime::Device &device = program.device();
  // Reading the counts clears them, of earlier launches too.
  device.counts(true);
  runtime::Frame frame;
  program.invoke(function, arguments, frame);
  device.synchronize();
  nlohmann::json counts = nlohmann::json::parse(device.counts(true));

  Prediction prediction;
  const nlohmann::json &model = counts["predicted"];
  prediction.label = "predicted for an " + model["product"].get<std::string>() +
                     ", with a median error of " + model["median_error_percent"].dump() +
                     "% on AMD's GEMMs";
  const auto &kernels = program.module().kernels;
  for (const nlohmann::json &kernel : counts["kernels"]) {
    std::string name = kernel["name"];
    auto found = std::ranges::find_if(kernels, [&](const auto &own) { return own->name == name; });
    if (found == kernels.end())
      continue;
    auto index = static_cast<uint32_t>(found - kernels.begin());
    double milliseconds = kernel["predicted"]["microseconds"].get<double>() / 1e3;
    prediction.timing.kernels.push_back({index, kernel["launches"], milliseconds});
    prediction.timing.medianMs += milliseconds;
    prediction.limits[index] = kernel["predicted"]["limited_by"];
  }
  return prediction;
}

} // namespace tw::tools
