#include "emulator/exec/Atomics.h"

#include "emulator/base/Floats.h"
#include "emulator/exec/Bind.h"

#include <algorithm>
#include <atomic>
#include <map>

namespace tw::emulator {
namespace {

using Apply = decltype(AtomicOperation::apply);

#define TW_ATOMIC(...) [](u64 old, u64 data, u64 second) -> u64 { return __VA_ARGS__; }

/// By LDS mnemonic, without the width.
template <typename Unsigned, typename Signed, typename Float>
Apply findOperation(std::string_view name) {
  static constexpr auto real = [](u64 bits) { return std::bit_cast<Float>(Unsigned(bits)); };
  static constexpr auto bits = [](Float value) { return std::bit_cast<Unsigned>(value); };
  [[clang::no_destroy]] static const std::map<std::string_view, Apply> table = {
      {"add_u", TW_ATOMIC(old + data)},
      {"sub_u", TW_ATOMIC(old - data)},
      {"rsub_u", TW_ATOMIC(data - old)},
      {"inc_u", TW_ATOMIC(old >= data ? 0 : old + 1)},
      {"dec_u", TW_ATOMIC(old == 0 || old > data ? data : old - 1)},
      {"min_u", TW_ATOMIC(std::min(old, data))},
      {"max_u", TW_ATOMIC(std::max(old, data))},
      {"min_i", TW_ATOMIC(std::min<Signed>(old, data))},
      {"max_i", TW_ATOMIC(std::max<Signed>(old, data))},
      {"and_b", TW_ATOMIC(old & data)},
      {"or_b", TW_ATOMIC(old | data)},
      {"xor_b", TW_ATOMIC(old ^ data)},
      {"mskor_b", TW_ATOMIC((old & ~data) | second)},
      {"wrxchg_b", TW_ATOMIC(data)},
      {"wrap_b", TW_ATOMIC(old >= data ? old - data : old + second)},
      // LDS takes the value to compare first, and memory takes it second.
      {"cmpst_b", TW_ATOMIC(old == data ? second : old)},
      {"cmpst_f", TW_ATOMIC(real(old) == real(data) ? second : old)},
      {"cmpswap_b", TW_ATOMIC(old == second ? data : old)},
      {"add_f", TW_ATOMIC(bits(real(old) + real(data)))},
      {"min_f", TW_ATOMIC(bits(std::fmin(real(old), real(data))))},
      {"max_f", TW_ATOMIC(bits(std::fmax(real(old), real(data))))},
  };
  auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

template <float (*Widen)(u32), u32 (*Narrow)(float)>
u64 addPairs(u64 old, u64 data, u64) {
  return Narrow(Widen(old) + Widen(data)) | Narrow(Widen(old >> 16) + Widen(data >> 16)) << 16;
}

#undef TW_ATOMIC

template <typename T>
u64 updateAs(const AtomicOperation &operation, u8 *address, u64 data, u64 second) {
  std::atomic_ref<T> cell(*reinterpret_cast<T *>(address));
  T old = cell.load();
  while (!cell.compare_exchange_weak(old, operation.apply(old, data, second))) {
  }
  return old;
}

} // namespace

std::optional<AtomicOperation> AtomicOperation::forLds(std::string_view name) {
  if (name == "pk_add_f16")
    return {{addPairs<fromHalf, toHalf>}};
  if (name == "pk_add_bf16")
    return {{addPairs<fromBfloat, toBfloat>}};
  AtomicOperation operation;
  if (consumeBack(name, "32"))
    operation = {findOperation<u32, i32, float>(name), 4};
  else if (consumeBack(name, "64"))
    operation = {findOperation<u64, i64, double>(name), 8};
  return operation.apply ? std::optional(operation) : std::nullopt;
}

std::optional<AtomicOperation> AtomicOperation::forMemory(std::string_view name) {
  [[clang::no_destroy]] static const std::map<std::string_view, std::string> kLdsNames = {
      {"add", "add_u"},        {"sub", "sub_u"},  {"inc", "inc_u"},  {"dec", "dec_u"},
      {"umin", "min_u"},       {"umax", "max_u"}, {"smin", "min_i"}, {"smax", "max_i"},
      {"and", "and_b"},        {"or", "or_b"},    {"xor", "xor_b"},  {"swap", "wrxchg_b"},
      {"cmpswap", "cmpswap_b"}};
  bool wide = consumeBack(name, "_x2");
  auto found = kLdsNames.find(name);
  return found == kLdsNames.end() ? forLds(name) : forLds(found->second + (wide ? "64" : "32"));
}

u64 AtomicOperation::update(u8 *address, u64 data, u64 second) const {
  return bytes == 4 ? updateAs<u32>(*this, address, data, second)
                    : updateAs<u64>(*this, address, data, second);
}

} // namespace tw::emulator
