// The package's own threads, for a process that has none of torch's to borrow.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <unsupported/Eigen/CXX11/ThreadPool>

#include "posenc/core/executor.hpp"

namespace binding {

/// The jobs of one run. Each goes to the first thread that asks for it, so nobody waits for a
/// thread that has not started. A thread that comes after the run has ended touches nothing else.
class Batch {
 public:
  Batch(posenc::Index count, const posenc::Job& job) : count_(count), job_(&job) {}

  void work() {
    for (posenc::Index i = next_++; i < count_; i = next_++) {
      (*job_)(i);
      ++finished_;
    }
  }

  bool is_finished() const { return finished_ == count_; }

 private:
  posenc::Index count_;
  const posenc::Job* job_;
  std::atomic<posenc::Index> next_ = 0;
  std::atomic<posenc::Index> finished_ = 0;
};

/// One thread and its queue. Eigen's pools cannot grow, and keep only one of their threads awake,
/// so each helper has a pool of its own.
class Helper {
 public:
  void offer(const std::shared_ptr<Batch>& batch) {
    ++queued_;
    thread_.Schedule([this, batch] {
      --queued_;
      batch->work();
      stay_awake();
    });
  }

 private:
  /// Waking a thread takes as long as a short decoding step, and Eigen's would fall asleep while
  /// Python prepares the next call.
  void stay_awake() const {
    using Clock = std::chrono::steady_clock;
    const auto end = Clock::now() + std::chrono::milliseconds(1);
    while (queued_ == 0 && Clock::now() < end) std::this_thread::yield();
  }

  std::atomic<int> queued_ = 0;
  Eigen::ThreadPool thread_{1};
};

/// It starts helpers as they are needed. Several threads may run their jobs on it at once.
class Pool {
 public:
  void run(posenc::Index count, const posenc::Job& job) {
    const auto batch = std::make_shared<Batch>(count, job);
    offer(batch, count - 1);
    batch->work();
    // The jobs share one list of tasks, so each of the others is already in its last task.
    while (!batch->is_finished()) std::this_thread::yield();
  }

 private:
  void offer(const std::shared_ptr<Batch>& batch, posenc::Index helpers) {
    const std::lock_guard lock(mutex_);
    // The system may refuse a thread, and that must throw before any job has begun.
    while (std::ssize(helpers_) < helpers) helpers_.emplace_back();
    for (posenc::Index i = 0; i < helpers; ++i) helpers_[i].offer(batch);
  }

  std::mutex mutex_;
  std::deque<Helper> helpers_;
};

}  // namespace binding
