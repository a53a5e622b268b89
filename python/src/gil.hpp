// Lets other Python threads run during a call.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

namespace binding {

/// Releases the GIL in its scope.
///
/// Python before 3.14 ends a daemon thread that asks for the GIL during exit by unwinding its
/// stack, which aborts the process in nanobind's own guard. Here the thread sleeps instead, as it
/// does in later versions.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;

  ~WithoutGil() noexcept(false) {
    SleepsIfUnwound guard;
    PyEval_RestoreThread(state_);
    guard.has_gil = true;
  }

 private:
  struct SleepsIfUnwound {
    ~SleepsIfUnwound() {
      while (!has_gil) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool has_gil = false;
  };

  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace binding
