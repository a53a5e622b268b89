// One decoding step with RoPE: 32 query heads over a cache of 8 heads x 32768 keys x 128.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "benchmarks/common/yardsticks.hpp"
#include "benchmarks/targets/table.hpp"

namespace bench {

template <class T>
class Decoding {
 public:
  explicit Decoding(const Run& run) : shape_(run.shape(8, 32768)), cache_(shape_) {
    cache_.append(Tensor<float>(shape_, 3).view(), Tensor<float>(shape_, 4).view(), rope_);
    options_.mask = pe::Mask::causal();
    options_.executor = pe::Executor::serial();
    options_.workspace = &workspace_;
  }

  Call step() {
    return [this] { pe::attention(q_.view(), cache_, out_.view(), rope_, options_); };
  }

  std::size_t elements() const {
    return static_cast<std::size_t>(2 * shape_.heads * shape_.tokens * shape_.dim);
  }

 private:
  pe::Shape shape_;
  pe::KvCache<T> cache_;
  pe::Rope<float> rope_ = rope(shape_);
  Tensor<float> q_{{.heads = 32, .tokens = 1, .dim = shape_.dim}, 1};
  Tensor<float> out_ = q_;
  pe::Workspace workspace_;
  pe::AttentionOptions options_;
};

inline Measurement decoding_over_read(const Run& run) {
  Decoding<float> decoding(run);
  const Buffer<float> as_large_as_cache(decoding.elements(), 1);
  std::vector<Call> calls = plain_reads(as_large_as_cache);
  calls.push_back(decoding.step());
  const std::vector<Samples> times = interleave(calls, run.effort);
  const auto fastest_read = std::ranges::min_element(times.begin(), times.end() - 1, {}, median);
  return ratio_of(*fastest_read, times.back());
}

template <class T>
Measurement narrow_cache_gain(const Run& run) {
  Decoding<float> wide(run);
  Decoding<T> narrow(run);
  return run.time_ratio(wide.step(), narrow.step());
}

}  // namespace bench
