#include "tools/cli/report/Prediction.h"

#include "emulator/base/Product.h"
#include "format/Targets.h"
#include "runtime/io/ValueFlags.h"
#include "support/Error.h"
#include "support/Text.h"

#include <nlohmann/json.hpp>

namespace tw::tools {
namespace {

using format::Action;

/// With all checks on. A pass of an MFMA, which is 4 cycles, costs about as much as an instruction.
constexpr double instructionsPerSecond = 5e6;

/// What `predictQuickly` takes on.
constexpr uint64_t quickInstructions = 4'000'000;
constexpr size_t quickKernels = 64;
constexpr int64_t quickConstantBytes = 64 << 20;
/// Larger inputs are left as zeros, which take no time to make.
constexpr int64_t quickRandomBytes = 1 << 20;

void invoke(runtime::Program &program, const format::FunctionT &function,
            std::span<const runtime::Value> arguments) {
  runtime::Frame frame;
  program.invoke(function, arguments, frame);
  program.device().synchronize();
}

/// For the launches since the counts were last read; nothing if any was left out.
std::optional<Prediction> takePrediction(runtime::Program &program) {
  nlohmann::json counts = nlohmann::json::parse(program.device().counts(true));
  if (counts.contains("omitted_launches"))
    return std::nullopt;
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
    const nlohmann::json &counted = kernel.contains("estimated") ? kernel["estimated"] : kernel;
    double instructions = counted["instructions"]["total"];
    double passes = counted["mfma_cycles"].get<double>() / 4;
    prediction.secondsToEmulate += (instructions + passes) / instructionsPerSecond;
  }
  return prediction;
}

bool looksAtResults(const format::FunctionT &function) {
  return runtime::has(function, Action::Read) || runtime::has(function, Action::Check);
}

bool hasLoop(const format::FunctionT &function) {
  for (size_t position = 0; position < function.code.size(); ++position) {
    const auto *jump = function.code[position]->action.AsJump();
    const auto *branch = function.code[position]->action.AsJumpIfZero();
    if ((jump && jump->target <= position) || (branch && branch->target <= position))
      return true;
  }
  return false;
}

bool isQuick(const format::ModuleT &module, std::span<const format::FunctionT *const> functions) {
  double constantBytes = 0;
  for (const auto &constant : module.constants)
    constantBytes += static_cast<double>(format::byteCount(*constant->type).value_or(INT64_MAX));
  auto isUnfit = [](const format::FunctionT *function) {
    return function && (looksAtResults(*function) || hasLoop(*function));
  };
  return !module.kernels.empty() && module.kernels.size() <= quickKernels &&
         constantBytes <= quickConstantBytes && !isUnfit(module.initializer.get()) &&
         std::ranges::none_of(functions, isUnfit);
}

bool hasDynamicSize(const format::FunctionT &function) {
  return std::ranges::any_of(function.arguments, [](const auto &port) {
    return std::ranges::count(port->type->dims, format::dynamicSize) > 0;
  });
}

/// Calls it with the --input values, then made-up ones. Returns the call, as `@main(64x8xf16)`.
std::string invokeCheaply(runtime::Program &program, const format::FunctionT &function,
                          const Settings &settings) {
  std::vector<runtime::Tensor> inputs =
      runtime::readInputs(function, settings.inputs, settings.random);
  std::vector<runtime::Type> types;
  types.reserve(inputs.size());
  for (const runtime::Tensor &input : inputs)
    types.push_back(input.type());
  types = runtime::chooseInputTypes(function, types, settings.random.dynamicSize);

  std::vector<runtime::Buffer> resident(types.size());
  for (size_t index = inputs.size(); index < types.size(); ++index) {
    if (int64_t bytes = format::byteCount(types[index]).value_or(0); bytes > quickRandomBytes) {
      resident[index] = program.device().allocate(bytes);
      inputs.emplace_back(types[index], nullptr);
    } else {
      inputs.push_back(runtime::randomTensor(types[index], settings.random.seed, index));
    }
  }
  invoke(program, function, program.upload(function, inputs, resident));
  std::vector<std::string> shapes(types.size());
  std::ranges::transform(types, shapes.begin(), format::shapeText);
  return "@" + function.name + "(" + join(shapes, ", ") + ")";
}

} // namespace

bool hasModel(const std::string &chip) {
  const emulator::Chip *emulated = emulator::findChip(chip);
  return emulated &&
         std::ranges::count(emulator::kProducts, emulated->arch, &emulator::Product::arch) > 0;
}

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
  // Reading the counts clears them, of earlier launches too.
  program.device().counts(true);
  invoke(program, function, arguments);
  if (std::optional<Prediction> prediction = takePrediction(program))
    return *prediction;
  throw InternalError("the emulator left out a launch that was not sampled");
}

std::optional<Prediction> predictFromSamples(runtime::Program &program,
                                             const format::FunctionT &function,
                                             std::span<const runtime::Value> arguments) {
  if (looksAtResults(function) || runtime::has(function, Action::StoreGlobal))
    return std::nullopt;
  Sampling sampling(program.device());
  if (!onlySamples(program.device()))
    return std::nullopt;
  invoke(program, function, arguments);
  return takePrediction(program);
}

std::optional<Prediction> predictQuickly(const format::ModuleT &module,
                                         std::span<const format::FunctionT *const> functions,
                                         const Settings &settings) {
  const std::string &target = module.target->name;
  if (!hasModel(target) || !isQuick(module, functions))
    return std::nullopt;
  try {
    chooseProduct(settings.compile.target, target);
    runtime::DeviceOptions options;
    options.name = "emulator";
    options.counts = true;
    std::shared_ptr<runtime::Device> device = runtime::openDevice(target, options);
    Sampling sampling(*device, quickInstructions);
    if (!onlySamples(*device))
      return std::nullopt;
    runtime::Parameters parameters;
    parameters.drawMissing(settings.random.seed);
    runtime::Program program(module, device, parameters);
    // The initializer's launches are no part of a call.
    if (!takePrediction(program))
      return std::nullopt;

    std::vector<std::string> dynamicCalls;
    for (const format::FunctionT *function : functions) {
      std::string call = invokeCheaply(program, program.function(function->name), settings);
      if (hasDynamicSize(*function))
        dynamicCalls.push_back(call);
    }
    std::optional<Prediction> prediction = takePrediction(program);
    if (prediction && !dynamicCalls.empty())
      prediction->label += ", for " + oneLine(join(dynamicCalls, " and "));
    return prediction;
  } catch (const Error &) {
    return std::nullopt;
  }
}

} // namespace tw::tools
