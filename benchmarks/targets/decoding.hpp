// One decoding step with RoPE: 32 query heads over a cache of 8 heads x 32768 keys x 128.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "benchmarks/common/yardsticks.hpp"
#include "benchmarks/targets/table.hpp"

namespace bench {

inline Measurement decoding_over_read(const Run& run) {
  Decoding<float> decoding(run.shape(8, 32768));
  const Buffer<float> as_large_as_cache(decoding.elements(), 1);
  std::vector<Call> calls = plain_reads(as_large_as_cache);
  calls.push_back(decoding.step());
  const std::vector<Samples> times = interleave(calls, run.effort);
  const auto fastest_read = std::ranges::min_element(times.begin(), times.end() - 1, {}, median);
  return ratio_of(*fastest_read, times.back());
}

template <class T>
Measurement narrow_cache_gain(const Run& run) {
  Decoding<float> wide(run.shape(8, 32768));
  Decoding<T> narrow(run.shape(8, 32768));
  return run.time_ratio(wide.step(), narrow.step());
}

}  // namespace bench
