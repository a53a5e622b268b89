// A caller's executor.
#pragma once

#include <thread>

#include "tensor.hpp"

namespace test {

// One thread for each job, the last job started first.
inline pe::Executor on_threads(Index threads) {
  return {threads, [](Index count, const pe::Job& job) {
            std::vector<std::thread> running;
            for (Index i = count - 1; i >= 0; --i) running.emplace_back(job, i);
            for (std::thread& thread : running) thread.join();
          }};
}

}  // namespace test
