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
#include "posenc/detail/base/buffer.hpp"
#include "posenc/detail/cache/positions.hpp"
#include "posenc/detail/forward/driver.hpp"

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
        staging_(Shape{1, shape.heads, block_size, std::max(shape.dim, value_dim())}),
        positions_(shape.batch, shape.tokens, ring_.kept) {}

  /// The tokens that it holds, and those that it can hold.
  Index size() const { return positions_.size(); }
  Index capacity() const { return shape_.tokens; }

  /// That of the keys it holds.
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

  using Tensor = detail::Tensor;
  using Range = detail::Range;

  static constexpr Index block_size = 16;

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
  void append_tensors(const Tensor& k, const Tensor& v, const detail::Hooks<S>& hooks,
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
    detail::check_tokens(call, Stage::keys, k.shape(), hooks, added, options_.first_kv_head);
    if (count == 0) return;

    positions_.append(added, count);
    if (old_size == 0 && options_.keys == KeyStorage::automatic)
      fingerprint_ = hooks.key_fingerprint();
    const Index dropped = old_size + count - size();
    ring_.evicted += dropped;

    Undo undo{this, dropped > 0 ? 0 : old_size};

    // The first tokens are kept raw as well, to be encoded afresh whenever rolling moves them.
    const Range new_kept{old_size, std::min(ring_.kept, size())};
    const Range moved{dropped > 0 ? 0 : new_kept.begin, new_kept.end};
    const Tensor raw_kept(raw_kept_.view());
    store<S>(k, 0, raw_kept, new_kept, nullptr);
    store<S>(raw_kept, moved.begin, keys_.view(), moved, &hooks);
    store<S>(v, 0, values_.view(), new_kept, nullptr);

    // Of the other new tokens, those that have not been dropped already.
    const Range window{std::max(ring_.kept, old_size - dropped), size()};
    const Index first_in_window = window.begin + dropped - old_size;
    store<S>(k, first_in_window, keys_.view(), window, &hooks);
    store<S>(v, first_in_window, values_.view(), window, nullptr);
    undo.cache = nullptr;
  }

  /// Copies tokens, from `first` on, to these indices. With hooks, they are keys.
  template <class S>
  void store(const Tensor& from, Index first, const Tensor& to, Range indices,
             const detail::Hooks<S>* hooks) {
    const Index width = from.shape().dim;
    S* staging = reinterpret_cast<S*>(staging_.view().data());
    const auto rows = [&](Index head) {
      return detail::Rows<S>{staging + head * block_size * width, width};
    };
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      for (Index index = indices.begin, count = 0; index < indices.end; index += count) {
        count = std::min({block_size, indices.end - index, ring_.run_from(index)});
        for (Index head = 0; head < shape_.heads; ++head) {
          from.read({batch, head, first + index - indices.begin}, count, rows(head));
        }
        TokenTile<S> tile({.data = staging,
                           .heads = shape_.heads,
                           .tokens = count,
                           .dim = width,
                           .head_stride = block_size * width,
                           .token_stride = width,
                           .first_head = options_.first_kv_head.value_or(0),
                           .positions = positions_.source().run(batch).from(index)});
        if (hooks && keys_encoded()) hooks->encode_keys(tile);
        for (Index head = 0; head < shape_.heads; ++head) {
          const detail::Place place{batch, head, ring_.slot_of(index)};
          to.write(place, count, rows(head));
          if (hooks) measure(place, count, rows(head));
        }
      }
    }
  }

  /// Keeps the norms of keys as they were rounded, which bound their scores.
  template <class S>
  void measure(detail::Place place, Index count, detail::Rows<S> scratch) {
    Tensor(keys_.view()).read(place, count, scratch);
    float* norms = norms_.view().row(place.batch, place.head, place.token);
    for (Index i = 0; i < count; ++i)
      norms[i] = static_cast<float>(detail::simd::norm_of(scratch[i], shape_.dim));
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
  /// Calls visit(problem) for attention over a cache.
  template <class Q, class T, class E, class Visit>
  static auto with_problem(const char* call, const View<Q>& q, const KvCache<T>& cache,
                           const E& encoding, const AttentionOptions& options, const Visit& visit) {
    using S = ScalarOf<E, Q>;
    const auto& hooks = hooks_of<S>(encoding);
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
    return visit(
        Problem<S>({call, q, cache.keys_.view(), cache.values_.view(), &cached}, hooks, options));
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
  detail::CacheAccess::with_problem(
      "attention", q, cache, encoding, options, [&]<class S>(const detail::Problem<S>& problem) {
        detail::forward_pass(problem, detail::StorageProducts<S>::template choose<Q, T, Out>(),
                             out);
      });
}

/// The bytes of Workspace that these queries would use, however full the cache becomes.
template <StorageScalar Q, class T, class E>
std::size_t workspace_size(const View<Q>& q, const KvCache<T>& cache, const E& encoding,
                           const AttentionOptions& options = {}) {
  return detail::CacheAccess::with_problem(
      "workspace_size", q, cache, encoding, options, [&](const auto& problem) {
        detail::Longest longest(problem);
        longest.keys = cache.capacity();
        return static_cast<std::size_t>(detail::forward_bytes(problem, longest));
      });
}

}  // namespace posenc
