// Shares tasks among an executor's threads.
#pragma once

#include <atomic>
#include <exception>

#include "posenc/core/executor.hpp"
#include "posenc/detail/function_ref.hpp"

namespace posenc::detail {

/// Calls task(index, worker) for each index in [0, count), starting them in order. No two tasks
/// run at once under the same worker number, which is below `workers`.
EIGEN_DONT_INLINE inline void parallel_for(const Executor& executor, Index workers, Index count,
                                           FunctionRef<void(Index, Index)> task) {
  if (workers <= 1 || count <= 1) {
    for (Index i = 0; i < count; ++i) task(i, 0);
    return;
  }
  std::atomic<Index> next = 0;
  std::atomic<Index> started = 0;
  // Workers number themselves, so an executor that repeats a job makes no two share their scratch.
  const auto drain = [&](Index) {
    const Index worker = started++;
    if (worker >= workers) return;
    for (Index i = next++; i < count; i = next++) task(i, worker);
  };
#ifdef __cpp_exceptions
  // An exception from a user's hook must reach the caller, not the executor's threads.
  std::exception_ptr failure;
  std::atomic_flag failed;
  const auto job = [&](Index number) {
    try {
      drain(number);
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
  // Any job finishes all the tasks. An executor that ran none leaves them to this thread.
  if (started == 0) drain(0);
}

}  // namespace posenc::detail
