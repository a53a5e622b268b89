// What a PagedKvCache does to tokens that it holds already: fork, truncate, accept and erase.
#pragma once

#include "posenc/impl/cache/paged_sequences.hpp"

namespace posenc::detail {

/// Tokens on their way to an earlier place in their sequence.
template <class T>
struct MovedTokens {
  MovedTokens(const PagedStore<T>& store, Index count, Index axis_count)
      : tokens({1, store.shape().heads, count, store.shape().dim}, store.value_dim(),
               store.tokens().data.layout()),
        size(count),
        axes(axis_count),
        ids(static_cast<std::size_t>(axes * size)) {}

  Position& position(Index token, Index axis) { return ids.data()[axis * size + token]; }
  PositionRun positions() const {
    return PositionSource::of_ids(ids.data(), {1, axes}, size, size).run(0);
  }

  KeysAndValues<T> tokens;
  Index size;
  Index axes;
  std::vector<Position> ids;
};

template <class T>
class PagedEdits {
 public:
  PagedEdits(PagedSequences<T>& cache, const char* call) : cache_(cache), call_(call) {}

  /// Every source is read before any target is replaced.
  void fork(std::span<const Fork> forks) {
    std::vector<std::int64_t> targets;
    decltype(cache_.by_id) copies;
    for (const auto [from, to] : forks) {
      const PagedSequence& source = cache_.get(call_, from);
      targets.push_back(to);
      if (from != to) copies.emplace(to, source);
    }
    cache_.require_distinct(call_, std::move(targets));
    // With room for them, moving the copies in allocates nothing.
    const std::size_t most = cache_.by_id.size() + copies.size();
    if (most >= cache_.by_id.bucket_count()) cache_.by_id.reserve(2 * most);
    for (const auto& [id, copy] : copies) cache_.store.share(copy.table);
    for (const auto& [id, copy] : copies) {
      if (cache_.find(id)) remove(id);
    }
    cache_.by_id.merge(copies);
  }

  void remove(std::int64_t id) {
    cache_.cut(cache_.get(call_, id), 0);
    cache_.by_id.erase(id);
  }

  void truncate(std::int64_t id, Index tokens) {
    PagedSequence& sequence = cache_.get(call_, id);
    require(tokens >= 0 && tokens <= sequence.size(), call_, ": the length is ", tokens,
            ", but must be in 0 to ", sequence.size());
    require_window(id, sequence, tokens, tokens);
    cache_.cut(sequence, tokens);
  }

  void accept(std::int64_t id, Index last) {
    PagedSequence& sequence = cache_.get(call_, id);
    const Index drafts = sequence.drafts.size();
    require(drafts > 0, call_, ": sequence ", id, " has no drafts; append them with parents");
    require(last >= -1 && last < drafts, call_, ": the last draft is ", last,
            ", but must be in -1 to ", drafts - 1);
    const std::vector<Index> path = sequence.drafts.path_to(last);
    const Index first_draft = sequence.size() - drafts;
    Index in_place = 0;
    while (in_place < std::ssize(path) && path.data()[in_place] == in_place) ++in_place;
    MovedTokens<T> moved(cache_.store, std::ssize(path) - in_place, sequence.positions.axes());
    for (Index i = 0; i < moved.size; ++i) {
      const Index token = first_draft + path.data()[in_place + i];
      moved.tokens.copy_tokens(cache_.store.tokens(),
                               {0, cache_.store.slot_of(sequence.table, token), i, 1});
      for (Index axis = 0; axis < moved.axes; ++axis)
        moved.position(i, axis) = sequence.positions.run().at(token, axis);
    }
    replace_end(sequence, first_draft + in_place, moved);
  }

  template <class S>
  void erase(std::int64_t id, Index first, Index count, const Hooks<S>& hooks) {
    PagedSequence& sequence = cache_.get(call_, id);
    require(first >= 0 && count >= 0 && first <= sequence.size() - count, call_, ": ", count,
            " tokens from ", first, " were asked for, but sequence ", id, " has ", sequence.size());
    cache_.require_settled(call_, id, sequence);
    cache_.require_transform(call_, id, sequence, hooks.key_fingerprint());
    if (count == 0) return;
    const Range later{first + count, sequence.size()};
    require(later.empty() || later.begin >= sequence.table.freed.end, call_, ": sequence ", id,
            " has freed its tokens up to ", sequence.table.freed.end,
            ", and they cannot move; the span must reach that far, but ends at ", later.begin);
    require_window(id, sequence, first, sequence.size() - count);

    // The first of the later tokens takes the position of the first that goes.
    const PositionRun old = sequence.positions.run();
    MovedTokens<T> moved(cache_.store, later.size(), old.axes);
    for (Index axis = 0; axis < moved.axes; ++axis) {
      for (Index i = 0; i < moved.size; ++i) {
        moved.position(i, axis) =
            old.at(later.begin + i, axis) + old.at(first, axis) - old.at(later.begin, axis);
        PositionBounds::require_in_range(call_, moved.position(i, axis));
      }
    }
    cache_.store.for_each_move(sequence.table, later, 0, [&](TokenMove move) {
      moved.tokens.copy_tokens(cache_.store.tokens(), {0, move.to, move.from, move.count});
    });
    if (moved.tokens.data.layout().summed && moved.size > 0)
      take_out_of_sums(id, sequence, {first, later.begin}, moved);
    const bool overflows =
        sequence.transform.encodes() && shift(moved, old.from(later.begin), hooks);
    replace_end(sequence, first, moved);
    sequence.any_overflowed |= overflows;
  }

 private:
  /// Where a sequence keeps its first tokens and ends at a new size, the next token's window must
  /// still be held.
  void require_window(std::int64_t id, const PagedSequence& sequence, Index kept,
                      Index size) const {
    const Range freed = sequence.table.freed;
    const Index behind = cache_.options.window ? cache_.options.window->keys - 1 : 0;
    require(freed.empty() || kept <= freed.begin || std::min(kept, size - behind) >= freed.end,
            call_, ": sequence ", id, " has freed its tokens from ", freed.begin, " up to ",
            freed.end, ", which the window would reach again; keep more of them with the window's ",
            "rollback, or feed the sequence anew");
  }

  /// The later tokens' running sums lose what the erased ones added.
  void take_out_of_sums(std::int64_t id, const PagedSequence& sequence, Range erased,
                        const MovedTokens<T>& moved) const {
    const View<double>& held = cache_.store.tokens().data.view();
    const auto sum_before = [&](Index token, Index head, Index column) {
      cache_.require_sum(call_, id, sequence.table.freed, token - 1);
      if (token == 0) return 0.0;
      return held.row(0, head, cache_.store.slot_of(sequence.table, token - 1))[column];
    };
    for (Index line = 0; line < held.shape().heads * held.shape().dim; ++line) {
      const Index head = line / held.shape().dim, c = line % held.shape().dim;
      const double lost = sum_before(erased.end, head, c) - sum_before(erased.begin, head, c);
      for (Index i = 0; i < moved.size; ++i) moved.tokens.data.view().row(0, head, i)[c] -= lost;
    }
  }

  /// Moves encoded keys from their old positions to their new ones. Returns whether any overflowed.
  template <class S>
  bool shift(MovedTokens<T>& moved, const PositionRun& old, const Hooks<S>& hooks) {
    if (moved.size == 0) return false;
    require(hooks.uses(Stage::key_shift), call_,
            ": this encoding cannot move its keys; store them with KeyStorage::raw");
    std::vector<Position> ids = moved.ids;
    for (Index i = 0; i < std::ssize(ids); ++i)
      ids.data()[i] -= old.at(i % moved.size, i / moved.size);
    const IdLayout layout{.axes = moved.axes};  // nvcc garbles this list as an argument.
    const auto shifts = PositionSource::of_ids(ids.data(), layout, moved.size, moved.size);
    const TokenStore<T>& keys = moved.tokens.keys;
    const std::optional<Index> first_head = cache_.options.first_kv_head;
    validate_tokens({call_, Stage::key_shift, keys.view, shifts, first_head}, hooks);
    TokenStore<T> shifted(keys.view.shape());
    const bool overflows = cache_.writer.write(
        keys.view, shifted, {.count = moved.size},
        std::optional(KeyEncoding<S>{hooks, shifts.run(0), first_head.value_or(0), true}));
    for (Index i = 0; i < keys.view.shape().heads * moved.size; ++i) {
      const Place place{0, i / moved.size, i % moved.size};
      if (keys.norm(place) == overflowed) shifted.norm(place) = overflowed;
    }
    moved.tokens.keys = std::move(shifted);
    return overflows;
  }

  /// Keeps a sequence's first tokens, and puts the moved ones after them.
  void replace_end(PagedSequence& sequence, Index kept, const MovedTokens<T>& moved) {
    PagedStore<T>& store = cache_.store;
    PageTable& table = sequence.table;
    if (moved.size == 0) {
      cache_.cut(sequence, kept);
    } else {
      const Range tokens{kept, kept + moved.size};
      const Index page = store.open_page(table, kept);
      const bool copies = page >= 0 && store.pool().owners(page) > 1;
      cache_.require_pages(call_, store.pages_for(tokens.end, {}) - store.pages_for(kept, {}) +
                                      copies - store.gain_from_cut(table, kept));
      SequencePositions positions = sequence.positions;
      positions.truncate(kept);
      positions.append(moved.positions(), moved.size);
      table.pages.reserve(table.pages.size() + 1);  // The tokens may span one more page now.

      store.cut(table, kept);
      store.open(table, tokens);
      store.for_each_move(table, tokens, 0,
                          [&](TokenMove move) { store.tokens().copy_tokens(moved.tokens, move); });
      sequence.positions = std::move(positions);
    }
    sequence.drafts = {};
  }

  PagedSequences<T>& cache_;
  const char* call_;
};

}  // namespace posenc::detail
