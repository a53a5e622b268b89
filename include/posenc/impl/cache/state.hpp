// What both caches hold: a store of pages, and the sequences in it. A KvCache is the case where
// sequence b is row b of a batch, and has one page as large as the capacity.
//
// The operations in the neighbouring files do all that can fail before they change a sequence.
#pragma once

#include <unordered_map>

#include "posenc/attention/cache_handle.hpp"
#include "posenc/impl/cache/draft_tree.hpp"
#include "posenc/impl/cache/key_transform.hpp"
#include "posenc/impl/cache/paged_store.hpp"
#include "posenc/impl/cache/positions.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc::detail {

/// Encoded keys as they were stored before `erase` first moved them. Each later move starts from
/// these, so the roundings do not add up.
struct OriginalKeys {
  struct Copy {
    Copy(const TokenFormat& format, Index count, Index axes)
        : keys(format, count, Role::keys),
          ids(static_cast<std::size_t>(axes * count)),
          positions(PositionSource::of_reals(ids.data(), {1, axes}, count, count).run(0)) {}

    Owned<TokenRows> keys;
    std::vector<double> ids;
    PositionRun positions;
  };

  std::shared_ptr<const Copy> copy;
  Range tokens;

  /// Those from this index on have gone, or have been replaced.
  void cut(Index size) {
    tokens.end = std::min(tokens.end, size);
    if (tokens.empty()) *this = {};
  }
};

struct HeldSequence {
  PageTable table;
  SequencePositions positions;
  DraftTree drafts;
  KeyTransform transform;
  bool any_overflowed = false;  // Since it was last empty. It saves attention a search.

  /// The raw keys of the tokens that rolling keeps, as [head][token][dim]. They are encoded afresh
  /// whenever they move.
  std::vector<double> first_keys;
  OriginalKeys originals;

  Index size() const { return positions.size(); }
};

class CacheState {
 public:
  /// An append of up to this many tokens finds its scratch memory ready.
  static constexpr Index usual_append = 256;

  explicit CacheState(const CacheSettings& given)
      : settings(checked(given)),
        store({settings.type, shape().heads, shape().dim, settings.value_dim},
              is_batch() ? shape().batch : ceil_div(shape().tokens, *settings.page_size),
              settings.page_size.value_or(std::max<Index>(shape().tokens, 1)),
              settings.rolling ? std::optional(kept()) : std::nullopt),
        spare(usual_scratch()) {
    for (Index row = 0; is_batch() && row < shape().batch; ++row) by_id[row] = empty_sequence();
  }

  CacheState(const CacheState& other) : CacheState(other.settings) {
    by_id = other.by_id;
    Index longest = 0;
    for (const auto& [id, sequence] : by_id) longest = std::max(longest, slots_used(sequence));
    store.copy_from(other.store, longest);
  }

  const Shape& shape() const { return settings.shape; }
  bool is_batch() const { return !settings.page_size; }
  Index kept() const { return settings.rolling ? settings.rolling->keep_first : 0; }

  /// What identifies an encoding's forms of raw keys, if the cache keeps any.
  template <class S>
  std::optional<Fingerprint> forms_of(const Hooks<S>& hooks, Index first_kv_head) const {
    if (settings.keys == KeyStorage::raw || !hooks.uses(Stage::keys) || hooks.key_fingerprint())
      return std::nullopt;
    const std::optional<Fingerprint> encoding = hooks.form_fingerprint();
    if (!encoding) return std::nullopt;
    return encoding->with(first_kv_head).with(sizeof(S));
  }

  /// The cuts between the regions that transform keys in different ways.
  template <class S>
  static std::span<const Position> key_cuts(const Hooks<S>& hooks) {
    return hooks.chunk_size() == 0 ? hooks.cuts() : std::span<const Position>();
  }

  /// Makes room for an encoding's forms, so that attention need not allocate. Returns false if
  /// those of other encodings are in the way.
  template <class S>
  bool expect_forms(const Hooks<S>& hooks) const {
    const std::optional<Fingerprint> encoding = forms_of(hooks, settings.first_kv_head.value_or(0));
    return !encoding || store.forms.expect(*encoding, key_cuts(hooks));
  }

  /// The most slots that a sequence uses in any page.
  Index slots_used(const HeldSequence& sequence) const {
    return std::min(sequence.size() + sequence.table.evicted, store.page_size);
  }

  /// A row of a batch gets its memory at once, so that appending to it allocates nothing.
  HeldSequence empty_sequence() const {
    HeldSequence sequence;
    if (!is_batch()) return sequence;
    store.reserve(sequence.table, 1);
    sequence.positions.expect(store.page_size);
    sequence.first_keys.resize(static_cast<std::size_t>(shape().heads * kept() * shape().dim));
    return sequence;
  }

  View<double> first_keys(const HeldSequence& of) const {
    return head_major(const_cast<double*>(of.first_keys.data()),
                      {1, shape().heads, kept(), shape().dim});
  }

  const HeldSequence* find(std::int64_t id) const {
    const auto found = by_id.find(id);
    return found == by_id.end() ? nullptr : &found->second;
  }

  const HeldSequence& get(const char* call, std::int64_t id) const {
    const HeldSequence* found = find(id);
    require(found != nullptr, call, ": there is no sequence ", id);
    return *found;
  }

  HeldSequence& get(const char* call, std::int64_t id) {
    return const_cast<HeldSequence&>(std::as_const(*this).get(call, id));
  }

  /// The size must have been checked.
  void cut(HeldSequence& sequence, Index size) {
    store.cut(sequence.table, size);
    sequence.drafts.drop_last(sequence.size() - size);
    sequence.positions.truncate(size);
    sequence.originals.cut(size);
    if (size > 0) return;
    sequence.transform = {};
    sequence.any_overflowed = false;
  }

  static void require_settled(const char* call, std::int64_t id, const HeldSequence& sequence) {
    require(!sequence.drafts.branches(), call, ": sequence ", id,
            " ends in a tree of drafts; accept a path of it first");
  }

  static void require_transform(const char* call, std::int64_t id, const HeldSequence& sequence,
                                const std::optional<Fingerprint>& fingerprint) {
    require(sequence.transform.suits(fingerprint), call, ": sequence ", id,
            "'s keys were encoded in another way; use the encoding that they were appended with, "
            "or store them with KeyStorage::raw");
  }

  static void require_sum(const char* call, std::int64_t id, Range freed, Index token) {
    require(token < freed.begin || token >= freed.end, call, ": the window frees token ", token,
            " of sequence ", id,
            ", whose sum of key_data is needed; keep more tokens with the window's rollback");
  }

  void require_pages(const char* call, Index needed) const {
    if (needed <= store.pool().free_pages()) return;
    fail<PoolFull>(call, ": the pool is full: this needs ", needed,
                   needed == 1 ? " more page of " : " more pages of ", store.page_size,
                   " tokens, but ", store.pool().free_pages(), " of its ", store.pool().size(),
                   " are free");
  }

  /// It sorts the ids.
  static void require_distinct(const char* call, std::span<std::int64_t> ids) {
    std::sort(ids.begin(), ids.end());
    const auto twice = std::adjacent_find(ids.begin(), ids.end());
    if (twice != ids.end()) fail(call, ": sequence ", *twice, " is repeated");
  }

  /// Returns how many tokens the step has.
  static Index checked_tokens(const char* call, std::span<const Chunk> step, Scratch& scratch) {
    const auto ids = scratch.array<std::int64_t>(step.size() > 1 ? std::ssize(step) : 0);
    std::size_t named = 0;
    Index tokens = 0;
    for (const Chunk& chunk : step) {
      require(chunk.tokens >= 0 && chunk.tokens <= max_elements - tokens, call,
              ": the chunk of sequence ", chunk.sequence, " has ", chunk.tokens,
              " tokens, but a step needs 0 to ", max_elements);
      tokens += chunk.tokens;
      if (chunk.tokens > 0 && !ids.empty()) ids[named++] = chunk.sequence;
    }
    require_distinct(call, ids.first(named));
    return tokens;
  }

  const CacheSettings settings;
  PagedStore store;
  std::unordered_map<std::int64_t, HeldSequence> by_id;
  mutable Workspace spare;            // For the cache's own calls.
  std::vector<Centre> spare_centres;  // Empty. It lends its memory to keys that wait.

 private:
  /// Enough for the writer, for the keys that wait while a usual append drops others, and for the
  /// lists of its chunks. Only what is used costs any memory.
  std::size_t usual_scratch() const {
    const Index rows = is_batch() ? shape().batch : 1;
    const Index tokens = rows * (kept() + usual_append) + usual_append;
    const Index widest = std::max(shape().dim, settings.value_dim) + 2;
    const Index values = checked_product("the cache", {tokens, shape().heads + 1, widest});
    return static_cast<std::size_t>(8 * values + 512 * tokens);
  }

  static const CacheSettings& checked(const CacheSettings& settings) {
    const char* call = settings.page_size ? "PagedKvCache" : "KvCache";
    const auto [batch, heads, tokens, dim] = settings.shape;
    require_shape(call, settings.shape);
    require_shape(call, {batch, heads, tokens, settings.value_dim});
    if (const std::optional<Index> size = settings.page_size) {
      require(batch == 1, call, ": the batch is ", batch,
              ", but must be 1, as all sequences share one pool of tokens");
      require(*size > 0 && *size <= max_dim, call, ": page_size is ", *size,
              ", but must be in 1 to ", max_dim);
    }
    if (settings.rolling) {
      const Index kept = settings.rolling->keep_first;
      require(kept >= 0 && kept < tokens, call, ": keep_first is ", kept,
              ", but must be at least 0 and below the capacity of ", tokens);
    }
    if (settings.window) {
      const auto [keys, keep_first, rollback] = *settings.window;
      require(keys > 0 && std::min(keep_first, rollback) >= 0 &&
                  std::max({keys, keep_first, rollback}) <= max_elements,
              call, ": the window has ", keys, " keys, keep_first ", keep_first, " and rollback ",
              rollback, ", but needs at least 1, 0 and 0, and at most ", max_elements);
    }
    return settings;
  }
};

}  // namespace posenc::detail
