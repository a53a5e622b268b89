// The rows of a server's steps over a PagedKvCache in half, with 32/8 heads of width 128 and RoPE.
#pragma once

#include <memory>
#include <vector>

#include "benchmarks/ratios/decoding.hpp"

namespace bench {

class Serving {
 public:
  explicit Serving(Index pool_tokens, std::optional<pe::CacheWindow> window = {})
      : cache({.heads = 8, .tokens = pool_tokens, .dim = 128}, {.window = window}) {}

  /// The sequences take turns for each page, as they do while they decode.
  void grow(Index sequences, Index tokens) {
    for (; tokens > 0; tokens -= page) {
      for (Index id = 0; id < sequences; ++id) append(id, std::min(page, tokens));
    }
  }

  void append(Index id, Index tokens, const pe::AppendOptions& options = {}) {
    const pe::View<float> x = new_.view().tokens(0, tokens);
    cache.append({{id, tokens}}, x, x, rope_, options);
  }

  Call attention(Index sequences, Index queries = 1) {
    std::vector<pe::Chunk> step;
    for (Index id = 0; id < sequences; ++id) step.push_back({id, queries});
    pe::AttentionOptions options = causal_on_one_thread();
    options.workspace = &workspace_;
    return [this, step, options, tokens = sequences * queries] {
      pe::attention(q_.view().tokens(0, tokens), cache, step, out_.view().tokens(0, tokens), rope_,
                    options);
    };
  }

  pe::PagedKvCache<Eigen::half> cache;

 private:
  static constexpr Index page = pe::PagedKvCacheOptions{}.page_size;

  pe::Rope<float> rope_{128, pe::Pairing::halves};
  Tensor<float> new_{{.heads = 8, .tokens = page, .dim = 128}, 1};
  Tensor<float> q_{{.heads = 32, .tokens = 100, .dim = 128}, 2}, out_ = q_;
  pe::Workspace workspace_;
};

inline Measurement paged_over_contiguous(const Run& run) {
  const pe::Shape shape{8, 8, chat_cache / run.shrink, 128};
  Serving paged(shape.batch * shape.tokens);
  paged.grow(shape.batch, shape.tokens);
  pe::KvCache<Eigen::half> contiguous(shape);
  Tensor<float> x(shape, 1), q({8, 32, 1, 128}, 2), out = q;
  const pe::Rope<float> encoding = rope(shape);
  contiguous.append(x.view(), x.view(), encoding);
  pe::Workspace workspace;
  pe::AttentionOptions options = causal_on_one_thread();
  options.workspace = &workspace;
  return run.time_ratio(paged.attention(shape.batch), [&] {
    pe::attention(q.view(), contiguous, out.view(), encoding, options);
  });
}

inline Measurement shared_prefix_gain(const Run& run) {
  constexpr Index chats = 32, own = 128;
  const Index prefix = 2048 / run.shrink;
  Serving apart(chats * (prefix + own)), sharing(prefix + chats * own);
  apart.grow(chats, prefix + own);
  sharing.grow(1, prefix);
  for (Index id = 1; id < chats; ++id) sharing.cache.fork(0, id);
  sharing.grow(chats, own);
  return run.time_ratio(apart.attention(chats), sharing.attention(chats));
}

/// Each sequence has the tokens of the one before it, and one page more.
inline Measurement nested_prefix_gain(const Run& run) {
  const Index chats = 100 / run.shrink;
  Serving apart(32 * chats * (chats + 1)), sharing(64 * chats);
  for (Index id = 0; id < chats; ++id) {
    for (Index page = 0; page <= id; ++page) apart.append(id, 64);
    if (id > 0) sharing.cache.fork(id - 1, id);
    sharing.append(id, 64);
  }
  return run.time_ratio(apart.attention(chats), sharing.attention(chats));
}

/// A fork, a tree and its acceptance, in a window of 512.
inline Measurement window_age_growth(const Run& run) {
  const auto steps = [&](Index age) -> Call {
    const auto work = std::make_shared<Serving>(2048, pe::CacheWindow{512});
    work->grow(1, age / run.shrink);
    return [work, parents = std::vector{-1, -1, 1}] {
      work->cache.fork(0, 1);
      work->append(1, 3, {.parents = parents});
      work->cache.accept(1, 2);
    };
  };
  return run.time_ratio(steps(1'000'000), steps(100'000));
}

inline Measurement tree_over_chain(const Run& run) {
  constexpr Index drafts = 32;
  const Index keys = chat_cache / run.shrink;
  Serving tree(keys + drafts), chain(keys + drafts);
  std::vector<std::int64_t> parents;
  for (Index i = 0; i < drafts; ++i) parents.push_back(i / 2 - 1);
  tree.grow(1, keys);
  tree.append(0, drafts, {.parents = parents});
  chain.grow(1, keys + drafts);
  return run.time_ratio(tree.attention(1, drafts), chain.attention(1, drafts));
}

/// Both pools are half full, of sequences of one length.
inline Measurement bookkeeping_growth(const Run& run) {
  const Index tokens = 250 / run.shrink;
  const auto steps = [&](Index sequences) -> Call {
    const auto work = std::make_shared<Serving>(sequences * 512);
    work->grow(sequences, tokens);
    return [work] {
      for (int i = 0; i < 100; ++i) {
        work->cache.fork(0, -1);
        work->cache.truncate(-1, work->cache.size(-1) / 64 * 64);
        work->append(-1, 1);
        work->cache.remove(-1);
      }
    };
  };
  return run.time_ratio(steps(200), steps(20));
}

inline Measurement int8_gain(const Run& run) {
  Decoding<Eigen::half> half({}, long_cache / run.shrink);
  Decoding<pe::Int8> int8({}, long_cache / run.shrink);
  return run.time_ratio(half.step(), int8.step());
}

}  // namespace bench
