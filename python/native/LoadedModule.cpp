#include "python/native/LoadedModule.h"

#include "python/native/Gil.h"
#include "support/Error.h"
#include "support/Text.h"

#include <nanobind/stl/string.h>

namespace tw::python {

using runtime::Value;

std::string argumentName(const format::FunctionT &function, size_t index) {
  return "input " + std::to_string(index) + " of @" + function.name;
}

LoadedModule::LoadedModule(format::ModuleT module, std::shared_ptr<SharedDevice> device,
                           const ParameterFiles &files, const nb::callable &findParameter,
                           nb::callable findGather)
    : shared(std::move(device)), findGather(std::move(findGather)) {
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
      given.emplace_back(constant, operandOf(value, *constant->type, /*isUpdated=*/false, name));
  }

  withoutGil([&] {
    runtime::Device &where = *shared->device;
    runtime::Parameters parameters;
    parameters.advice = "give it, or its file, in `parameters`";
    for (const auto &[scope, path] : files)
      parameters.addFile(scope, path);
    for (const auto &[constant, operand] : given) {
      auto [tensor, resident] = operand.place(where);
      if (!resident.owner)
        resident = where.borrow(tensor);
      else if (!where.canUse(resident, tensor.element()))
        resident = where.clone(resident);
      parameters.lend(*constant, std::move(resident));
    }
    calls.emplace(loaded.emplace(std::move(module), shared->device, parameters));
  });
}

void LoadedModule::requireGpu(int ordinal) const {
  std::optional<runtime::GpuIdentity> gpu = shared->device->gpuIdentity();
  if (!gpu || gpu->ordinal != ordinal)
    throw UsageError("the tensors are in the memory of GPU " + std::to_string(ordinal) +
                     ", but the module runs on " + shared->device->description());
}

Operand LoadedModule::operandOf(nb::handle value, const runtime::Type &wanted, bool isUpdated,
                                Name name) const {
  Operand operand(value, wanted, isUpdated, std::move(name));
  operand.prepareFor(*shared->device, [&](int bits, size_t rank) -> runtime::Program & {
    return nb::cast<LoadedModule &>(findGather(bits, rank)).program();
  });
  return operand;
}

std::vector<Result> LoadedModule::call(size_t position, const nb::list &arguments,
                                       const CallSite &site) {
  const format::FunctionT &function = *loaded->module().functions.at(position);
  if (arguments.size() != function.arguments.size())
    throw UsageError(runtime::signatureText(function) + " takes " +
                     counted(function.arguments.size(), "input") + ", but got " +
                     std::to_string(arguments.size()));
  std::vector<Operand> operands;
  operands.reserve(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const format::PortT &port = *function.arguments[index];
    operands.push_back(operandOf(arguments[index], *port.type, port.updated,
                                 [&function, index] { return argumentName(function, index); }));
  }

  std::vector<Result> results;
  withoutGil([&] {
    runtime::CallContext context{site.stream};
    if (site.memory)
      context.allocate = site.memory->allocator();
    if (site.memory && site.mayReturnEarly)
      context.onFailure = runtime::OnFailure::StopStream;
    runtime::Call call(*calls, position, std::move(context));
    bool waits = !site.mayReturnEarly && !call.queue().isCaptured();
    try {
      results = run(call, operands, site);
    } catch (...) {
      // What was queued before the failure may still read the arguments.
      if (waits)
        call.wait();
      throw;
    }
    if (waits)
      call.wait();
  });
  return results;
}

std::vector<Result> LoadedModule::run(runtime::Call &call, std::span<const Operand> arguments,
                                      const CallSite &site) {
  if (!call.queue().isCaptured())
    shared->reclaim();
  std::vector<Placed> placed;
  placed.reserve(arguments.size());
  for (const Operand &argument : arguments)
    call.pass(placed.emplace_back(argument.place(call.queue())).lend());
  std::vector<Value> values = call.run();
  std::shared_ptr<const runtime::Fence> fence = call.finish();

  bool onGpu = std::ranges::any_of(arguments, &Operand::isOnGpu);
  std::vector<Result> results;
  results.reserve(values.size());
  for (size_t index = 0; index < values.size(); ++index) {
    const format::PortT &port = *call.function().results[index];
    bool isPackedInteger =
        format::storageBits(port.type->element) < 8 && !format::isFloat(port.type->element);
    if (onGpu && !format::livesInRegister(*port.type) && !isPackedInteger)
      results.emplace_back(runtime::typeOf(port, values[index]), std::move(values[index].buffer),
                           Result::Producer{shared, site.stream, fence});
    else
      results.emplace_back(call.download(index, values[index]));
  }
  return results;
}

} // namespace tw::python
