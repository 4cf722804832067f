#include "emulator/exec/Hostcall.h"

#include "emulator/exec/Wave.h"

#include <atomic>

namespace tw::emulator {
namespace {

constexpr u64 kPackets = 2048;
constexpr u32 kPrintfService = 2;

/// The layout that the device library expects. A link is a packet's index under a tag; 0 is none.
struct Buffer {
  struct Header {
    u64 next;
    u64 lanes;
    u32 service;
    u32 waiting;
  };
  using Payload = u64[kLanes][8];

  Header *headersAddress;
  Payload *payloadsAddress;
  u64 *doorbellAddress;
  u64 freeStack;
  u64 readyStack;
  u64 indexMask;
  /// A signal without a mailbox, which the device just counts up.
  alignas(64) u64 doorbell[8];
  Header headers[kPackets];
  Payload payloads[kPackets];
};

class Arguments {
public:
  explicit Arguments(std::string_view bytes) : bytes(bytes) {}

  u64 number() {
    u64 value = 0;
    std::memcpy(&value, bytes.data(), std::min<size_t>(bytes.size(), 8));
    skip(8);
    return value;
  }

  std::string text() {
    std::string value(bytes.substr(0, bytes.find('\0')));
    skip(roundUp(value.size() + 1, 8));
    return value;
  }

private:
  void skip(size_t count) { bytes.remove_prefix(std::min(count, bytes.size())); }

  std::string_view bytes;
};

constexpr int kLongestField = 1 << 20;

template <typename Value>
std::string printed(const std::string &specification, Value value) {
  int length = std::snprintf(nullptr, 0, specification.c_str(), value);
  std::string text(std::clamp(length, 0, kLongestField), '\0');
  std::snprintf(text.data(), text.size() + 1, specification.c_str(), value);
  return text;
}

/// `given` is what lies between the percent sign and `conversion`.
std::string formatOne(std::string_view given, char conversion, Arguments &arguments) {
  std::string specification = "%", length;
  for (char c : given) {
    if (c != '*')
      (std::strchr("hljzt", c) ? length : specification) += c;
    else if (auto number = static_cast<i32>(arguments.number());
             number < 0 && specification.ends_with('.'))
      specification.pop_back(); // A negative precision counts as none.
    else
      specification += std::to_string(std::clamp(number, -kLongestField, kLongestField));
  }
  if (conversion == 's')
    return given.empty() ? arguments.text()
                         : printed(specification + "s", arguments.text().c_str());
  u64 value = arguments.number();
  if (std::strchr("fFeEgGaA", conversion))
    return printed(specification + conversion, std::bit_cast<double>(value));
  if (conversion == 'p')
    return printed(specification + "p", reinterpret_cast<void *>(value));
  if (!std::strchr("diouxXc", conversion))
    return "";
  if (length.empty() || length == "h" || length == "hh")
    return printed(specification + length + conversion, static_cast<u32>(value));
  return printed(specification + "ll" + conversion, static_cast<unsigned long long>(value));
}

/// The text of a printf message: the format and then the arguments, each padded to 8 bytes.
std::string formatMessage(std::string_view message) {
  Arguments arguments(message);
  std::string format = arguments.text(), text;
  for (size_t at = 0; at < format.size(); ++at) {
    size_t end =
        format[at] == '%' ? format.find_first_not_of("-+ #0123456789.*hljzt", at + 1) : format.npos;
    if (end == format.npos) {
      text += format[at];
      continue;
    }
    text += format[end] == '%' ? "%"
                               : formatOne({&format[at + 1], end - at - 1}, format[end], arguments);
    at = end;
  }
  return text;
}

} // namespace

Hostcall::Hostcall() {
  std::shared_ptr<u8> pages = allocatePages(sizeof(Buffer));
  if (!pages)
    throw std::bad_alloc();
  region = {reinterpret_cast<u64>(pages.get()), sizeof(Buffer), RegionKind::Arguments, true, pages};
  auto &buffer = *reinterpret_cast<Buffer *>(pages.get());
  buffer.headersAddress = buffer.headers;
  buffer.payloadsAddress = buffer.payloads;
  buffer.doorbellAddress = buffer.doorbell;
  buffer.indexMask = kPackets - 1;
  for (u64 packet = 1; packet < kPackets; ++packet) {
    buffer.headers[packet].next = buffer.freeStack;
    buffer.freeStack = packet;
  }
}

/// Slot 0 holds flags for the first and the last packet, a length, and the message's number.
void Hostcall::receive(u64 *slots) {
  u64 descriptor = slots[0], number = bit(descriptor, 0) ? nextMessage++ : descriptor >> 8;
  std::string &message = messages[number];
  message.append(reinterpret_cast<const char *>(slots + 1), 8 * field(descriptor, 7, 5));
  slots[0] = number << 8 | (descriptor & 0xfe);
  if (!bit(descriptor, 1))
    return;
  if (message.size() >= 8) {
    std::string text = formatMessage(std::string_view(message).substr(8));
    std::FILE *stream = bit(message[0], 0) ? stderr : stdout;
    slots[0] = std::fwrite(text.data(), 1, text.size(), stream);
    std::fflush(stream);
  }
  messages.erase(number);
}

bool Hostcall::serve(Wave &wave) {
  std::lock_guard lock(mutex);
  auto &buffer = *reinterpret_cast<Buffer *>(region.begin);
  u64 link = std::atomic_ref(buffer.readyStack).exchange(0), served = 0;
  for (; link && served < kPackets; ++served) {
    Buffer::Header &header = buffer.headers[link % kPackets];
    if (header.service != kPrintfService)
      wave.fail({"the kernel asks the host for service " + std::to_string(header.service) +
                     ", and the emulator offers only printf",
                 nullptr, "do without malloc and host functions in the kernel"});
    for (unsigned lane : SetBits{header.lanes})
      receive(buffer.payloads[link % kPackets][lane]);
    link = header.next;
    std::atomic_ref(header.waiting).store(0);
  }
  return served;
}

} // namespace tw::emulator
