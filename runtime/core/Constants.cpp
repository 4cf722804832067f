#include "runtime/core/Constants.h"

#include "runtime/core/Program.h"

#include <utility>

namespace tw::runtime {

using namespace format;

namespace {

Tensor takeData(ConstantT &constant) {
  auto bytes = std::make_shared<std::vector<uint8_t>>(std::move(constant.data));
  // Room for a kernel to read to the end of the padding, should the CPU use these bytes in place.
  if (reinterpret_cast<uintptr_t>(bytes->data()) % bufferAlignment == 0)
    bytes->resize(alignTo(bytes->size() + 1, bufferAlignment));
  return {*constant.type, std::shared_ptr<const void>(bytes, bytes->data())};
}

void countLoads(const FunctionT &function, std::vector<int> &counts) {
  for (const auto &instruction : function.code)
    if (const LoadConstantT *load = instruction->action.AsLoadConstant())
      ++counts[load->constant_index];
}

std::vector<int> loadsByFunctions(const ModuleT &module) {
  std::vector<int> counts(module.constants.size());
  for (const auto &function : module.functions)
    countLoads(*function, counts);
  return counts;
}

} // namespace

std::vector<bool> findMutableGlobals(const ModuleT &module) {
  std::vector<bool> isMutable(module.global_count);
  for (const auto &function : module.functions)
    for (const auto &instruction : function->code)
      if (const StoreGlobalT *store = instruction->action.AsStoreGlobal())
        isMutable[store->global_index] = true;
  return isMutable;
}

void Constants::startLoading(ModuleT &module, Device &device, const Parameters &parameters) {
  size_t count = module.constants.size();
  std::vector<int> byFunctions = loadsByFunctions(module), byInitializer(count);
  // In a loop, one instruction would read the file many times.
  if (module.initializer && !has(*module.initializer, Action::Jump))
    countLoads(*module.initializer, byInitializer);

  isMutable = findMutableGlobals(module);
  buffers.resize(count);
  readLate.resize(count);
  for (size_t index = 0; index < count; ++index) {
    ConstantT &constant = *module.constants[index];
    auto read = [&] { return device.upload(parameters.get(constant)); };
    if (constant.key.empty()) {
      buffers[index] = device.upload(takeData(constant));
    } else if (const Buffer *given = parameters.findLent(constant)) {
      buffers[index] = *given;
      if (!given->writable) {
        lent.push_back(*given);
        continue;
      }
    } else if (byInitializer[index] == 1 && byFunctions[index] == 0) {
      parameters.check(constant);
      readLate[index] = read;
    } else {
      buffers[index] = read();
    }
    if (byFunctions[index] > 0)
      buffers[index] = device.shareWeight(buffers[index]);
  }
}

Buffer Constants::keep(uint32_t globalIndex, const Buffer &value, Device &device) const {
  return value.writable && !isMutable[globalIndex] ? device.shareWeight(value) : value;
}

void Constants::finishLoading(const ModuleT &module, Device &device,
                              std::span<Buffer *const> globals) {
  std::ranges::fill(readLate, nullptr);
  std::map<std::pair<uint64_t, uint64_t>, Buffer> copies;
  for (const Buffer &buffer : std::exchange(lent, {}))
    copies[{buffer.address, buffer.bytes}] = {};
  auto stopBorrowing = [&](Buffer &buffer, bool isWritten) {
    auto found = copies.find({buffer.address, buffer.bytes});
    if (found == copies.end())
      return;
    if (!isWritten && !found->second.owner)
      found->second = device.shareWeight(device.clone(buffer));
    buffer = isWritten ? device.clone(buffer) : found->second;
  };

  std::vector<int> loads = loadsByFunctions(module);
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (loads[index] == 0)
      buffers[index] = {};
    else
      stopBorrowing(buffers[index], false);
  }
  for (size_t index = 0; index < globals.size(); ++index)
    stopBorrowing(*globals[index], isMutable[index]);
}

} // namespace tw::runtime
