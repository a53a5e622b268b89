// What a module offers: the same calls, as one set of flags compiles them.
#pragma once

#include <string>
#include <vector>

#include "benchmarks/common/timing.hpp"

namespace bench {

struct Workload {
  std::string name;
  /// Makes the inputs, with each length divided by `shrink`. The call owns them.
  std::function<Call(std::ptrdiff_t shrink)> prepare;
};

}  // namespace bench

extern "C" [[gnu::visibility("default")]] const std::vector<bench::Workload>* bench_workloads();
