#include "python/native/Gil.h"

#include "runtime/core/Interrupt.h"

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <pthread.h>
#include <thread>
#include <unistd.h>

namespace tw::python {
namespace {

/// It only grows under the GIL, which Python holds while it forks and while it exits.
std::atomic<int> working = 0;

void awaitWork() {
  while (working != 0)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

/// Before 3.14, an interpreter that is exiting ends a daemon thread here with pthread_exit, whose
/// unwinding would abort in the first `noexcept` frame. The thread sleeps instead, as in 3.14.
void takeGil(PyThreadState *state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;)
      ::pause();
  }
}

/// A handler's exception waits in the thread's state while this unwinds the work.
struct HandlerRaised {};

void runSignalHandlers(PyThreadState *state) {
  if (::gettid() != ::getpid())
    return;
  // A thread that forks holds the GIL while it waits for `working` to be zero.
  --working;
  takeGil(state);
  bool hasRaised = PyErr_CheckSignals() != 0;
  ++working;
  PyEval_SaveThread();
  if (hasRaised)
    throw HandlerRaised();
}

} // namespace

void withoutGil(const std::function<void()> &work) {
  ++working;
  PyThreadState *state = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    runtime::InterruptCheck check([state] { runSignalHandlers(state); });
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  --working;
  takeGil(state);
  if (failure && PyErr_Occurred())
    throw nanobind::python_error();
  if (failure)
    std::rethrow_exception(failure);
}

void guardForkAndExit() {
  ::pthread_atfork(awaitWork, nullptr, nullptr);
  Py_AtExit(awaitWork);
}

} // namespace tw::python
