// Keys and values kept between decoding steps, in float, double, Eigen::half or Eigen::bfloat16.
//
//   KvCache<Eigen::half> cache({.heads = 8, .tokens = capacity, .dim = 128});
//   cache.append(k, v, encoding);
//   attention(q, cache, out, encoding, options);
//
// Keys are stored encoded where the encoding allows it. A call that is refused changes nothing.
// If a user's hook throws later than its `check`, an append that has dropped tokens empties the
// cache.
#pragma once

#include <optional>

#include "posenc/attention/encode.hpp"
#include "posenc/attention/forward.hpp"
#include "posenc/detail/base/buffer.hpp"
#include "posenc/detail/cache/positions.hpp"
#include "posenc/detail/cache/storage.hpp"
#include "posenc/detail/call/overlap.hpp"

#ifndef POSENC_COMPILED
#include "posenc/detail/cache/writer.hpp"
#endif

namespace posenc {

enum class KeyStorage {
  automatic,  ///< Encoded, unless the encoding has regions or depends on the length.
  raw,        ///< Encoded anew by each call, which is slower but lets the encoding change.
};

/// A full cache drops its oldest tokens but the first few, which then stand just before the oldest
/// that remains. No stored key is turned twice, so nothing drifts.
struct Rolling {
  Index keep_first = 0;
};

struct KvCacheOptions {
  /// Unset, values are as wide as keys.
  std::optional<Index> value_dim = {};
  KeyStorage keys = KeyStorage::automatic;
  /// Unset, appending to a full cache is an error.
  std::optional<Rolling> rolling = {};
  /// Says that the cache holds a slice of the model's KV heads, and where that starts.
  std::optional<Index> first_kv_head = {};
};

namespace detail {

struct CacheAccess;

}  // namespace detail

template <StorageScalar T>
class KvCache {
 public:
  /// `shape` is that of the keys, with the capacity as its tokens.
  explicit KvCache(const Shape& shape, const KvCacheOptions& options = {})
      : shape_(shape),
        options_(options),
        ring_{shape.tokens, checked_kept(shape, options)},
        keys_(shape),
        values_(resized(shape.tokens, options.value_dim.value_or(shape.dim))),
        norms_(resized(shape.tokens, 1)),
        raw_kept_(resized(ring_.kept, shape.dim)),
        staging_(Shape{1, shape.heads, detail::staged_tokens, std::max(shape.dim, value_dim())}),
        positions_(shape.batch, shape.tokens, ring_.kept) {}

  /// The tokens that it holds, and those that it can hold.
  Index size() const { return positions_.size(); }
  Index capacity() const { return shape_.tokens; }

  /// The shape of the keys that it holds.
  Shape shape() const { return resized(size(), shape_.dim); }

  /// The position that a sequence's next token gets by default, as `embed` needs it.
  Position next_position(Index sequence = 0) const {
    require(sequence >= 0 && sequence < shape_.batch,
            "KvCache::next_position: there is no sequence ", sequence, " in a batch of ",
            shape_.batch);
    return positions_.next(sequence);
  }

  /// The tokens that rolling has dropped.
  Index evicted() const { return ring_.evicted; }

  bool keys_encoded() const { return fingerprint_.has_value(); }

  /// Takes raw keys. By default each sequence's positions count on from its last, or from 0.
  template <StorageScalar K, StorageScalar V, class E>
  void append(const View<K>& k, const View<V>& v, const E& encoding,
              const Positions& positions = {}) {
    using S = detail::ScalarOf<E, K>;
    append_tensors<S>(k, v, detail::hooks_of<S>(encoding), source_of(positions));
  }

  /// Keeps the first `tokens` that it holds.
  void truncate(Index tokens) {
    require(tokens >= 0 && tokens <= size(), "KvCache::truncate: the length is ", tokens,
            ", but must be in 0 to ", size());
    require(evicted() == 0 || tokens == 0 || tokens >= ring_.kept,
            "KvCache::truncate: the length is ", tokens,
            ", but once the cache has rolled, its first ", ring_.kept, " tokens go together");
    shrink(tokens);
  }

  void clear() { truncate(0); }

 private:
  friend struct detail::CacheAccess;

  using AnyView = detail::AnyView;
  using Range = detail::Range;

  /// Takes back an append whose hook threw.
  struct Undo {
    KvCache* cache;
    Index size;

    ~Undo() {
      if (cache) cache->shrink(size);
    }
  };

  void shrink(Index tokens) {
    positions_.truncate(tokens);
    if (tokens > 0) return;
    ring_.evicted = 0;
    fingerprint_.reset();
  }

  static Index checked_kept(const Shape& shape, const KvCacheOptions& options) {
    if (!options.rolling) return 0;
    const Index kept = options.rolling->keep_first;
    require(kept >= 0 && kept < shape.tokens, "KvCache: keep_first is ", kept,
            ", but must be at least 0 and below the capacity of ", shape.tokens);
    return kept;
  }

  Shape resized(Index tokens, Index dim) const { return {shape_.batch, shape_.heads, tokens, dim}; }
  Index value_dim() const { return options_.value_dim.value_or(shape_.dim); }

  template <class S>
  void require_match(const char* call, const detail::Hooks<S>& hooks) const {
    require(!fingerprint_ || fingerprint_ == hooks.key_fingerprint(), call,
            ": the cache's keys were encoded in another way; use the encoding that they were "
            "appended with, or store them with KeyStorage::raw");
  }

  template <class S>
  void append_tensors(const AnyView& k, const AnyView& v, const detail::Hooks<S>& hooks,
                      const detail::PositionSource& given) {
    constexpr const char* call = "KvCache::append";
    const Index count = k.shape().tokens;
    const Index old_size = size();
    detail::require_same_shape(call, "k", k.shape(), resized(count, shape_.dim));
    detail::require_same_shape(call, "v", v.shape(), resized(count, value_dim()));
    require(options_.rolling || count <= capacity() - old_size, call,
            ": the cache is full: it holds ", old_size, " of ", capacity(),
            " tokens, and cannot take ", count, " more");
    require_match(call, hooks);
    const detail::PositionSource added = positions_.resolve(given, count);
    positions_.require_axes(added);
    detail::validate_tokens({call, Stage::keys, k, added, options_.first_kv_head}, hooks);
    if (count == 0) return;

    positions_.append(added, count);
    if (old_size == 0 && options_.keys == KeyStorage::automatic)
      fingerprint_ = hooks.key_fingerprint();
    const Index dropped = old_size + count - size();
    ring_.evicted += dropped;

    Undo undo{this, dropped > 0 ? 0 : old_size};

    store_kept(k, v, old_size, dropped > 0, hooks);
    // The other new tokens, less those that have been dropped already.
    const Range window{std::max(ring_.kept, old_size - dropped), size()};
    const Index first_in_window = window.begin + dropped - old_size;
    store_keys(k, first_in_window, window, hooks);
    copy<S>(v, first_in_window, values_.view(), window);
    undo.cache = nullptr;
  }

  /// The first tokens are kept raw as well, to be encoded afresh whenever rolling moves them.
  template <class S>
  void store_kept(const AnyView& k, const AnyView& v, Index old_size, bool moved,
                  const detail::Hooks<S>& hooks) {
    const Range added{old_size, std::min(ring_.kept, size())};
    copy<S>(k, 0, raw_kept_.view(), added);
    copy<S>(v, 0, values_.view(), added);
    const Range stale{moved ? 0 : added.begin, added.end};
    store_keys(raw_kept_.view(), stale.begin, stale, hooks);
  }

  template <class S>
  void store_keys(const AnyView& from, Index first, Range indices, const detail::Hooks<S>& hooks) {
    for_each_move(first, indices, [&](detail::TokenMove move, Index index) {
      detail::write_keys(storage(), from, move, positions_.source().run(move.to.batch).from(index),
                         hooks);
    });
  }

  template <class S>
  void copy(const AnyView& from, Index first, const AnyView& to, Range indices) {
    for_each_move(first, indices, [&](detail::TokenMove move, Index) {
      detail::copy_tokens<S>(storage(), from, to, move);
    });
  }

  /// Sends a source's tokens, from `first` on, to the slots of these indices. Calls
  /// visit(move, its first index) for each run of slots.
  template <class Visit>
  void for_each_move(Index first, Range indices, const Visit& visit) const {
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      for (Index index = indices.begin; index < indices.end;) {
        const Index count = std::min(indices.end - index, ring_.run_from(index));
        visit({{batch, 0, first + index - indices.begin}, {batch, 0, ring_.slot_of(index)}, count},
              index);
        index += count;
      }
    }
  }

  detail::CacheStorage storage() {
    return {.keys = keys_.view(),
            .norms = norms_.view(),
            .staging = staging_.view().data(),
            .first_head = options_.first_kv_head.value_or(0),
            .encodes_keys = keys_encoded()};
  }

  Shape shape_;
  KvCacheOptions options_;
  detail::Ring ring_;
  detail::Buffer<T> keys_;
  detail::Buffer<T> values_;
  detail::Buffer<float> norms_;
  detail::Buffer<double> raw_kept_;
  detail::Buffer<double> staging_;
  detail::CachePositions positions_;
  std::optional<Fingerprint> fingerprint_;  // Set while the stored keys are encoded.
};

namespace detail {

struct CacheAccess {
  /// Calls visit(tensors, hooks) for attention over a cache.
  template <class Q, class T, class E, class Visit>
  static auto with_call(const char* call, const View<Q>& q, const KvCache<T>& cache,
                        const E& encoding, const AttentionOptions& options, const Visit& visit) {
    using S = ScalarOf<E, Q>;
    const Hooks<S>& hooks = hooks_of<S>(encoding);
    require(!source_of(options.key_positions).given, call,
            ": key_positions is set, but a cache holds its keys' positions; give them to append");
    require(!options.keys_encoded && !options.pages && !layout_of(options.key_sequences).offsets,
            call,
            ": keys_encoded, pages and packed key_sequences are for your own cache, not a KvCache");
    cache.template require_match<S>(call, hooks);
    const CachedKeys cached{cache.ring_,
                            cache.size(),
                            cache.options_.rolling.has_value(),
                            cache.keys_encoded(),
                            cache.positions_.source(),
                            cache.norms_.view()};
    return visit(CallTensors{call, q, cache.keys_.view(), cache.values_.view(), &cached}, hooks);
  }

  template <class T>
  static Index window(const KvCache<T>& cache) {
    return cache.size() - cache.ring_.kept;
  }
};

}  // namespace detail

/// Attention over all that a cache holds. By default the queries are those of its last tokens.
template <StorageScalar Q, class T, StorageScalar Out, class E>
void attention(const View<Q>& q, const KvCache<T>& cache, const View<Out>& out, const E& encoding,
               const AttentionOptions& options = {}) {
  static_assert(!std::is_const_v<Out>, "attention: out must be writable");
  const Index window = detail::CacheAccess::window(cache);
  require(cache.evicted() == 0 || window == 0 || q.shape().tokens <= window,
          "attention: there are ", q.shape().tokens,
          " queries, but the rolling cache holds only its last ", window,
          " tokens; append and attend in shorter pieces");
  detail::CacheAccess::with_call(
      "attention", q, cache, encoding, options,
      [&]<class S>(const detail::CallTensors& tensors, const detail::Hooks<S>& hooks) {
        detail::forward_pass(tensors, hooks, options,
                             detail::StorageProducts<S>::template choose<Q, T, Out>(), out);
      });
}

/// The bytes of Workspace that these queries would use, however full the cache becomes.
template <StorageScalar Q, class T, class E>
std::size_t workspace_size(const View<Q>& q, const KvCache<T>& cache, const E& encoding,
                           const AttentionOptions& options = {}) {
  return detail::CacheAccess::with_call("workspace_size", q, cache, encoding, options,
                                        [&](const detail::CallTensors& tensors, const auto& hooks) {
                                          return detail::forward_bytes(tensors, hooks, options,
                                                                       cache.capacity());
                                        });
}

}  // namespace posenc
