#include "runtime/core/Program.h"

#include "runtime/core/Interpreter.h"
#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"

namespace tw::runtime {

using namespace format;

namespace {

ModuleT validated(ModuleT module) {
  if (std::optional<std::string> flaw = findFlaw(module))
    throw InternalError("the module is not valid: " + *flaw);
  return module;
}

bool fits(Element element, std::span<const int64_t> sizes, const Type &wanted) {
  auto stored = [](Element each) { return each == Element::Index ? Element::I64 : each; };
  return stored(element) == stored(wanted.element) &&
         std::ranges::equal(sizes, wanted.dims, [](int64_t size, int64_t limit) {
           return size == limit || limit == dynamicSize;
         });
}

[[noreturn]] void refuseArgument(const ModuleT &module, const FunctionT &function, size_t index,
                                 const Type &given) {
  throw Error(placeOf(module, function.place_index),
              "input " + std::to_string(index) + " of @" + function.name + " must be " +
                  typeText(*function.arguments[index]->type) + ", but is " + typeText(given));
}

} // namespace

Program::Program(ModuleT module, std::shared_ptr<Device> device, const Parameters &parameters)
    : definition(validated(std::move(module))), where(std::move(device)) {
  start(parameters);
}

Program::Program(ModuleT module, const DeviceOptions &options, const Parameters &parameters)
    : definition(validated(std::move(module))),
      where(openDevice(definition.target->name, options)) {
  start(parameters);
}

void Program::start(const Parameters &parameters) {
  executable = where->load(definition);
  statuses.start(*where, definition);
  constants.startLoading(definition, *where, parameters);
  globals.resize(definition.global_count);
  if (definition.initializer)
    initialize();
  std::vector<Buffer *> buffers;
  buffers.reserve(globals.size());
  for (Value &global : globals)
    buffers.push_back(&global.buffer);
  constants.finishLoading(definition, *where, buffers);
  where->synchronize();
}

void Program::initialize() {
  Frame frame;
  invoke(*definition.initializer, {}, frame);
  where->synchronize();
  frame.raiseFailure();
  if (!frame.failedChecks.empty())
    throw Error("", "the initializer failed: " + frame.failedChecks.front());
}

const FunctionT &Program::function(std::string_view name) const {
  return findFunction(definition, name);
}

CallResult Program::call(const FunctionT &function, std::span<const Tensor> arguments,
                         Observer *observer) {
  Frame frame;
  std::vector<Value> values = upload(function, arguments);
  invoke(function, values, frame, observer);
  CallResult outcome = download(function, std::move(frame));
  for (size_t index = 0; index < values.size(); ++index)
    if (const PortT &port = *function.arguments[index]; port.updated)
      outcome.results.push_back(download(port, values[index]));
  return outcome;
}

CallResult Program::download(const FunctionT &function, Frame frame) {
  where->synchronize();
  frame.raiseFailure();
  CallResult outcome{{}, std::move(frame.failedChecks)};
  for (size_t index = 0; index < frame.results.size(); ++index)
    outcome.results.push_back(download(*function.results[index], frame.results[index]));
  return outcome;
}

std::vector<Value> Program::upload(const FunctionT &function, std::span<const Tensor> arguments,
                                   std::span<const Buffer> resident) {
  checkArguments(definition, function, arguments);
  std::vector<Value> values(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Type &wanted = *function.arguments[index]->type;
    const Tensor &given = arguments[index];
    if (livesInRegister(wanted)) {
      values[index].integers = {signExtend(given.bits(0), bitWidth(wanted.element))};
      continue;
    }
    bool isResident = index < resident.size() && resident[index].owner;
    Buffer &buffer = values[index].buffer = isResident ? resident[index] : where->borrow(given);
    if (function.arguments[index]->updated && !isResident && !buffer.writable)
      buffer = where->clone(buffer);
    for (size_t axis = 0; axis < wanted.dims.size(); ++axis)
      if (wanted.dims[axis] == dynamicSize)
        values[index].integers.push_back(given.dims()[axis]);
  }
  return values;
}

void Program::invoke(const FunctionT &function, std::span<const Value> arguments, Frame &frame,
                     Observer *observer) {
  if (arguments.size() != function.arguments.size())
    throw InternalError("@" + function.name + " is invoked with another function's arguments");
  Interpreter(*this, frame, observer).run(function, arguments);
}

Tensor Program::download(const PortT &port, const Value &value, Queue &queue) {
  if (!livesInRegister(*port.type))
    return download(value.buffer, typeOf(port, value), queue);
  Tensor scalar(*port.type);
  scalar.setBits(0, value.integers.front());
  return scalar;
}

Tensor Program::download(const Buffer &buffer, const Type &type, Queue &queue) {
  std::optional<int64_t> bytes = byteCount(type);
  if (!bytes || *bytes > buffer.bytes)
    throw InternalError("a " + typeText(type) + " is read from a buffer of " +
                        counted(buffer.bytes, "byte"));
  return queue.download(buffer, type);
}

ModuleT readModule(const std::string &path) { return decode(readFile(path), path); }

const FunctionT &findFunction(const ModuleT &module, std::string_view name) {
  if (module.functions.empty())
    throw Error("", "the program exports no function");
  if (name.empty() && module.functions.size() == 1)
    return *module.functions.front();
  std::string_view wanted = name.empty() ? "main" : name.substr(name.starts_with('@') ? 1 : 0);
  std::vector<std::string> names;
  for (const auto &function : module.functions) {
    if (function->name == wanted)
      return *function;
    names.push_back(function->name);
  }
  std::string cause = name.empty() ? "choose a function with --function"
                                   : "there is no function @" + excerpt(wanted);
  if (std::optional<std::string> meant = nearest(wanted, names); meant && !name.empty())
    throw Error("", cause + "; did you mean @" + *meant + "?");
  constexpr size_t listed = 8;
  size_t unlisted = names.size() - std::min(names.size(), listed);
  names.resize(names.size() - unlisted);
  throw Error("", cause + "; the program exports @" + join(names, ", @") +
                      (unlisted != 0 ? " and " + std::to_string(unlisted) + " more" : ""));
}

void checkArguments(const ModuleT &module, const FunctionT &function,
                    std::span<const Tensor> arguments) {
  checkArgumentCount(module, function, arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index)
    if (!fits(arguments[index].type(), *function.arguments[index]->type))
      refuseArgument(module, function, index, arguments[index].type());
}

void checkArgumentCount(const ModuleT &module, const FunctionT &function, size_t count) {
  if (count != function.arguments.size())
    throw Error(placeOf(module, function.place_index),
                signatureText(function) + " takes " + counted(function.arguments.size(), "input") +
                    ", but got " + std::to_string(count));
}

void checkArgument(const ModuleT &module, const FunctionT &function, size_t index, Element element,
                   std::span<const int64_t> sizes) {
  if (!fits(element, sizes, *function.arguments[index]->type))
    refuseArgument(module, function, index, tensorType(element, {sizes.begin(), sizes.end()}));
}

std::vector<const PortT *> outputsOf(const FunctionT &function) {
  std::vector<const PortT *> ports;
  ports.reserve(function.results.size());
  for (const auto &result : function.results)
    ports.push_back(result.get());
  for (const auto &argument : function.arguments)
    if (argument->updated)
      ports.push_back(argument.get());
  return ports;
}

Type typeOf(const PortT &port, const Value &value) {
  Type type = *port.type;
  auto next = value.integers.begin();
  for (int64_t &size : type.dims) {
    size = size == dynamicSize ? *next++ : size;
    if (size < 0)
      throw Error("", "a " + typeText(*port.type) + " has the size " + std::to_string(size));
  }
  return type;
}

bool has(const format::FunctionT &function, Action action) {
  return std::ranges::any_of(function.code,
                             [&](const auto &step) { return step->action.type == action; });
}

std::string signatureText(const FunctionT &function) {
  std::vector<std::string> types;
  types.reserve(function.arguments.size());
  for (const auto &argument : function.arguments)
    types.push_back(typeText(*argument->type));
  constexpr size_t listed = 8;
  if (types.size() > listed) {
    types.resize(listed);
    types.emplace_back("...");
  }
  return "@" + function.name + "(" + join(types, ", ") + ")";
}

const std::string &placeOf(const ModuleT &module, uint32_t placeIndex) {
  static const std::string nowhere;
  return placeIndex < module.places.size() ? module.places[placeIndex] : nowhere;
}

bool fits(const Type &given, const Type &wanted) { return fits(given.element, given.dims, wanted); }

} // namespace tw::runtime
