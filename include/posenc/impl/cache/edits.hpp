// What a cache does to tokens that it holds already: fork, truncate, accept and erase.
#pragma once

#include "posenc/impl/cache/state.hpp"
#include "posenc/impl/cache/writer.hpp"
#include "posenc/impl/call/token_validation.hpp"

namespace posenc::detail {

/// A sequence's first tokens, and copies of some later ones that are to follow them.
struct NewEnding {
  NewEnding(const CacheState& cache, HeldSequence& held, Index kept, Index count)
      : sequence(held),
        tokens{kept, kept + count},
        axes(held.positions.axes()),
        moved(cache.store.format, count, cache.store.tokens().data.layout),
        ids(static_cast<std::size_t>(axes * count)) {}

  double& position(Index token, Index axis) { return ids.data()[axis * tokens.size() + token]; }

  PositionRun moved_positions() const {
    return PositionSource::of_reals(ids.data(), {1, axes}, tokens.size(), tokens.size()).run(0);
  }

  HeldSequence& sequence;
  Range tokens;  // The new indices of the moved tokens.
  Index axes;
  Owned<Tokens> moved;
  std::vector<double> ids;
  std::optional<OriginalKeys> originals;
  bool any_overflowed = false;
};

class Edits {
 public:
  Edits(CacheState& cache, const char* call) : cache_(cache), store_(cache.store), call_(call) {}

  /// Every source is read before any target is replaced.
  void fork(std::span<const Fork> forks) {
    std::vector<std::int64_t> targets;
    decltype(cache_.by_id) copies;
    for (const auto [from, to] : forks) {
      const HeldSequence& source = cache_.get(call_, from);
      targets.push_back(to);
      if (from != to) copies.emplace(to, source);
    }
    cache_.require_distinct(call_, targets);
    // With room for them, moving the copies in allocates nothing.
    const std::size_t most = cache_.by_id.size() + copies.size();
    if (most >= cache_.by_id.bucket_count()) cache_.by_id.reserve(2 * most);
    for (const auto& [id, copy] : copies) store_.share(copy.table);
    for (const auto& [id, copy] : copies) {
      if (cache_.find(id)) remove(id);
    }
    cache_.by_id.merge(copies);
    // A row of a batch writes anywhere in its page, so it needs one of its own at once.
    for (std::size_t i = 0; cache_.is_batch() && i < targets.size(); ++i) {
      HeldSequence& row = cache_.get(call_, targets[i]);
      store_.unshare(row.table, cache_.slots_used(row));
    }
  }

  void remove(std::int64_t id) {
    cache_.cut(cache_.get(call_, id), 0);
    cache_.by_id.erase(id);
  }

  void truncate(std::int64_t id, Index tokens) {
    HeldSequence& sequence = cache_.get(call_, id);
    require(tokens >= 0 && tokens <= sequence.size(), call_, ": the length is ", tokens,
            ", but must be in 0 to ", sequence.size());
    require(sequence.table.evicted == 0 || tokens == 0 || tokens >= cache_.kept(), call_,
            ": the length is ", tokens, ", but once the cache has rolled, its first ",
            cache_.kept(), " tokens go together");
    require_window(id, sequence, tokens, tokens);
    cache_.cut(sequence, tokens);
  }

  void accept(std::int64_t id, Index last) {
    HeldSequence& sequence = cache_.get(call_, id);
    const Index drafts = sequence.drafts.size(), first_draft = sequence.size() - drafts;
    require(drafts > 0, call_, ": sequence ", id, " has no drafts; append them with parents");
    require(last >= -1 && last < drafts, call_, ": the last draft is ", last,
            ", but must be in -1 to ", drafts - 1);
    const std::vector<Index> path = sequence.drafts.path_to(last);
    Index in_place = 0;
    while (in_place < std::ssize(path) && path.data()[in_place] == in_place) ++in_place;
    NewEnding ending(cache_, sequence, first_draft + in_place, std::ssize(path) - in_place);
    for (Index i = 0; i < ending.tokens.size(); ++i) {
      const Index token = first_draft + path.data()[in_place + i];
      ending.moved.copy(store_.tokens(), {0, store_.slot_of(sequence.table, token), i, 1});
      for (Index axis = 0; axis < ending.axes; ++axis)
        ending.position(i, axis) = sequence.positions.run().real(token, axis);
    }
    replace(ending, prepare(ending));
  }

  template <class S>
  void erase(SequenceIds ids, Index first, Index count, const Hooks<S>& hooks) {
    require(!cache_.settings.rolling, call_,
            ": a rolling cache drops tokens by itself, and erases none");
    std::vector<std::unique_ptr<NewEnding>> endings;
    std::vector<SequencePositions> positions;
    for (Index i = 0; i < ids.count; ++i) {
      const std::int64_t id = ids.first + i;
      HeldSequence& sequence = cache_.get(call_, id);
      require(first >= 0 && count >= 0 && first <= sequence.size() - count, call_, ": ", count,
              " tokens from ", first, " were asked for, but sequence ", id, " has ",
              sequence.size());
      cache_.require_settled(call_, id, sequence);
      cache_.require_transform(call_, id, sequence, hooks.key_fingerprint());
      if (count == 0) continue;
      NewEnding& ending = *endings.emplace_back(without(id, sequence, {first, first + count}));
      if (sequence.transform.encodes() && !ending.tokens.empty()) shift(ending, count, hooks);
      positions.push_back(prepare(ending));
    }
    for (std::size_t i = 0; i < endings.size(); ++i) replace(*endings[i], std::move(positions[i]));
  }

 private:
  /// Where a sequence keeps its first tokens and ends at a new size, the next token's window must
  /// still be held.
  void require_window(std::int64_t id, const HeldSequence& sequence, Index kept, Index size) const {
    const Range freed = sequence.table.freed;
    const Index behind = cache_.settings.window ? cache_.settings.window->keys - 1 : 0;
    require(freed.empty() || kept <= freed.begin || std::min(kept, size - behind) >= freed.end,
            call_, ": sequence ", id, " has freed its tokens from ", freed.begin, " up to ",
            freed.end, ", which the window would reach again; keep more of them with the window's ",
            "rollback, or feed the sequence anew");
  }

  /// The first of the later tokens takes the position of the first that goes.
  std::unique_ptr<NewEnding> without(std::int64_t id, HeldSequence& sequence, Range erased) const {
    const Range later{erased.end, sequence.size()};
    require(later.empty() || later.begin >= sequence.table.freed.end, call_, ": sequence ", id,
            " has freed its tokens up to ", sequence.table.freed.end,
            ", and they cannot move; the span must reach that far, but ends at ", later.begin);
    require_window(id, sequence, erased.begin, sequence.size() - erased.size());
    auto ending = std::make_unique<NewEnding>(cache_, sequence, erased.begin, later.size());
    const PositionRun old = sequence.positions.run();
    for (Index axis = 0; axis < ending->axes; ++axis) {
      for (Index i = 0; i < later.size(); ++i) {
        const double gap = old.real(erased.end, axis) - old.real(erased.begin, axis);
        ending->position(i, axis) = old.real(later.begin + i, axis) - gap;
        PositionBounds::require_in_range(call_, ending->position(i, axis));
      }
    }
    store_.for_each_move(sequence.table, later, {}, [&](TokenMove move) {
      ending->moved.copy(store_.tokens(), {0, move.to, move.from, move.count});
    });
    if (ending->moved.data.layout.summed && !later.empty()) take_out_of_sums(id, erased, *ending);
    return ending;
  }

  /// The later tokens' running sums lose what the erased ones added.
  void take_out_of_sums(std::int64_t id, Range erased, const NewEnding& ending) const {
    const DataRows& held = store_.tokens().data;
    const PageTable& table = ending.sequence.table;
    const auto sum_before = [&](Index token, Index head, Index column) {
      cache_.require_sum(call_, id, table.freed, token - 1);
      return token == 0 ? 0 : held.row(head, store_.slot_of(table, token - 1))[column];
    };
    for (Index line = 0; line < store_.format.heads * held.layout.width; ++line) {
      const Index head = line / held.layout.width, c = line % held.layout.width;
      const double lost = sum_before(erased.end, head, c) - sum_before(erased.begin, head, c);
      for (Index i = 0; i < ending.tokens.size(); ++i) ending.moved.data.row(head, i)[c] -= lost;
    }
  }

  /// The originals of all the tokens that have ever moved, once `erased` more have gone.
  OriginalKeys originals_after(const NewEnding& ending, Index erased) const {
    const HeldSequence& sequence = ending.sequence;
    const OriginalKeys& old = sequence.originals;
    const Index first = ending.tokens.begin, freed_end = sequence.table.freed.end;
    const Index first_held = first >= freed_end ? freed_end : 0;
    const Range tokens{old.copy ? std::clamp(old.tokens.begin, first_held, first) : first,
                       ending.tokens.end};
    const Index size = tokens.size();
    const auto copy = std::make_shared<OriginalKeys::Copy>(store_.format, size, ending.axes);
    for (Index i = 0; i < size; ++i) {
      const Index token = tokens.begin + i + (tokens.begin + i < first ? 0 : erased);
      const Index number = token - old.tokens.begin;
      const bool has_moved = number >= 0 && number < old.tokens.size();
      copy->keys.copy(has_moved ? old.copy->keys : store_.tokens().keys,
                      {0, has_moved ? number : store_.slot_of(sequence.table, token), i, 1});
      const PositionRun at =
          has_moved ? old.copy->positions.from(number) : sequence.positions.run().from(token);
      for (Index axis = 0; axis < ending.axes; ++axis)
        copy->ids.data()[axis * size + i] = at.real(0, axis);
    }
    return {copy, tokens};
  }

  /// Moves encoded keys from their original positions to their new ones.
  template <class S>
  void shift(NewEnding& ending, Index erased, const Hooks<S>& hooks) const {
    require(hooks.uses(Stage::key_shift), call_,
            ": this encoding cannot move its keys; store them with KeyStorage::raw");
    const OriginalKeys& originals = ending.originals.emplace(originals_after(ending, erased));
    const Index first = ending.tokens.begin - originals.tokens.begin, size = ending.tokens.size();
    std::vector<double> ids = ending.ids;
    for (Index i = 0; i < std::ssize(ids); ++i)
      ids.data()[i] -= originals.copy->positions.real(first + i % size, i / size);
    const IdLayout layout{.axes = ending.axes};  // nvcc garbles this list as an argument.
    const auto shifts = PositionSource::of_reals(ids.data(), layout, size, size);
    const TokenRows &from = originals.copy->keys, &to = ending.moved.keys;
    const std::optional<Index> first_head = cache_.settings.first_kv_head;
    validate_tokens({call_, Stage::key_shift, to.rows.view(), shifts, first_head}, hooks);
    Scratch scratch(&cache_.spare);
    const typename TokenWriter<S>::Keys keys{
        Stage::key_shift, shifts.run(0),
        store_.keys_before(ending.sequence.table, ending.tokens.begin)};
    ending.any_overflowed = TokenWriter<S>(store_.format, first_head, hooks, scratch)
                                .write(from.rows, to, {0, first, 0, size}, &keys);
    for (Index i = 0; i < store_.format.heads * size; ++i) {
      if (from.norm(i / size, first + i % size) == overflowed)
        to.norm(i / size, i % size) = overflowed;
    }
  }

  /// Does all that could make `replace` fail, and returns the sequence's new positions.
  SequencePositions prepare(const NewEnding& ending) const {
    PageTable& table = ending.sequence.table;
    const auto [kept, size] = ending.tokens;
    if (!ending.tokens.empty()) {
      cache_.require_pages(call_, store_.pages_for(size) - store_.pages_for(kept) +
                                      (store_.shared_page_at(table, kept) >= 0) -
                                      store_.gain_from_cut(table, kept));
      store_.expect(ending.moved.keys);
      table.pages.reserve(table.pages.size() + 1);  // The tokens may span one more page now.
    }
    SequencePositions positions(ending.sequence.positions.run(), kept, forgotten_of(table.freed));
    positions.append(ending.moved_positions(), ending.tokens.size());
    return positions;
  }

  void replace(const NewEnding& ending, SequencePositions positions) {
    HeldSequence& sequence = ending.sequence;
    const KeyTransform transform = sequence.transform;
    const bool any_overflowed = sequence.any_overflowed || ending.any_overflowed;
    sequence.drafts.drop_last(sequence.size());
    cache_.cut(sequence, ending.tokens.begin);
    if (ending.tokens.empty()) return;
    store_.open(sequence.table, ending.tokens);
    store_.for_each_move(sequence.table, ending.tokens, {},
                         [&](TokenMove move) { store_.tokens().copy(ending.moved, move); });
    sequence.positions = std::move(positions);
    sequence.transform = transform;
    sequence.any_overflowed = any_overflowed;
    if (ending.originals) sequence.originals = *ending.originals;
  }

  CacheState& cache_;
  PagedStore& store_;
  const char* call_;
};

template <class S>
void erase_pass(const char* call, CacheState& cache, SequenceIds ids, Index first, Index count,
                const Hooks<S>& hooks) {
  Edits(cache, call).erase(ids, first, count, hooks);
}

}  // namespace posenc::detail
