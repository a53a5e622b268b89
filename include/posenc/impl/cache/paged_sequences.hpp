// The state of a PagedKvCache: its store, and what it knows of each sequence. The operations in the
// neighbouring files do all that can fail before they change anything that is held.
#pragma once

#include <unordered_map>

#include "posenc/arguments/cache_options.hpp"
#include "posenc/impl/cache/draft_tree.hpp"
#include "posenc/impl/cache/key_transform.hpp"
#include "posenc/impl/cache/paged_store.hpp"
#include "posenc/impl/cache/sequence_positions.hpp"

namespace posenc::detail {

struct PagedSequence {
  PageTable table;
  SequencePositions positions;
  DraftTree drafts;
  KeyTransform transform;
  bool any_overflowed = false;  // Since it was last empty; it saves attention a search.

  Index size() const { return positions.size(); }
};

template <class T>
class PagedSequences {
 public:
  PagedSequences(const Shape& shape, const PagedKvCacheOptions& settings)
      : options(checked(shape, settings)),
        store(shape, options.value_dim.value_or(shape.dim), options.page_size) {}

  PagedSequences(const PagedSequences& other)
      : options(other.options), store(other.store), by_id(other.by_id) {}
  PagedSequences& operator=(const PagedSequences&) = delete;

  const PagedSequence* find(std::int64_t id) const {
    const auto found = by_id.find(id);
    return found == by_id.end() ? nullptr : &found->second;
  }

  const PagedSequence& get(const char* call, std::int64_t id) const {
    const PagedSequence* found = find(id);
    require(found != nullptr, call, ": there is no sequence ", id);
    return *found;
  }

  PagedSequence& get(const char* call, std::int64_t id) {
    return const_cast<PagedSequence&>(std::as_const(*this).get(call, id));
  }

  static void require_settled(const char* call, std::int64_t id, const PagedSequence& sequence) {
    require(!sequence.drafts.branches(), call, ": sequence ", id,
            " ends in a tree of drafts; accept a path of it first");
  }

  static void require_transform(const char* call, std::int64_t id, const PagedSequence& sequence,
                                const std::optional<Fingerprint>& fingerprint) {
    require(sequence.transform.suits(fingerprint), call, ": sequence ", id, "'s ",
            KeyTransform::advice);
  }

  static void require_sum(const char* call, std::int64_t id, Range freed, Index token) {
    require(token < freed.begin || token >= freed.end, call, ": the window frees token ", token,
            " of sequence ", id,
            ", whose sum of key_data is needed; keep more tokens with the "
            "window's rollback");
  }

  void require_pages(const char* call, Index needed) const {
    if (needed <= store.pool().free_pages()) return;
    fail<PoolFull>(call, ": the pool is full: this needs ", needed,
                   needed == 1 ? " more page of " : " more pages of ", store.page_size(),
                   " tokens, but ", store.pool().free_pages(), " of its ", store.pool().size(),
                   " are free");
  }

  static void require_distinct(const char* call, std::vector<std::int64_t> ids) {
    std::sort(ids.begin(), ids.end());
    const auto twice = std::adjacent_find(ids.begin(), ids.end());
    if (twice != ids.end()) fail(call, ": sequence ", *twice, " is repeated");
  }

  /// Returns how many tokens the step has.
  static Index checked_tokens(const char* call, std::span<const Chunk> step) {
    std::vector<std::int64_t> ids;
    Index tokens = 0;
    for (const Chunk& chunk : step) {
      require(chunk.tokens >= 0 && chunk.tokens <= max_elements - tokens, call,
              ": the chunk of sequence ", chunk.sequence, " has ", chunk.tokens,
              " tokens, but a step needs 0 to ", max_elements);
      tokens += chunk.tokens;
      if (chunk.tokens > 0 && step.size() > 1) ids.push_back(chunk.sequence);
    }
    require_distinct(call, std::move(ids));
    return tokens;
  }

  /// The size must have been checked.
  void cut(PagedSequence& sequence, Index size) {
    store.cut(sequence.table, size);
    sequence.drafts.drop_last(sequence.size() - size);
    sequence.positions.truncate(size);
    if (size == 0) sequence = {};
  }

  const PagedKvCacheOptions options;
  PagedStore<T> store;
  TokenWriter writer{store.shape().heads, std::max(store.shape().dim, store.value_dim())};

  /// The type waits for T, so that a program without this cache compiles no map.
  std::unordered_map<std::int64_t, std::conditional_t<sizeof(T) != 0, PagedSequence, T>> by_id;

 private:
  static PagedKvCacheOptions checked(const Shape& shape, const PagedKvCacheOptions& options) {
    constexpr const char* call = "PagedKvCache";
    require_shape(call, shape);
    require(shape.batch == 1, call, ": the batch is ", shape.batch,
            ", but must be 1, as all sequences share one pool of tokens");
    require(options.page_size > 0 && options.page_size <= max_dim, call, ": page_size is ",
            options.page_size, ", but must be in 1 to ", max_dim);
    if (!options.window) return options;
    const auto [keys, keep_first, rollback] = *options.window;
    require(keys > 0 && std::min(keep_first, rollback) >= 0 &&
                std::max({keys, keep_first, rollback}) <= max_elements,
            call, ": the window has ", keys, " keys, keep_first ", keep_first, " and rollback ",
            rollback, ", but needs at least 1, 0 and 0, and at most ", max_elements);
    return options;
  }
};

}  // namespace posenc::detail
