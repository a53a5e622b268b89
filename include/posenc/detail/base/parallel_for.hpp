// Shares tasks among an executor's threads.
#pragma once

#include <atomic>
#include <exception>

#include "posenc/core/executor.hpp"

namespace posenc::detail {

/// Borrows any task(index, worker), so that one parallel_for serves them all.
class TaskRef {
 public:
  template <class Task>
  TaskRef(const Task& task)
      : task_(&task), call_([](const void* erased, Index index, Index worker) {
          (*static_cast<const Task*>(erased))(index, worker);
        }) {}

  void operator()(Index index, Index worker) const { call_(task_, index, worker); }

 private:
  const void* task_;
  void (*call_)(const void*, Index, Index);
};

/// Calls task(index, worker) for each index in [0, count), starting them in order. No two tasks
/// run at once under the same worker number, which is below `workers`.
EIGEN_DONT_INLINE inline void parallel_for(const Executor& executor, Index workers, Index count,
                                           TaskRef task) {
  if (workers <= 1 || count <= 1) {
    for (Index i = 0; i < count; ++i) task(i, 0);
    return;
  }
  std::atomic<Index> next = 0;
  const auto drain = [&](Index worker) {
    for (Index i = next++; i < count; i = next++) task(i, worker);
  };
#ifdef __cpp_exceptions
  // An exception from a user's hook must reach the caller, not the executor's threads.
  std::exception_ptr failure;
  std::atomic_flag failed;
  const auto job = [&](Index worker) {
    try {
      drain(worker);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  executor.run(std::min(workers, count), std::cref(job));
  if (failure) std::rethrow_exception(failure);
#else
  executor.run(std::min(workers, count), std::cref(drain));
#endif
}

}  // namespace posenc::detail
