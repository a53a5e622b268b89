// One layer's keys and values for many sequences, in one pool of pages: paged attention.
//
//   PagedKvCache<Eigen::half> cache({.heads = 8, .tokens = pool_tokens, .dim = 128});
//   const std::vector<Chunk> step{{.sequence = 7, .tokens = 512}, {.sequence = 3, .tokens = 1}};
//   cache.append(step, k, v, encoding);
//   attention(q, cache, step, out, encoding, {.mask = Mask::causal()});
//
// A step is an array of chunks, a braced list of them, or a single one. Its tensors hold the
// chunks' tokens end to end, in a batch of 1. Only `append`, `fork`, `reorder` and `load` create a
// sequence. A call that fails, for any reason, changes nothing. A cache that has been moved from is
// empty, and refuses calls until it is assigned to.
#pragma once

#include "posenc/attention/cache_handle.hpp"

namespace posenc {

template <CacheStorage T>
class PagedKvCache {
 public:
  /// `shape` is {1, kv_heads, the pool's tokens, dim}. The tokens are rounded up to whole pages.
  explicit PagedKvCache(const Shape& shape, const PagedKvCacheOptions& options = {})
      : handle_({View<T>(), shape, options.value_dim.value_or(shape.dim), options.keys,
                 options.first_kv_head, std::nullopt, options.page_size, options.window}) {}

  /// The tokens that the pool has room for.
  Index capacity() const { return handle_.facts().shape.tokens; }
  /// The tokens that its free pages have room for.
  Index free_tokens() const { return handle_.facts().free_tokens; }
  Index page_size() const { return handle_.facts().page_size; }

  /// The ids, in rising order.
  std::vector<std::int64_t> sequences() const {
    return handle_.sequences("PagedKvCache::sequences");
  }
  bool contains(std::int64_t sequence) const { return handle_.find(sequence).has_value(); }

  /// The tokens appended and not removed. Those freed behind a window still count.
  Index size(std::int64_t sequence) const { return get("PagedKvCache::size", sequence).size; }

  /// The shape of the sequence's keys.
  Shape shape(std::int64_t sequence) const {
    Shape held = handle_.facts().shape;
    held.tokens = get("PagedKvCache::shape", sequence).size;
    return held;
  }

  /// The position that the sequence's next token gets by default, as `embed` needs it.
  Position next_position(std::int64_t sequence) const {
    return handle_.next_position("PagedKvCache::next_position", sequence);
  }

  /// Whether the sequence's first append stored its keys encoded, and not raw.
  bool keys_encoded(std::int64_t sequence) const {
    return get("PagedKvCache::keys_encoded", sequence).keys_encoded;
  }

  /// Whether the pool has the pages to append this step now.
  bool fits(detail::Items<Chunk> step) const { return handle_.fits("PagedKvCache::fits", step); }

  /// `k` is raw, and {1, kv_heads, tokens of the step, dim}; `v` has value_dim in place of dim. A
  /// step names a sequence at most once. Throws PoolFull unless it fits.
  template <StorageScalar K, StorageScalar V, class E>
  void append(detail::Items<Chunk> step, const View<K>& k, const View<V>& v, const E& encoding,
              const AppendOptions& options = {}) {
    using S = detail::ScalarOf<E, K>;
    constexpr const char* call = "PagedKvCache::append";
    const auto& hooks = detail::hooks_of<S>(encoding);
    detail::append_pass<S>(call, handle_.state(call), step, k, v, hooks, options);
  }

  /// Replaces what `to` held. The two share their pages until one writes to them.
  void fork(std::int64_t from, std::int64_t to) { fork(Fork{from, to}); }

  /// All at once: each target gets what its source held before the call.
  void fork(detail::Items<Fork> forks) { handle_.fork("PagedKvCache::fork", forks); }

  /// For beam search: the sequence of chunk i goes on from what that of chunk sources[i] held
  /// before the call.
  void reorder(detail::Items<Chunk> step, const Integers& sources) {
    handle_.reorder("PagedKvCache::reorder", step, sources);
  }

  /// Keeps the sequence's first `tokens`, from 0 to its size.
  void truncate(std::int64_t sequence, Index tokens) {
    handle_.truncate("PagedKvCache::truncate", {sequence}, tokens);
  }

  /// Of the drafts last appended, keeps the one with this index in its chunk, and its ancestors.
  /// -1 keeps none.
  void accept(std::int64_t sequence, Index last_draft) {
    handle_.accept("PagedKvCache::accept", sequence, last_draft);
  }

  /// Takes out `count` tokens from index `first` on, all within the sequence. The later ones move
  /// down to their positions.
  template <class E>
  void erase(std::int64_t sequence, Index first, Index count, const E& encoding) {
    using S = detail::ScalarToMove<E, T>;
    constexpr const char* call = "PagedKvCache::erase";
    const auto& hooks = detail::hooks_of<S>(encoding);
    detail::erase_pass<S>(call, handle_.state(call), {sequence}, first, count, hooks);
  }

  void remove(std::int64_t sequence) { handle_.remove("PagedKvCache::remove", sequence); }

  /// Removes every sequence.
  void clear() {
    for (const std::int64_t sequence : sequences()) remove(sequence);
  }

  /// Copies out as many tokens as `k` and `v` have room for, from index `first` on. Their shapes
  /// are as for `append`, and the keys are as stored: see keys_encoded(). Freed tokens are refused.
  template <StorageScalar K, StorageScalar V>
  void read(std::int64_t sequence, const View<K>& k, const View<V>& v, Index first = 0) const {
    static_assert(!std::is_const_v<K> && !std::is_const_v<V>, "read: k and v must be writable");
    handle_.read("PagedKvCache::read", {sequence}, first, k, v);
  }

  /// The stream must be binary. The label, of up to 4096 bytes, may name the model and the layer.
  void save(std::int64_t sequence, std::ostream& out, std::string_view label = {}) const {
    handle_.save("PagedKvCache::save", {sequence}, out, label);
  }

  /// Replaces what the sequence held, and refuses a file with another label. It reads just what
  /// `save` wrote, so layers can share a stream.
  void load(std::int64_t sequence, std::istream& in, std::string_view label = {}) {
    handle_.load("PagedKvCache::load", {sequence}, in, label);
  }

 private:
  friend const detail::CacheHandle<>& handle_of(const PagedKvCache& self) { return self.handle_; }

  detail::SequenceFacts get(const char* call, std::int64_t sequence) const {
    handle_.state(call);
    const std::optional<detail::SequenceFacts> found = handle_.find(sequence);
    require(found.has_value(), call, ": there is no sequence ", sequence);
    return *found;
  }

  detail::CacheHandle<> handle_;
};

/// `q` is {1, heads, tokens of the step, dim}, and `out` has value_dim in place of dim. Each
/// chunk's queries are those of its sequence's last tokens. With no mask, as in cross-attention,
/// there may be more of them than tokens. The call is refused if one should see a token that has
/// been freed, or that overflowed T.
template <StorageScalar Q, class T, StorageScalar Out, class E>
void attention(const View<Q>& q, const PagedKvCache<T>& cache, detail::Items<Chunk> step,
               const View<Out>& out, const E& encoding, const AttentionOptions& options = {}) {
  static_assert(!std::is_const_v<Out>, "attention: out must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  detail::cached_forward_pass<S>({"attention", q, cache, step}, hooks, options,
                                 detail::StorageProducts<S>::template of_cache<Q, T, Out>(), out);
}

/// The bytes of Workspace that a step with such chunks would use, however long its sequences grow
/// and whatever they share. They need not exist yet.
template <StorageScalar Q, class T, class E>
std::size_t workspace_size(const View<Q>& q, const PagedKvCache<T>& cache,
                           detail::Items<Chunk> step, const E& encoding,
                           const AttentionOptions& options = {}) {
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  return detail::cached_forward_bytes<S>({"workspace_size", q, cache, step}, hooks, options);
}

}  // namespace posenc
