// Who runs the library's work. As in Eigen, the default is OpenMP where the program is compiled
// with it, else the calling thread. The bits of a result never depend on the thread count.
//
//   Executor on_pool(pool.size(), [&](Index count, const Job& job) { pool.for_each(count, job); });
#pragma once

#include <atomic>
#include <exception>
#include <functional>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "posenc/core/error.hpp"

namespace posenc {

/// Call it once with each number in [0, count), on any threads and in any order. It never throws.
using Job = std::function<void(Index)>;

class Executor {
 public:
  Executor() = default;

  /// `run(count, job)` is given at most `threads` jobs, and returns when all have finished.
  Executor(Index threads, std::function<void(Index count, const Job& job)> run)
      : threads_(threads), run_(std::move(run)) {
    require(threads > 0, "Executor: the thread count is ", threads, ", but must be positive");
    require(run_ != nullptr, "Executor: the function that runs jobs is empty");
  }

  /// The calling thread alone, even under OpenMP.
  static Executor serial() {
    Executor executor;
    executor.threads_ = 1;
    return executor;
  }

  Index threads() const {
#ifdef _OPENMP
    if (threads_ == 0 && !omp_in_parallel()) return omp_get_max_threads();
#endif
    return std::max<Index>(threads_, 1);
  }

  void run(Index count, const Job& job) const {
    if (run_) return run_(count, job);
#ifdef _OPENMP
#pragma omp parallel for schedule(static, 1) if (threads_ == 0)
#endif
    for (Index i = 0; i < count; ++i) job(i);
  }

 private:
  Index threads_ = 0;
  std::function<void(Index, const Job&)> run_;
};

namespace detail {

/// Calls task(index, worker) for each index in [0, count), starting them in order. No two tasks
/// run at once under the same worker number, which is below `workers`.
template <class Task>
void parallel_for(const Executor& executor, Index workers, Index count, const Task& task) {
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

}  // namespace detail
}  // namespace posenc
