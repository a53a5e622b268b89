// Keys and values kept between decoding steps, in float, double, half, bfloat16 or Int8.
//
//   KvCache<Eigen::half> cache({.heads = 8, .tokens = capacity, .dim = 128});
//   cache.append(k, v, encoding);
//   attention(q, cache, out, encoding, options);
//
// Keys are stored encoded where the encoding allows it. A call that fails, for any reason, changes
// nothing. A cache that has been moved from is empty, and refuses calls until it is assigned to.
#pragma once

#include "posenc/attention/cache_handle.hpp"

namespace posenc {

template <CacheStorage T>
class KvCache {
 public:
  /// `shape` is {batch, kv_heads, capacity in tokens, dim}.
  explicit KvCache(const Shape& shape, const KvCacheOptions& options = {})
      : handle_({View<T>(), shape, options.value_dim.value_or(shape.dim), options.keys,
                 options.first_kv_head, options.rolling}) {}

  /// The tokens that it holds.
  Index size() const { return any_row().size; }
  /// The tokens that it can hold.
  Index capacity() const { return handle_.facts().shape.tokens; }

  /// The shape of the keys that it holds.
  Shape shape() const {
    Shape held = handle_.facts().shape;
    held.tokens = size();
    return held;
  }

  /// The position that a row's next token gets by default, as `embed` needs it.
  Position next_position(Index sequence = 0) const {
    return handle_.next_position("KvCache::next_position", sequence);
  }

  /// The tokens that rolling has dropped.
  Index evicted() const { return any_row().evicted; }

  /// Whether the first append stored the keys encoded, and not raw.
  bool keys_encoded() const { return any_row().keys_encoded; }

  /// Whether it can take this many more tokens, 0 or more. A rolling cache always can.
  bool fits(Index tokens) const {
    require(tokens >= 0, "KvCache::fits: the count is ", tokens, ", but must not be negative");
    return handle_.facts().rolls || tokens <= capacity() - size();
  }

  /// `k` is raw, and {batch, kv_heads, tokens, dim}; `v` is {batch, kv_heads, tokens, value_dim}.
  template <StorageScalar K, StorageScalar V, class E>
  void append(const View<K>& k, const View<V>& v, const E& encoding,
              const AppendOptions& options = {}) {
    using S = detail::ScalarOf<E, K>;
    constexpr const char* call = "KvCache::append";
    const auto& hooks = detail::hooks_of<S>(encoding);
    detail::append_pass<S>(call, handle_.state(call), {}, k, v, hooks, options);
  }

  /// The same with positions alone.
  template <StorageScalar K, StorageScalar V, class E, std::same_as<Positions> P>
  void append(const View<K>& k, const View<V>& v, const E& encoding, const P& positions) {
    append(k, v, encoding, AppendOptions{.positions = positions});
  }

  /// For beam search: row i goes on from what row sources[i] held before the call.
  void reorder(const Integers& sources) { handle_.reorder("KvCache::reorder", {}, sources); }

  /// Keeps the first `tokens` that it holds, from 0 to size().
  void truncate(Index tokens) { handle_.truncate("KvCache::truncate", rows(), tokens); }

  void clear() { truncate(0); }

  /// Takes out `count` tokens from index `first` on, in every row. The later ones move down to
  /// their positions. A rolling cache refuses it.
  template <class E>
  void erase(Index first, Index count, const E& encoding) {
    using S = detail::ScalarToMove<E, T>;
    constexpr const char* call = "KvCache::erase";
    const auto& hooks = detail::hooks_of<S>(encoding);
    detail::erase_pass<S>(call, handle_.state(call), rows(), first, count, hooks);
  }

  /// Copies out as many tokens as `k` and `v` have room for, from index `first` on. Their shapes
  /// are as for `append`, and the keys are as stored: see keys_encoded().
  template <StorageScalar K, StorageScalar V>
  void read(const View<K>& k, const View<V>& v, Index first = 0) const {
    static_assert(!std::is_const_v<K> && !std::is_const_v<V>, "read: k and v must be writable");
    handle_.read("KvCache::read", rows(), first, k, v);
  }

  /// The stream must be binary. The label, of up to 4096 bytes, may name the model and the layer.
  void save(std::ostream& out, std::string_view label = {}) const {
    handle_.save("KvCache::save", rows(), out, label);
  }

  /// Replaces what the cache held, and refuses a file with another label. It reads just what `save`
  /// wrote, so layers can share a stream.
  void load(std::istream& in, std::string_view label = {}) {
    handle_.load("KvCache::load", rows(), in, label);
  }

 private:
  friend const detail::CacheHandle<>& handle_of(const KvCache& self) { return self.handle_; }

  detail::SequenceIds rows() const { return {0, handle_.facts().shape.batch}; }
  detail::SequenceFacts any_row() const {
    return handle_.find(0).value_or(detail::SequenceFacts{});
  }

  detail::CacheHandle<> handle_;
};

/// Attention over all that a cache holds. By default the queries are those of its last tokens. It
/// is refused if a query should see a token that rolling has dropped or that overflowed T. `q` is
/// {batch, heads, queries, dim}, and `out` {batch, heads, queries, value_dim}.
template <StorageScalar Q, class T, StorageScalar Out, class E>
void attention(const View<Q>& q, const KvCache<T>& cache, const View<Out>& out, const E& encoding,
               const AttentionOptions& options = {}) {
  static_assert(!std::is_const_v<Out>, "attention: out must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  detail::cached_forward_pass<S>({"attention", q, cache}, hooks, options,
                                 detail::StorageProducts<S>::template of_cache<Q, T, Out>(), out);
}

/// The bytes of Workspace that these queries would use, however full the cache becomes.
template <StorageScalar Q, class T, class E>
std::size_t workspace_size(const View<Q>& q, const KvCache<T>& cache, const E& encoding,
                           const AttentionOptions& options = {}) {
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  return detail::cached_forward_bytes<S>({"workspace_size", q, cache}, hooks, options);
}

}  // namespace posenc
