// The row that sets prefill against the core's multiply-add peak.
#pragma once

#include <string>

#include "benchmarks/common/yardsticks.hpp"
#include "benchmarks/targets/table.hpp"

namespace bench {

inline Row peak_share(Index tokens, Index dim, Target target) {
  const auto measure = [=](const Run& run) {
    Prefill work(run.shape(8, tokens, dim));
    Measurement result = run.time_ratio(fma_burst, work.attention(pe::NoEncoding{}, work.options));
    for (double& ratio : result.ratios) ratio *= work.flops() / fma_burst_flops();
    return Measurement{result.ratios, work.flops() / result.denominator / 1e6,
                       fma_burst_flops() / result.numerator / 1e6, "GFLOP/s"};
  };
  return {"prefill/" + std::to_string(tokens) + "x" + std::to_string(dim), "speed / FMA peak",
          target, measure};
}

}  // namespace bench
