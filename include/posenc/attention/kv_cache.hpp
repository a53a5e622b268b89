// Keys and values kept between decoding steps, in float, double, half, bfloat16 or Int8.
//
//   KvCache<Eigen::half> cache({.heads = 8, .tokens = capacity, .dim = 128});
//   cache.append(k, v, encoding);
//   attention(q, cache, out, encoding, options);
//
// Keys are stored encoded where the encoding allows it. An append, load or copy that fails, for any
// reason, changes nothing.
#pragma once

#include <utility>

#include "posenc/attention/encode.hpp"
#include "posenc/attention/forward.hpp"
#include "posenc/impl/cache/ring_file.hpp"

#ifndef POSENC_COMPILED
#include "posenc/impl/cache/writer.hpp"
#endif

namespace posenc {

template <CacheStorage T>
class KvCache {
 public:
  /// `shape` is {batch, kv_heads, capacity in tokens, dim}.
  explicit KvCache(const Shape& shape, const KvCacheOptions& options = {})
      : state_(shape, options) {}

  KvCache(const KvCache& other) : state_(other.state_.copy()) {}
  KvCache& operator=(const KvCache& other) { return *this = KvCache(other); }

  /// The other is left empty, with no capacity, and refuses calls until it is assigned to.
  KvCache(KvCache&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  KvCache& operator=(KvCache&& other) noexcept {
    state_ = std::exchange(other.state_, {});
    return *this;
  }

  /// The tokens that it holds.
  Index size() const { return state_.size(); }
  /// The tokens that it can hold.
  Index capacity() const { return state_.shape().tokens; }

  /// The shape of the keys that it holds.
  Shape shape() const { return state_.resized(size(), state_.shape().dim); }

  /// The position that a sequence's next token gets by default, as `embed` needs it.
  Position next_position(Index sequence = 0) const {
    require(sequence >= 0 && sequence < shape().batch,
            "KvCache::next_position: there is no sequence ", sequence, " in a batch of ",
            shape().batch);
    return state_.positions().next(sequence);
  }

  /// The tokens that rolling has dropped.
  Index evicted() const { return state_.ring().evicted; }

  /// Whether the first append stored the keys encoded, and not raw.
  bool keys_encoded() const { return state_.keys_encoded(); }

  /// `k` is raw, and {batch, kv_heads, tokens, dim}; `v` is {batch, kv_heads, tokens, value_dim}.
  /// By default each sequence's positions count on from its last, or from 0.
  template <StorageScalar K, StorageScalar V, class E>
  void append(const View<K>& k, const View<V>& v, const E& encoding,
              const Positions& positions = {}, const KvAppendOptions& options = {}) {
    using S = detail::ScalarOf<E, K>;
    state_.template append<S>(k, v, detail::hooks_of<S>(encoding), source_of(positions),
                              options.key_data);
  }

  /// Keeps the first `tokens` that it holds, from 0 to size().
  void truncate(Index tokens) {
    const Index kept = state_.ring().kept;
    require(tokens >= 0 && tokens <= size(), "KvCache::truncate: the length is ", tokens,
            ", but must be in 0 to ", size());
    require(evicted() == 0 || tokens == 0 || tokens >= kept, "KvCache::truncate: the length is ",
            tokens, ", but once the cache has rolled, its first ", kept, " tokens go together");
    state_.truncate(tokens);
  }

  void clear() { truncate(0); }

  /// The stream must be binary.
  void save(std::ostream& out) const { detail::RingFile<T>::save(state_, out); }

  /// Replaces what the cache held. It reads just what `save` wrote, so layers can share a stream.
  void load(std::istream& in) { detail::RingFile<T>::load(state_, in); }

 private:
  friend const detail::RingCache<T>& state_of(const KvCache& self) { return self.state_; }

  detail::RingCache<T> state_;
};

namespace detail {

inline void require_cache_options(const char* call, const AttentionOptions& options) {
  require(!source_of(options.key_positions).given, call,
          ": key_positions is set, but a cache holds its keys' positions; give them to append");
  require(!options.keys_encoded && !options.pages && !layout_of(options.key_sequences).offsets,
          call,
          ": keys_encoded, pages and packed key_sequences are for your own cache, not a KvCache");
}

}  // namespace detail

/// Attention over all that a cache holds. By default the queries are those of its last tokens. It
/// is refused if a query should see a token that rolling has dropped or that overflowed T. `q` is
/// {batch, heads, queries, dim}, and `out` {batch, heads, queries, value_dim}.
template <StorageScalar Q, class T, StorageScalar Out, class E>
void attention(const View<Q>& q, const KvCache<T>& cache, const View<Out>& out, const E& encoding,
               const AttentionOptions& options = {}) {
  static_assert(!std::is_const_v<Out>, "attention: out must be writable");
  using S = detail::ScalarOf<E, Q>;
  const detail::Hooks<S>& hooks = detail::hooks_of<S>(encoding);
  detail::require_cache_options("attention", options);
  state_of(cache).with_tensors("attention", q, hooks, [&](const detail::CallTensors& tensors) {
    detail::forward_pass(tensors, hooks, options,
                         detail::StorageProducts<S>::template choose<Q, T, Out>(), out);
  });
}

/// The bytes of Workspace that these queries would use, however full the cache becomes.
template <StorageScalar Q, class T, class E>
std::size_t workspace_size(const View<Q>& q, const KvCache<T>& cache, const E& encoding,
                           const AttentionOptions& options = {}) {
  using S = detail::ScalarOf<E, Q>;
  const detail::Hooks<S>& hooks = detail::hooks_of<S>(encoding);
  detail::require_cache_options("workspace_size", options);
  return state_of(cache).with_tensors(
      "workspace_size", q, hooks, [&](const detail::CallTensors& tensors) {
        return detail::forward_bytes(tensors, hooks, options, cache.capacity());
      });
}

}  // namespace posenc
