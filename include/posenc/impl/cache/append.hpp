// Appends tokens to a cache. Of all that changes memory, only encoding the keys, and giving them a
// centre, can fail. So they go first, either to slots that no sequence holds or, if the append
// frees, drops or copies tokens to make room, to scratch memory where they wait.
#pragma once

#include "posenc/impl/cache/state.hpp"
#include "posenc/impl/cache/writer.hpp"
#include "posenc/impl/call/token_validation.hpp"

namespace posenc::detail {

/// The tokens that a sequence has freed once its next append has begun.
inline Range freed_by_append(const CacheState& cache, const HeldSequence& sequence) {
  const Range freed = sequence.table.freed;
  if (!cache.settings.window) return freed;
  const CacheWindow& window = *cache.settings.window;
  const Range behind{freed.empty() ? window.keep_first : freed.begin,
                     sequence.size() - window.rollback - (window.keys - 1)};
  return behind.size() > freed.size() ? behind : freed;
}

/// What appending a step does to the pool.
struct StepPages {
  StepPages(const CacheState& cache, std::span<const Chunk> step, Scratch& scratch) {
    const PagedStore& store = cache.store;
    // Calls leave(page) for each page that a sequence frees, or replaces by a copy.
    const auto count = [&](FunctionRef<void(Index)> leave) {
      needed = 0;
      for (const auto [id, tokens] : step) {
        const HeldSequence* held = tokens > 0 ? cache.find(id) : nullptr;
        const Index size = held ? held->size() : 0;
        needed += store.pages_for(size + tokens) - store.pages_for(size);
        if (!held) continue;
        for (const Index page : store.pages_freed_by(held->table, freed_by_append(cache, *held)))
          leave(page);
        if (const Index page = store.shared_page_at(held->table, size); page >= 0) {
          leave(page);
          ++needed;
        }
      }
    };
    count([&](Index) { ++left; });
    if (left == 0) return;
    const std::span<Index> pages = scratch.array<Index>(left);
    auto end = pages.begin();
    count([&](Index page) { *end++ = page; });
    // A page that all its owners leave comes free, or serves the last of them without a copy.
    std::sort(pages.begin(), end);
    for (auto page = pages.begin(); page != end;) {
      const auto next = std::upper_bound(page, end, *page);
      needed -= next - page == store.pool().owners(*page);
      page = next;
    }
  }

  Index needed = 0;  // How many fewer pages are free afterwards.
  Index left = 0;    // How often a sequence leaves a page.
};

template <class S>
class Append {
 public:
  Append(const char* call, CacheState& cache, const AnyView& k, const AnyView& v,
         const Hooks<S>& hooks, const AppendOptions& options)
      : call_(call), cache_(cache), k_(k), v_(v), hooks_(hooks), options_(options) {}

  /// Takes back what a failed append has taken.
  ~Append() {
    for (const Part& part : parts_) {
      if (!part.held) continue;
      store_.cut(part.held->table, part.held->size());
      if (part.is_new) cache_.by_id.erase(part.id);
    }
  }

  /// A batch has no step: each row takes all the tokens of its row of k.
  void run(std::span<const Chunk> step) {
    const Shape& shape = cache_.shape();
    const Index tokens =
        cache_.is_batch() ? k_.shape().tokens : cache_.checked_tokens(call_, step, scratch_);
    require(k_.shape().tokens == tokens, call_, ": k has the shape ", k_.shape(),
            ", but the step's chunks add up to ", tokens, " tokens");
    require_same_shape(call_, "k", k_.shape(), {shape.batch, shape.heads, tokens, shape.dim});
    require_same_shape(call_, "v", v_.shape(),
                       {shape.batch, shape.heads, tokens, store_.format.value_dim});
    given_.require_fit(call_, "positions", shape.batch, tokens);
    require(!options_.parents || !cache_.is_batch(), call_,
            ": parents is set, but a tree of drafts needs a PagedKvCache");
    require(!options_.parents || options_.parents.size() == tokens, call_, ": there are ",
            options_.parents.size(), " parents for ", tokens, " tokens");
    plan(step);
    const bool keys_wait = require_room(step);
    const PositionSource positions = given_.listed ? PositionSource(given_) : counted();
    const DataLayout layout = validate_with_encoding(positions);
    if (parts_.empty()) return;

    store_.replace_data(store_.data_for(layout));
    for (Part& part : parts_) reserve(part, positions);
    if (stores_raw_keys_ && !cache_.expect_forms(hooks_)) {
      store_.forms.clear();
      cache_.expect_forms(hooks_);
    }
    const TokenWriter<S> writer(store_.format, cache_.settings.first_kv_head, hooks_, scratch_);
    if (keys_wait) return run_with_waiting_keys(writer);
    for (Part& part : parts_) {
      store_.open(part.held->table, part.recent);
      store_.for_each_move(
          part.held->table, part.recent, part.first_recent(), [&](const TokenMove& move) {
            write_keys(writer, part, k_, part.positions.from(move.from - part.tokens.begin),
                       store_.tokens().keys, move,
                       part.held->size() + move.from - part.tokens.begin);
          });
    }
    for (Part& part : parts_) commit(writer, part);
  }

 private:
  /// What one sequence takes.
  struct Part {
    std::int64_t id = 0;
    Index row = 0;  // Of k.
    Range tokens;   // In that row.
    HeldSequence* held = nullptr;
    bool is_new = false;
    KeyTransform transform;
    Position next_position = 0;
    PositionRun positions = {};
    Index dropped = 0;  // By rolling.
    Range recent = {};  // Where the new tokens end up, but for any that rolling keeps or drops.
    bool any_overflowed = false;

    Location first_recent() const { return {row, 0, tokens.end - recent.size()}; }
  };

  void plan(std::span<const Chunk> step) {
    const std::optional<Fingerprint> fingerprint = hooks_.key_fingerprint();
    const Index count = cache_.is_batch() ? k_.shape().batch : std::ssize(step);
    const std::span<Part> room = scratch_.array<Part>(count);
    for (Index i = 0, first = 0; i < count; ++i) {
      const auto [id, tokens] = cache_.is_batch() ? Chunk{i, k_.shape().tokens} : step.data()[i];
      if (tokens == 0) continue;
      Part& part = *new (&room[parts_.size()]) Part;
      part.id = id;
      part.row = cache_.is_batch() ? i : 0;
      part.tokens = {first, first + tokens};
      part.held = const_cast<HeldSequence*>(cache_.find(id));
      const Index size = part.held ? part.held->size() : 0;
      if (size > 0) {
        continue_from(*part.held, fingerprint, part);
      } else if (cache_.settings.keys != KeyStorage::raw) {
        part.transform = KeyTransform(fingerprint);
      }
      if (cache_.settings.rolling)
        part.dropped = std::max<Index>(size + tokens - store_.page_size, 0);
      part.recent = {part.dropped > 0 ? std::max(cache_.kept(), size - part.dropped) : size,
                     size + tokens - part.dropped};
      for (Index token = 0; options_.parents && token < tokens; ++token) {
        const Index parent = options_.parents[first + token];
        require(parent >= -1 && parent < token, call_, ": token ", token, " of sequence ", id,
                " has the parent ", parent, ", but needs -1 or an earlier token of its chunk");
      }
      stores_raw_keys_ = stores_raw_keys_ && !part.transform.encodes();
      parts_ = room.first(parts_.size() + 1);
      first += cache_.is_batch() ? 0 : tokens;
    }
  }

  void continue_from(const HeldSequence& held, const std::optional<Fingerprint>& fingerprint,
                     Part& part) const {
    cache_.require_settled(call_, part.id, held);
    cache_.require_transform(call_, part.id, held, fingerprint);
    const Index axes = given_.layout.axes, held_axes = held.positions.axes();
    require(axes == held_axes || std::min(axes, held_axes) == 1, call_, ": the positions have ",
            axes, " axes, but those of sequence ", part.id, " have ", held_axes);
    if (!given_.given) part.next_position = held.positions.next(call_, part.id);
    part.transform = held.transform;
  }

  /// Returns whether held tokens have to make way.
  bool require_room(std::span<const Chunk> step) {
    if (parts_.empty()) return false;
    if (cache_.is_batch()) {
      const Part& any = parts_.front();
      require(any.recent.end <= cache_.shape().tokens, call_, ": the cache is full: it holds ",
              any.recent.begin, " of ", cache_.shape().tokens, " tokens, and cannot take ",
              any.tokens.size(), " more");
      return any.dropped > 0;
    }
    const StepPages pages(cache_, step, scratch_);
    cache_.require_pages(call_, pages.needed);
    return pages.left > 0;
  }

  /// Each chunk counts on from its sequence's last token, and a draft from its parent.
  PositionSource counted() {
    const auto start_of = [&](const Part& of) {
      return given_.given ? given_.start : of.next_position;
    };
    const Position start = parts_.empty() ? 0 : start_of(parts_.front());
    const auto counts_from_start = [&](const Part& part) {
      return part.tokens.begin == 0 && start_of(part) == start;
    };
    if (!options_.parents && std::all_of(parts_.begin(), parts_.end(), counts_from_start))
      return {.given = true, .start = start};
    const Index rows = k_.shape().batch, tokens = k_.shape().tokens;
    double* all = scratch_.array<double>(rows * tokens).data();
    for (const Part& part : parts_) {
      double* ids = all + part.row * tokens + part.tokens.begin;
      const auto first = static_cast<double>(start_of(part));
      for (Index i = 0; i < part.tokens.size(); ++i)
        ids[i] = previous(part, i) < 0 ? first : ids[previous(part, i)] + 1;
    }
    return PositionSource::of_reals(all, {rows, 1}, tokens, tokens);
  }

  /// The token of the chunk that this one follows, or -1.
  Index previous(const Part& part, Index token) const {
    return options_.parents ? options_.parents[part.tokens.begin + token] : token - 1;
  }

  DataLayout validate_with_encoding(const PositionSource& positions) const {
    validate_tokens({.name = call_,
                     .stage = Stage::keys,
                     .x = k_,
                     .positions = positions,
                     .first_head = cache_.settings.first_kv_head,
                     .stores_raw_keys = stores_raw_keys_},
                    hooks_);
    const DataLayout layout =
        DataLayout::of_append(call_, hooks_.token_data(), options_.key_data, k_.shape());
    if (!store_.is_empty()) store_.tokens().data.layout.require_same(call_, layout);
    // A running sum goes on from that of the sequence's last token.
    for (const Part& part : parts_) {
      if (!layout.summed || !part.held) continue;
      cache_.require_sum(call_, part.id, freed_by_append(cache_, *part.held),
                         part.held->size() - 1);
    }
    return layout;
  }

  void reserve(Part& part, const PositionSource& positions) {
    if (!part.held) {
      part.held = &cache_.by_id[part.id];
      part.is_new = true;
    }
    part.positions = positions.run(part.row, part.tokens.begin);
    store_.reserve(part.held->table, part.recent.end);
    part.held->positions.reserve(part.positions, part.tokens.size());
    if (options_.parents) part.held->drafts.reserve(part.tokens.size());

    const Index size = part.held->size();
    for (Index token = size; token < std::min(cache_.kept(), size + part.tokens.size()); ++token) {
      const View<double> raw = cache_.first_keys(*part.held);
      for (Index line = 0; line < raw.shape().heads * raw.shape().dim; ++line) {
        const Index head = line / raw.shape().dim, c = line % raw.shape().dim;
        raw.row(0, head, token)[c] = k_.value(Location{part.row, head, token - size}, c);
      }
    }
  }

  void run_with_waiting_keys(const TokenWriter<S>& writer) {
    const Index kept = cache_.kept();
    Index count = 0;
    for (const Part& part : parts_) count += kept + part.recent.size();
    // The cache's own scratch memory should not grow to the size of a prompt.
    Scratch for_long_append;
    Scratch& memory = k_.shape().tokens > CacheState::usual_append ? for_long_append : scratch_;
    const auto waiting = memory.make<TokenRows>(store_.format, count, Role::keys);
    waiting.rows.swap_centres(cache_.spare_centres);
    Index next = 0;
    for (Part& part : parts_) {
      // They stand just before the oldest token that stays, so they can share its centre.
      const Index next_to = kept + part.dropped < part.held->size() ? kept + part.dropped + 1 : 0;
      if (kept > 0)
        write_keys(writer, part, cache_.first_keys(*part.held), moved_first_positions(part),
                   waiting, {0, 0, next, kept}, next_to);
      const Index first = part.first_recent().token;
      write_keys(writer, part, k_, part.positions.from(first - part.tokens.begin), waiting,
                 {part.row, first, next + kept, part.recent.size()}, part.held->size());
      next += kept + part.recent.size();
    }
    store_.expect(waiting);

    // Nothing fails from here on.
    for (const Part& part : parts_)
      store_.free_behind(part.held->table, freed_by_append(cache_, *part.held));
    next = 0;
    for (Part& part : parts_) {
      PageTable& table = part.held->table;
      store_.open(table, {part.held->size(), part.recent.end});
      commit(writer, part);
      for (const Range tokens : std::array{Range{0, kept}, part.recent}) {
        store_.for_each_move(table, tokens, {0, 0, next}, [&](const TokenMove& move) {
          store_.tokens().keys.copy(waiting, move);
        });
        next += tokens.size();
      }
    }
    waiting.rows.swap_centres(cache_.spare_centres);
    cache_.spare_centres.clear();
  }

  /// The tokens that rolling keeps move up by the gap that the dropped ones leave.
  PositionRun moved_first_positions(const Part& part) {
    const SequencePositions& held = part.held->positions;
    const Index kept = cache_.kept(), axes = std::max(held.axes(), part.positions.axes);
    double* ids = scratch_.array<double>(axes * kept).data();
    for (Index axis = 0; axis < axes; ++axis) {
      const auto at = [&](Index i) {
        return i < held.size() ? held.run().real(i, axis)
                               : part.positions.real(i - held.size(), axis);
      };
      const double gap = at(kept + part.dropped) - at(kept);
      for (Index i = 0; i < kept; ++i) ids[axis * kept + i] = at(i) + gap;
    }
    return PositionSource::of_reals(ids, {1, axes}, kept, kept).run(0);
  }

  /// The move's tokens follow this many of their sequence.
  void write_keys(const TokenWriter<S>& writer, Part& part, const AnyView& from,
                  const PositionRun& positions, const TokenRows& to, const TokenMove& move,
                  Index earlier) const {
    const typename TokenWriter<S>::Keys keys{part.transform.encodes() ? Stage::keys : Stage::none,
                                             positions,
                                             store_.keys_before(part.held->table, earlier)};
    part.any_overflowed |= writer.write(from, to, move, &keys);
  }

  /// Writes all but the keys, and makes the tokens count.
  void commit(const TokenWriter<S>& writer, Part& part) {
    HeldSequence& held = *std::exchange(part.held, nullptr);
    const Index size = held.size();
    if (options_.key_data) write_data(part, held);
    held.table.evicted += part.dropped;
    const auto write_values = [&](const TokenMove& move) {
      part.any_overflowed |= writer.write(v_, store_.tokens().values, move);
    };
    if (part.dropped > 0)
      store_.for_each_move(held.table, {size, cache_.kept()}, {part.row, 0, 0}, write_values);
    store_.for_each_move(held.table, part.recent, part.first_recent(), write_values);

    if (cache_.settings.window) store_.free_behind(held.table, freed_by_append(cache_, held));
    held.positions.append(part.positions, part.tokens.size());
    held.positions.forget(forgotten_of(held.table.freed));
    if (part.dropped > 0) held.positions.evict(cache_.kept(), part.dropped);
    if (held.originals.copy && held.originals.tokens.end <= held.table.freed.end)
      held.originals = {};
    held.drafts.assign(options_.parents, options_.parents ? part.tokens : Range{});
    held.transform = part.transform;
    store_.forget_far_forms(held.table, held.size(), part.tokens.size());
    held.any_overflowed |= part.any_overflowed;
  }

  /// Tokens that rolling drops at once pass through their slots too, since the sums count them.
  void write_data(const Part& part, const HeldSequence& held) const {
    const DataRows& data = store_.tokens().data;
    const auto slot_of = [&](Index i) { return store_.slot_of(held.table, held.size() + i); };
    for (Index i = 0; i < part.tokens.size(); ++i) {
      const bool follows = data.layout.summed && held.size() + previous(part, i) >= 0;
      data.write(view_of(options_.key_data), part.row, part.tokens.begin + i, slot_of(i),
                 follows ? slot_of(previous(part, i)) : -1);
    }
  }

  const char* call_;
  CacheState& cache_;
  PagedStore& store_ = cache_.store;
  const AnyView& k_;
  const AnyView& v_;
  const Hooks<S>& hooks_;
  const AppendOptions& options_;
  const CallPositions given_ = source_of(options_.positions);
  Scratch scratch_{&cache_.spare};
  std::span<Part> parts_;
  bool stores_raw_keys_ = true;
};

template <class S>
void append_pass(const char* call, CacheState& cache, std::span<const Chunk> step, const AnyView& k,
                 const AnyView& v, const Hooks<S>& hooks, const AppendOptions& options) {
  Append<S>(call, cache, k, v, hooks, options).run(step);
}

}  // namespace posenc::detail
