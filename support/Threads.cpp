#include "support/Threads.h"

#include <csignal>
#include <exception>
#include <memory>
#include <pthread.h>

namespace tw {
namespace {

class SignalStack {
public:
  SignalStack() {
    stack_t old{};
    if (::sigaltstack(nullptr, &old) != 0 || (old.ss_flags & SS_DISABLE) == 0)
      return;
    constexpr size_t bytes = 128 << 10;
    memory = std::make_unique_for_overwrite<char[]>(bytes);
    stack_t stack{.ss_sp = memory.get(), .ss_size = bytes};
    ::sigaltstack(&stack, nullptr);
  }
  SignalStack(const SignalStack &) = delete;
  ~SignalStack() {
    stack_t none{.ss_flags = SS_DISABLE};
    if (memory)
      ::sigaltstack(&none, nullptr);
  }

private:
  std::unique_ptr<char[]> memory;
};

struct Errand {
  const std::function<void()> &work;
  std::exception_ptr failure;
};

void *runErrand(void *argument) {
  auto *errand = static_cast<Errand *>(argument);
  try {
    reserveSignalStack();
    errand->work();
  } catch (...) {
    errand->failure = std::current_exception();
  }
  return nullptr;
}

} // namespace

void reserveSignalStack() { thread_local SignalStack stack; }

void runOnLargeStack(const std::function<void()> &work) {
  Errand errand{work};
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, size_t{512} << 20);
  ::pthread_attr_setguardsize(&attributes, size_t{1} << 20);
  pthread_t thread{};
  // Under a tight limit on address space, the caller's own stack has to do.
  if (::pthread_create(&thread, &attributes, runErrand, &errand) == 0)
    ::pthread_join(thread, nullptr);
  else
    runErrand(&errand);
  ::pthread_attr_destroy(&attributes);
  if (errand.failure)
    std::rethrow_exception(errand.failure);
}

} // namespace tw
