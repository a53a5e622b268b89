// Calls set against what the core can do: its multiply-add peak, or a plain read of memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "benchmarks/common/yardsticks.hpp"
#include "benchmarks/ratios/table.hpp"

namespace bench {

inline Call fastest_read(const Buffer<float>& memory) {
  const std::vector<Call> reads = plain_reads(memory);
  const std::vector<Samples> times = interleave(reads, {.rounds = 4, .seconds = 0});
  return reads.begin()[std::ranges::min_element(times, {}, median) - times.begin()];
}

/// The time of the call's operations at the peak, or of reading its inputs if that is longer, over
/// the time of the call.
inline Measurement share_of_limit(const Run& run, const Call& call, double flops,
                                  std::size_t bytes) {
  const Buffer<float> memory(bytes / 512 * 128, 1);
  std::vector<Samples> times = interleave({fma_burst, call, fastest_read(memory)}, run.effort);
  for (double& time : times[0]) time *= flops / fma_burst_flops();
  return ratio_of(
      std::max(times[0], times[2], [](auto& a, auto& b) { return median(a) < median(b); }),
      times[1]);
}

inline Row peak_share(Index tokens, Index dim) {
  const auto measure = [=](const Run& run) {
    Prefill work(run.shape(8, tokens, dim));
    Measurement result = run.time_ratio(fma_burst, work.attention(pe::NoEncoding{}, work.options));
    for (double& ratio : result.ratios) ratio *= work.flops() / fma_burst_flops();
    return Measurement{result.ratios, work.flops() / result.denominator / 1e6,
                       fma_burst_flops() / result.numerator / 1e6, "GFLOP/s"};
  };
  return {"prefill/" + std::to_string(tokens) + "x" + std::to_string(dim), "speed / FMA peak",
          measure};
}

/// An encoder's batch, with no mask.
inline Row encoder(pe::Shape shape) {
  const auto measure = [=](const Run& run) {
    Prefill work({(shape.batch - 1) / run.shrink + 1, shape.heads, shape.tokens, shape.dim});
    work.options.mask = {};
    return share_of_limit(run, work.attention(pe::NoEncoding{}, work.options), work.flops(false),
                          3 * work.q.bytes());
  };
  return {"encoder/" + name_of(shape), "speed / limit", measure};
}

}  // namespace bench
