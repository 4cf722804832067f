#include "python/native/TorchCall.h"

#include "python/native/Gil.h"
#include "support/Error.h"

#include <cstring>

namespace tw::python {

using runtime::Tensor;
using runtime::Value;

namespace {

/// DLPackExchangeAPI, in its major version 1.
struct ExchangeApi {
  uint32_t major, minor;
  const ExchangeApi *previous;
  void *allocateManaged, *exportManaged, *importManaged;
  int (*describe)(void *tensor, nb::dlpack::dltensor *description);
};

nb::object numberOf(const Tensor &scalar) {
  if (format::isFloat(scalar.element()))
    return nb::float_(scalar.number(0));
  if (scalar.element() == format::Element::I1)
    return nb::bool_(scalar.integer(0) != 0);
  return nb::int_(scalar.integer(0));
}

} // namespace

/// One call's arguments, in a form that needs no GIL.
class TorchCall::Arguments {
public:
  explicit Arguments(size_t count) {
    constexpr size_t usualRank = 2;
    entries.reserve(count);
    sizes.reserve(count * usualRank);
  }

  /// Takes the dimensions in `order`. False, with nothing added, if the tensor is not dense then.
  bool addDense(const nb::dlpack::dltensor &tensor, std::span<const size_t> order,
                format::Element element, runtime::Memory memory) {
    size_t rank = tensor.ndim, start = sizes.size();
    if (!order.empty() && order.size() != rank)
      return false;
    sizes.resize(start + rank);
    int64_t count = 1;
    bool isDense = true;
    for (size_t place = rank; place-- != 0;) {
      size_t axis = order.empty() ? place : order[place];
      int64_t size = sizes[start + place] = tensor.shape[axis];
      isDense &= size == 1 || tensor.strides[axis] == count;
      count *= size;
    }
    // A tensor of zeros may have no memory.
    if (count != 0 && (!isDense || !tensor.data)) {
      sizes.resize(start);
      return false;
    }
    entries.push_back(
        {element, rank, static_cast<char *>(tensor.data) + tensor.byte_offset, memory});
    return true;
  }

  void addNumber(Tensor number) {
    entries.push_back({number.element(), 0, number.bytes().data(), runtime::Memory::Host});
    numbers.push_back(std::move(number));
  }

  void passTo(runtime::Call &call) const {
    const int64_t *next = sizes.data();
    for (const Entry &entry : entries) {
      call.pass({entry.element, {next, entry.rank}, entry.data, entry.memory});
      next += entry.rank;
    }
  }

  /// The dense tensors that stand for others, by the argument's index.
  std::vector<std::pair<size_t, nb::object>> copies;

private:
  struct Entry {
    format::Element element;
    size_t rank;
    const void *data;
    runtime::Memory memory;
  };

  std::vector<Entry> entries;
  std::vector<int64_t> sizes;
  std::vector<Tensor> numbers;
};

TorchCall::TorchCall(LoadedModule &module, const TorchMemory &memory, std::vector<Input> inputs,
                     const std::vector<Output> &outputs, nb::handle hooks)
    : module(module), function(*module.program().module().functions.at(0)), memory(memory),
      isResident(memory.gpu || module.program().isOnCpu()), inputs(std::move(inputs)),
      tensorType(hooks.attr("tensor_type")), trustedType(hooks.attr("trusted_type")),
      isNegative(tensorType.attr("is_neg")), currentStream(hooks.attr("current_stream")),
      makeDense(hooks.attr("make_dense")), writeBack(hooks.attr("write_back")),
      adopt(hooks.attr("adopt")) {
  if (this->inputs.size() != function.arguments.size() || outputs.size() != function.results.size())
    throw InternalError("a graph's inputs or outputs are not its module's");
  if (memory.gpu)
    module.requireGpu(*memory.gpu);
  for (const auto &[dtype, order] : outputs) {
    dtypes.push_back(dtype.empty() ? std::nullopt : std::optional(memory.dtypeNamed(dtype)));
    orders.push_back(order);
  }

  auto table = nb::cast<nb::capsule>(tensorType.attr("__dlpack_c_exchange_api__"));
  const auto *api = static_cast<const ExchangeApi *>(table.data("dlpack_exchange_api"));
  while (api && api->major != 1)
    api = api->previous;
  if (!api || !api->describe)
    throw Error("", "this PyTorch lacks version 1 of DLPack's exchange API");
  describe = api->describe;
}

bool TorchCall::read(nb::handle value, std::span<const size_t> order, Arguments &arguments) const {
  if (!value.type().is(trustedType) && isNegative(value).is(nb::handle(Py_True)))
    return false;
  nb::dlpack::dltensor tensor;
  if (describe(value.ptr(), &tensor) != 0)
    throw nb::python_error();
  std::optional<format::Element> element = elementOf(tensor.dtype);
  bool isOnGpu = isGpuMemory(tensor.device.device_type);
  if (!element || isOnGpu != memory.gpu.has_value() ||
      (isOnGpu && tensor.device.device_id != *memory.gpu))
    return false;
  return arguments.addDense(tensor, order, *element,
                            isOnGpu ? runtime::Memory::Device : runtime::Memory::Host);
}

void TorchCall::readArguments(const nb::tuple &values, Arguments &arguments) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto &[position, order] = inputs[index];
    nb::handle value = PyTuple_GetItem(values.ptr(), position);
    if (!value)
      throw nb::python_error();
    if (!PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject *>(tensorType.ptr()))) {
      arguments.addNumber(readNumber(value, *function.arguments[index]->type,
                                     [&] { return argumentName(function, index); }));
    } else if (!read(value, order, arguments)) {
      nb::handle dense = arguments.copies.emplace_back(index, makeDense(value, index)).second;
      if (!read(dense, {}, arguments))
        throw UsageError(argumentName(function, index) + " has a type that Tilewright lacks");
    }
  }
}

std::vector<Value> TorchCall::run(const Arguments &arguments, std::optional<void *> stream,
                                  std::vector<Tensor> &numbers) const {
  runtime::Call call(module.caller(), 0,
                     {stream, isResident ? memory.allocator() : runtime::Allocate(),
                      stream ? runtime::OnFailure::StopStream : runtime::OnFailure::Raise});
  arguments.passTo(call);
  std::vector<Value> results = call.run();
  for (size_t index = 0; index < results.size(); ++index) {
    Value &result = results[index];
    if (!dtypes[index]) {
      numbers.push_back(call.download(index, result));
    } else if (!isResident) {
      Tensor values = call.download(index, result);
      result.buffer = runtime::allocatePadded(memory.allocator(), values.bytes().size());
      std::memcpy(reinterpret_cast<void *>(result.buffer.address), values.bytes().data(),
                  result.buffer.bytes);
    }
  }
  if (!isResident)
    call.wait();
  call.finish();
  return results;
}

nb::object TorchCall::tensorHandle(size_t index, const Value &value) const {
  const format::PortT &port = *function.results[index];
  if (format::livesInRegister(*port.type))
    throw InternalError("a graph's tensor is its module's integer");
  const Order &order = orders[index];
  std::vector<int64_t> stored = runtime::typeOf(port, value).dims;
  std::array<int64_t, format::maxRank> sizes, strides;
  int64_t stride = 1;
  for (size_t place = stored.size(); place-- != 0;) {
    size_t axis = order.empty() ? place : order.at(place);
    sizes.at(axis) = stored[place];
    strides[axis] = stride;
    stride *= std::max<int64_t>(stored[place], 1);
  }
  return nb::capsule(memory.tensorIn(value.buffer, *dtypes[index], {sizes.data(), stored.size()},
                                     {strides.data(), stored.size()}));
}

nb::list TorchCall::operator()(const nb::tuple &values) const {
  Arguments arguments(inputs.size());
  readArguments(values, arguments);
  std::optional<void *> stream;
  if (memory.gpu)
    stream = reinterpret_cast<void *>(nb::cast<uintptr_t>(currentStream(*memory.gpu)));

  std::vector<Value> results;
  std::vector<Tensor> numbers;
  withoutGil([&] { results = run(arguments, stream, numbers); });

  for (const auto &[index, dense] : arguments.copies)
    if (function.arguments[index]->updated)
      writeBack(values[inputs[index].first], dense, index);
  nb::list handles;
  for (size_t index = 0; index < results.size(); ++index)
    if (dtypes[index])
      handles.append(tensorHandle(index, results[index]));
  auto made = nb::cast<nb::list>(adopt(handles));
  auto number = numbers.begin();
  for (size_t index = 0; number != numbers.end(); ++index)
    if (!dtypes[index])
      made.insert(index, numberOf(*number++));
  return made;
}

} // namespace tw::python
