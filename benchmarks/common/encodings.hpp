// Every encoding at the settings that the benchmarks use. Add yours to the list in encodings.cpp.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "benchmarks/common/timing.hpp"
#include "benchmarks/common/workload.hpp"

namespace bench {

/// One encoding's calls on one workload, which must outlive them.
struct Calls {
  Call embed;
  Call attention;
  Call training;                ///< Attention and its backward pass.
  std::size_t extra_bytes = 0;  ///< All that attention needs beside its inputs and output.
};

struct NamedEncoding {
  std::string name;
  std::function<Calls(Prefill<>&)> bind;
};

const std::vector<NamedEncoding>& all_encodings();

Calls bind(const std::string& name, Prefill<>& work);

}  // namespace bench
