// One layer's keys and values for many sequences, in one pool of pages: paged attention.
//
//   PagedKvCache<Eigen::half> cache({.heads = 8, .tokens = pool_tokens, .dim = 128});
//   const std::vector<Chunk> step{{.sequence = 7, .tokens = 512}, {.sequence = 3, .tokens = 1}};
//   cache.append(step, k, v, encoding);
//   attention(q, cache, step, out, encoding, {.mask = Mask::causal()});
//
// The tensors hold the chunks' tokens end to end, in a batch of 1. Only `append`, `fork` and `load`
// create a sequence. A call that fails changes no sequence.
#pragma once

#include <memory>

#include "posenc/attention/kv_cache.hpp"
#include "posenc/impl/cache/paged_append.hpp"
#include "posenc/impl/cache/paged_edits.hpp"
#include "posenc/impl/cache/paged_file.hpp"
#include "posenc/impl/cache/paged_step.hpp"

#ifndef POSENC_COMPILED
#include "posenc/impl/forward/paged.hpp"
#endif

namespace posenc {

template <CacheStorage T>
class PagedKvCache {
 public:
  /// `shape` is {1, kv_heads, the pool's tokens, dim}. The tokens are rounded up to whole pages.
  explicit PagedKvCache(const Shape& shape, const PagedKvCacheOptions& options = {})
      : state_(std::make_unique<State>(shape, options)) {}

  PagedKvCache(const PagedKvCache& other)
      : state_(other.state_ ? std::make_unique<State>(*other.state_) : nullptr) {}
  PagedKvCache& operator=(const PagedKvCache& other) { return *this = PagedKvCache(other); }

  /// The other refuses calls until it is assigned to.
  PagedKvCache(PagedKvCache&&) noexcept = default;
  PagedKvCache& operator=(PagedKvCache&&) noexcept = default;

  /// The tokens that the pool has room for.
  Index capacity() const { return state().store.shape().tokens; }
  /// The tokens that its free pages have room for.
  Index free_tokens() const {
    return state().store.pool().free_pages() * state().store.page_size();
  }

  bool contains(std::int64_t sequence) const { return state().find(sequence) != nullptr; }

  /// The tokens appended and not removed. Those freed behind a window still count.
  Index size(std::int64_t sequence) const {
    return state().get("PagedKvCache::size", sequence).size();
  }

  /// The position that the sequence's next token gets by default, as `embed` needs it.
  Position next_position(std::int64_t sequence) const {
    constexpr const char* call = "PagedKvCache::next_position";
    const detail::PagedSequence& held = state().get(call, sequence);
    State::require_settled(call, sequence, held);
    return held.positions.next();
  }

  /// Whether the pool has the pages to append this step now.
  bool fits(std::span<const Chunk> step) const {
    State::checked_tokens("PagedKvCache::fits", step);
    return detail::pages_for_step(state(), step) <= state().store.pool().free_pages();
  }

  /// `k` is raw, and {1, kv_heads, tokens of the step, dim}; `v` has value_dim in place of dim. A
  /// step names a sequence at most once. Throws PoolFull unless it fits.
  template <StorageScalar K, StorageScalar V, class E>
  void append(std::span<const Chunk> step, const View<K>& k, const View<V>& v, const E& encoding,
              const AppendOptions& options = {}) {
    using S = detail::ScalarOf<E, K>;
    const auto& hooks = detail::hooks_of<S>(encoding);
    detail::PagedAppend<T, S>(state(), hooks).run(step, k, v, options);
  }

  /// Replaces what `to` held. The two share their pages until one writes to them.
  void fork(std::int64_t from, std::int64_t to) {
    const Fork one{from, to};
    fork({&one, 1});
  }

  /// All at once, as beam search needs: each target gets what its source held before the call.
  void fork(std::span<const Fork> forks) { edit("PagedKvCache::fork").fork(forks); }

  /// Keeps the sequence's first `tokens`, from 0 to its size.
  void truncate(std::int64_t sequence, Index tokens) {
    edit("PagedKvCache::truncate").truncate(sequence, tokens);
  }

  /// Of the drafts last appended, keeps the one with this index in its chunk, and its ancestors.
  /// -1 keeps none.
  void accept(std::int64_t sequence, Index last_draft) {
    edit("PagedKvCache::accept").accept(sequence, last_draft);
  }

  /// Takes out `count` tokens from index `first` on, all within the sequence. The later ones move
  /// down to their positions, which costs encoded keys one more rounding.
  template <class E>
  void erase(std::int64_t sequence, Index first, Index count, const E& encoding) {
    using S = detail::ScalarOf<E, std::conditional_t<std::same_as<T, double>, double, float>>;
    edit("PagedKvCache::erase")
        .template erase<S>(sequence, first, count, detail::hooks_of<S>(encoding));
  }

  void remove(std::int64_t sequence) { edit("PagedKvCache::remove").remove(sequence); }

  /// The stream must be binary.
  void save(std::int64_t sequence, std::ostream& out) const {
    detail::save_sequence(state(), sequence, out);
  }

  /// Replaces what the sequence held. It reads just what `save` wrote, so layers can share a
  /// stream.
  void load(std::int64_t sequence, std::istream& in) {
    detail::load_sequence(state(), sequence, in);
  }

 private:
  using State = detail::PagedSequences<T>;

  friend const State& state_of(const PagedKvCache& self) { return self.state(); }

  State& state() const {
    require(state_ != nullptr,
            "PagedKvCache: the cache has been moved from; assign it another first");
    return *state_;
  }

  detail::PagedEdits<T> edit(const char* call) { return {state(), call}; }

  std::unique_ptr<State> state_;
};

/// `q` is {1, heads, tokens of the step, dim}, and `out` has value_dim in place of dim. Each
/// chunk's queries are those of its sequence's last tokens. The call is refused if one should see a
/// token that has been freed, or that overflowed T.
template <StorageScalar Q, class T, StorageScalar Out, class E>
void attention(const View<Q>& q, const PagedKvCache<T>& cache, std::span<const Chunk> step,
               const View<Out>& out, const E& encoding, const AttentionOptions& options = {}) {
  static_assert(!std::is_const_v<Out>, "attention: out must be writable");
  using S = detail::ScalarOf<E, Q>;
  const detail::Hooks<S>& hooks = detail::hooks_of<S>(encoding);
  const detail::PagedStep<T> tensors("attention", state_of(cache), step, q, hooks, options);
  detail::paged_pass(tensors.tensors(), hooks, options,
                     detail::StorageProducts<S>::template choose<Q, T, Out>(), out);
}

}  // namespace posenc
