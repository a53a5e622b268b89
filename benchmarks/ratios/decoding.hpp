// The rows in which a few queries meet many keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "benchmarks/ratios/limits.hpp"

namespace bench {

inline constexpr Index long_cache = 32768;
inline constexpr Index chat_cache = 4096;

template <class T>
inline constexpr const char* type_name = sizeof(T) == 1   ? "int8"
                                         : sizeof(T) == 2 ? "half"
                                                          : "float";

template <class T>
std::string name_of(const Heads& heads) {
  return std::to_string(heads.queries) + "_" + std::to_string(heads.keys) + "x" +
         std::to_string(heads.dim) + "_" + type_name<T>;
}

template <class T>
Row decoding_share(const std::string& name, Heads heads, Index keys, Index queries) {
  return {name, "speed / limit", [=](const Run& run) {
            Decoding<T> work(heads, keys / run.shrink, queries);
            return share_of_limit(run, work.step(queries), work.flops(queries), work.bytes());
          }};
}

inline Row decoding_from_half(Heads heads) {
  return decoding_share<Eigen::half>("decode/" + name_of<Eigen::half>(heads), heads, long_cache, 1);
}

template <class T>
Measurement narrow_cache_gain(const Run& run) {
  Decoding<float> wide({}, long_cache / run.shrink);
  Decoding<T> narrow({}, long_cache / run.shrink);
  return run.time_ratio(wide.step(), narrow.step());
}

/// A whole step, its append included, where the cache keeps raw keys and their forms.
template <class T>
Row over_rope(const std::string& name) {
  const auto measure = [=](const Run& run) {
    const Index keys = 8192 / run.shrink, dim = Heads().dim;
    const pe::Rope<float> plain = rope({.dim = dim});
    const std::vector<double> factors(static_cast<std::size_t>(dim / 2), 4);
    const pe::scaling::LongRope scaling{4, keys / 4, keys, factors, factors};
    pe::AnyEncoding<float> encoding = pe::Rope<float>(dim, plain.pairing(), {.scaling = scaling});
    if (name == "rerope") encoding = pe::ReRope<float>(plain, keys / 8);
    if (name == "self_extend") encoding = pe::SelfExtend<float>(plain, keys / 8, 8);
    Decoding<T> extended({}, keys, 1, encoding), usual({}, keys);
    const auto whole_step = [](Decoding<T>& work) {
      return [append = work.append(), attend = work.step()] { append(), attend(); };
    };
    return run.time_ratio(whole_step(extended), whole_step(usual));
  };
  return {"step/" + name + "_" + type_name<T>, "time / RoPE's", measure};
}

template <class T>
Row append_cost() {
  const auto measure = [](const Run& run) {
    constexpr Index appends = 100;
    Decoding<T> work({}, 1000 / run.shrink);
    const Call many = [append = work.append()] {
      for (Index i = 0; i < appends; ++i) append();
    };
    Measurement result = run.time_ratio(many, work.step());
    for (double& ratio : result.ratios) ratio /= appends;
    result.numerator /= appends;
    return result;
  };
  return {std::string("append/") + type_name<T>, "time / a step's on 1000 keys", measure};
}

/// The most that one more query costs, from 8 to 64 of them.
template <class T>
Row largest_step(Heads heads) {
  const auto measure = [=](const Run& run) {
    Decoding<T> work(heads, chat_cache / run.shrink, 64);
    std::vector<Call> calls;
    for (Index queries = 8; queries <= 64; ++queries) calls.push_back(work.step(queries));
    const std::vector<Samples> times = interleave(calls, run.effort);
    std::vector<Measurement> steps;
    for (std::size_t i = 1; i < times.size(); ++i)
      steps.push_back(ratio_of(times[i], times[i - 1]));
    return std::ranges::max(steps, {}, [](const Measurement& step) { return median(step.ratios); });
  };
  return {"one_more_query/" + name_of<T>(heads), "time / one fewer's, at worst", measure};
}

/// One query over the caller's own encoded keys in half.
class OwnCache {
 public:
  explicit OwnCache(const Run& run) : shape_(run.shape(8, long_cache)) {}

  Call contiguous(const pe::Mask& mask = pe::Mask::causal()) {
    pe::AttentionOptions options = causal_on_one_thread();
    options.mask = mask;
    return step(shape_, options);
  }

  /// A random tenth of the keys is hidden.
  Call scattered_padding() {
    std::mt19937 random(1);
    visible_.resize(static_cast<std::size_t>(shape_.tokens));
    for (std::uint8_t& flag : visible_) flag = random() % 10 != 0;
    return contiguous(pe::Mask::causal() & pe::Mask::padding(visible_));
  }

  /// The same memory as a pool, whose pages come in random order.
  Call through_pages(Index page_size) {
    table_.resize(static_cast<std::size_t>(shape_.tokens / page_size));
    std::iota(table_.begin(), table_.end(), 0);
    std::ranges::shuffle(table_, std::mt19937(1));
    pe::AttentionOptions options = causal_on_one_thread();
    options.pages = table_;
    options.pages_per_sequence = std::ssize(table_);
    return step({std::ssize(table_), shape_.heads, page_size, shape_.dim}, options);
  }

 private:
  Call step(pe::Shape stored, pe::AttentionOptions options) {
    options.keys_encoded = true;
    options.workspace = &workspace_;
    return [this, stored, options, encoding = rope(shape_)] {
      pe::attention(q_.view(), pe::head_major(k_.view().data(), stored),
                    pe::head_major(v_.view().data(), stored), out_.view(), encoding, options);
    };
  }

  pe::Shape shape_;
  Tensor<Eigen::half> k_{shape_, 3}, v_{shape_, 4};
  Tensor<float> q_{{.heads = 32, .tokens = 1, .dim = shape_.dim}, 1}, out_ = q_;
  std::vector<std::uint8_t> visible_;
  std::vector<std::int32_t> table_;
  pe::Workspace workspace_;
};

inline Measurement pages_over_contiguous(const Run& run) {
  OwnCache work(run);
  return run.time_ratio(work.through_pages(16), work.contiguous());
}

inline Measurement padding_over_unmasked(const Run& run) {
  OwnCache work(run);
  return run.time_ratio(work.scattered_padding(), work.contiguous());
}

}  // namespace bench
