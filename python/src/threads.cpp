// Runs jobs on torch's OpenMP threads where Python has found them, and else on the package's own.
#include "threads.hpp"

#include <nanobind/nanobind.h>

#include <cstdint>

#include "pool.hpp"

namespace binding {
namespace {

/// GOMP_parallel, which GCC calls for a parallel region. LLVM's and Intel's runtimes have it too.
using ParallelRegion = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

// The GIL guards both of these. The pool is not destroyed at exit, when a daemon thread may still
// be in a call, and Windows has already ended the helpers.
ParallelRegion parallel_region = nullptr;
std::shared_ptr<Pool>* own_pool = new std::shared_ptr<Pool>();

posenc::Executor on_openmp(posenc::Index threads) {
  return {threads, [region = parallel_region, threads](posenc::Index count, const auto& job) {
            Batch batch(count, job);
            const auto work = [](void* data) { static_cast<Batch*>(data)->work(); };
            // libgomp would end the threads that a smaller team leaves out.
            region(work, &batch, static_cast<unsigned>(threads), 0);
          }};
}

posenc::Executor on_own_pool(posenc::Index threads) {
  if (!*own_pool) *own_pool = std::make_shared<Pool>();
  return {threads,
          [pool = *own_pool](posenc::Index count, const auto& job) { pool->run(count, job); }};
}

}  // namespace

posenc::Executor executor_of(posenc::Index threads) {
  if (threads == 1) return posenc::Executor::serial();
  return parallel_region ? on_openmp(threads) : on_own_pool(threads);
}

void bind_threads(nanobind::module_& module) {
  module.def(
      "use_openmp",
      [](std::uintptr_t address) {
        parallel_region = reinterpret_cast<ParallelRegion>(address);
        own_pool->reset();
      },
      "Runs later calls through the GOMP_parallel that is at this address.");
  module.def(
      "release_threads", [] { own_pool->reset(); },
      "Ends the package's threads, once no call is using them. A later call starts new ones.");
  module.def(
      "forget_threads", [] { own_pool = new std::shared_ptr<Pool>(); },
      "Abandons the pool in a forked child, which has none of its threads to end.");
}

}  // namespace binding
