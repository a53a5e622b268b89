// The weights of attention, or its scores before the softmax, for alignment and inspection. They
// come from the prefill kernel, and only the chosen heads and queries cost anything.
//
//   attention_weights(q, k, weights, encoding, options, {.heads = alignment_heads});
#pragma once

#include "posenc/attention/kv_cache.hpp"
#include "posenc/attention/paged_kv_cache.hpp"

namespace posenc {

/// `q` and `k` are as for `attention`. `weights` is {batch, chosen heads, chosen queries, keys}.
/// The options are those of `attention`, and its log-sum-exp is left alone. Dropout is applied to
/// weights, but not to scores.
template <StorageScalar Q, StorageScalar K, StorageScalar W, class E>
void attention_weights(const View<Q>& q, const View<K>& k, const View<W>& weights,
                       const E& encoding, const AttentionOptions& options = {},
                       const WeightsOptions& choice = {}) {
  static_assert(!std::is_const_v<W>, "attention_weights: weights must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  detail::weights_pass<S>({"attention_weights", q, k}, hooks, options, choice, weights);
}

/// Over all that a cache holds.
template <StorageScalar Q, class T, StorageScalar W, class E>
void attention_weights(const View<Q>& q, const KvCache<T>& cache, const View<W>& weights,
                       const E& encoding, const AttentionOptions& options = {},
                       const WeightsOptions& choice = {}) {
  static_assert(!std::is_const_v<W>, "attention_weights: weights must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  detail::cached_weights_pass<S>({"attention_weights", q, cache}, hooks, options, choice, weights);
}

/// Over a step of a paged cache. Each row of `weights` starts at its sequence's first key, and is
/// as long as the step's longest sequence.
template <StorageScalar Q, class T, StorageScalar W, class E>
void attention_weights(const View<Q>& q, const PagedKvCache<T>& cache, detail::Items<Chunk> step,
                       const View<W>& weights, const E& encoding,
                       const AttentionOptions& options = {}, const WeightsOptions& choice = {}) {
  static_assert(!std::is_const_v<W>, "attention_weights: weights must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  detail::cached_weights_pass<S>({"attention_weights", q, cache, step}, hooks, options, choice,
                                 weights);
}

}  // namespace posenc
