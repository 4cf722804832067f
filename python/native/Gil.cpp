#include "python/native/Gil.h"

#include <Python.h>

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

} // namespace

void withoutGil(const std::function<void()> &work) {
  ++working;
  PyThreadState *state = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  --working;
  takeGil(state);
  if (failure)
    std::rethrow_exception(failure);
}

void guardForkAndExit() {
  ::pthread_atfork(awaitWork, nullptr, nullptr);
  Py_AtExit(awaitWork);
}

} // namespace tw::python
