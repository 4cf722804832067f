#include "python/native/LoadedModule.h"

#include "python/native/Gil.h"
#include "support/Error.h"
#include "support/Text.h"

#include <nanobind/stl/string.h>

namespace tw::python {

using runtime::Buffer;
using runtime::Value;

LoadedModule::Callee::Callee(runtime::Program &program, const format::FunctionT &function)
    : replayer(program, function), setsGlobal(runtime::has(function, format::Action::StoreGlobal)) {
}

LoadedModule::LoadedModule(format::ModuleT module, std::shared_ptr<SharedDevice> device,
                           const ParameterFiles &files, const nb::callable &findParameter)
    : shared(std::move(device)) {
  std::vector<std::pair<const format::ConstantT *, Operand>> given;
  for (const auto &entry : module.constants) {
    const format::ConstantT *constant = entry.get();
    if (constant->key.empty())
      continue;
    auto name = [constant] {
      return "the parameter \"" + oneLine(constant->scope) + "\"::\"" + oneLine(constant->key) +
             "\"";
    };
    if (nb::object value = findParameter(constant->scope, constant->key); !value.is_none())
      given.emplace_back(constant, Operand(value, *constant->type, name));
  }

  withoutGil([&] {
    runtime::Device &where = *shared->device;
    runtime::Parameters parameters;
    parameters.advice = "give it, or its file, in `parameters`";
    for (const auto &[scope, path] : files)
      parameters.addFile(scope, path);
    for (const auto &[constant, operand] : given) {
      Placed placed = operand.place(where);
      parameters.lend(*constant,
                      placed.resident.owner ? placed.resident : where.borrow(placed.tensor));
    }
    program.emplace(std::move(module), shared->device, parameters);
    for (const auto &function : program->module().functions)
      callees.emplace_back(*program, *function);
  });
}

std::vector<Result> LoadedModule::call(size_t position, const nb::list &arguments) {
  const format::FunctionT &function = *program->module().functions.at(position);
  if (arguments.size() != function.arguments.size())
    throw UsageError(runtime::signatureText(function) + " takes " +
                     counted(function.arguments.size(), "input") + ", but got " +
                     std::to_string(arguments.size()));
  std::vector<Operand> operands;
  operands.reserve(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index)
    operands.emplace_back(arguments[index], *function.arguments[index]->type, [&function, index] {
      return "input " + std::to_string(index) + " of @" + function.name;
    });

  std::vector<Result> results;
  withoutGil([&] {
    try {
      results = run(position, operands);
    } catch (...) {
      // What was queued before the failure may still read the arguments.
      shared->device->synchronize();
      throw;
    }
  });
  return results;
}

std::vector<Result> LoadedModule::run(size_t position, std::span<const Operand> arguments) {
  const format::FunctionT &function = *program->module().functions[position];
  Callee &callee = callees[position];
  runtime::Device &device = *shared->device;
  shared->reclaim();

  std::vector<runtime::Tensor> tensors;
  std::vector<Buffer> resident;
  for (const Operand &argument : arguments) {
    Placed placed = argument.place(device);
    tensors.push_back(std::move(placed.tensor));
    resident.push_back(std::move(placed.resident));
  }
  std::vector<Value> values = program->upload(function, tensors, resident);
  // A global must not go on pointing at the caller's memory.
  for (Value &value : values)
    if (callee.setsGlobal && value.buffer.owner && !value.buffer.writable)
      value.buffer = device.clone(value.buffer);

  bool onGpu = std::ranges::any_of(arguments, &Operand::isOnGpu);
  runtime::Frame frame;
  if (!onGpu || callee.replayer.pays(values))
    frame = callee.replayer.invoke(values);
  else
    program->invoke(function, values, frame);
  if (!frame.failedChecks.empty())
    throw Error("", "@" + function.name + " failed a check: " + frame.failedChecks.front());

  std::vector<Result> results;
  results.reserve(frame.results.size());
  for (size_t index = 0; index < frame.results.size(); ++index)
    results.push_back(takeResult(*function.results[index], std::move(frame.results[index]), onGpu));
  device.synchronize();
  return results;
}

Result LoadedModule::takeResult(const format::PortT &port, Value value, bool staysOnGpu) {
  runtime::Device &device = *shared->device;
  bool isWhole =
      !format::livesInRegister(*port.type) && format::storageBits(port.type->element) >= 8;
  bool isHandedOver = isWhole && (staysOnGpu || program->module().target->name == "cpu");
  // The caller may write to it, and it may be an argument, a weight, a global or another result.
  if (isHandedOver && (!value.buffer.writable || value.buffer.owner.use_count() != 1))
    value.buffer = device.clone(value.buffer);
  if (isHandedOver && staysOnGpu)
    return {runtime::typeOf(port, value), std::move(value.buffer), shared};
  return Result(program->download(port, value));
}

} // namespace tw::python
