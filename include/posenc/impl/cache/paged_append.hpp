// Appends a step to a PagedKvCache. New tokens go to slots that no sequence holds yet, and count
// only once all of them have been written.
#pragma once

#include "posenc/impl/cache/paged_sequences.hpp"
#include "posenc/impl/call/overlap.hpp"

namespace posenc::detail {

/// The tokens that a sequence has freed once its next append has begun.
template <class T>
Range freed_by_append(const PagedSequences<T>& cache, const PagedSequence& sequence) {
  const Range freed = sequence.table.freed;
  if (!cache.options.window) return freed;
  const CacheWindow& window = *cache.options.window;
  const Range behind{freed.empty() ? window.keep_first : freed.begin,
                     sequence.size() - window.rollback - (window.keys - 1)};
  return behind.size() > freed.size() ? behind : freed;
}

/// How many fewer pages are free after a step.
template <class T>
Index pages_for_step(const PagedSequences<T>& cache, std::span<const Chunk> step) {
  const PagedStore<T>& store = cache.store;
  Index needed = 0;
  std::vector<Index> left;  // Pages that a sequence frees, or replaces by a copy.
  for (const Chunk& chunk : step) {
    const PagedSequence* held = chunk.tokens > 0 ? cache.find(chunk.sequence) : nullptr;
    const Index size = held ? held->size() : 0;
    needed += store.pages_for(size + chunk.tokens, {}) - store.pages_for(size, {});
    if (!held) continue;
    const auto freed = store.pages_freed_by(held->table, freed_by_append(cache, *held));
    left.insert(left.end(), freed.begin(), freed.end());
    if (const Index page = store.open_page(held->table, size);
        page >= 0 && store.pool().owners(page) > 1) {
      left.push_back(page);
      ++needed;
    }
  }
  // A page that all its owners leave comes free, or serves the last of them without a copy.
  std::sort(left.begin(), left.end());
  for (auto page = left.begin(); page != left.end();) {
    const auto next = std::upper_bound(page, left.end(), *page);
    needed -= next - page == store.pool().owners(*page);
    page = next;
  }
  return needed;
}

template <class T, class S>
class PagedAppend {
 public:
  PagedAppend(PagedSequences<T>& cache, const Hooks<S>& hooks) : cache_(cache), hooks_(hooks) {}
  PagedAppend(const PagedAppend&) = delete;

  /// Takes back what a failed append has taken.
  ~PagedAppend() {
    for (const Part& part : parts_) {
      if (!part.sequence) continue;
      cache_.store.cut(part.sequence->table, part.sequence->size());
      if (part.sequence->size() == 0 && part.is_new) cache_.by_id.erase(part.id);
    }
  }

  void run(std::span<const Chunk> step, const AnyView& k, const AnyView& v,
           const AppendOptions& options) {
    const Index tokens = cache_.checked_tokens(call, step);
    const Shape& shape = cache_.store.shape();
    require(k.shape().tokens == tokens, call, ": k has the shape ", k.shape(),
            ", but the step's chunks add up to ", tokens, " tokens");
    require_same_shape(call, "k", k.shape(), {1, shape.heads, tokens, shape.dim});
    require_same_shape(call, "v", v.shape(), {1, shape.heads, tokens, cache_.store.value_dim()});
    require(!options.parents || options.parents.size() == tokens, call, ": there are ",
            options.parents.size(), " parents for ", tokens, " tokens");
    const CallPositions given = source_of(options.positions);
    given.require_fit(call, "positions", 1, tokens);
    plan(step, options.parents, given.layout.axes);
    cache_.require_pages(call, pages_for_step(cache_, step));
    const PositionSource positions = given.listed ? PositionSource(given) : counted(given, tokens);
    const auto is_raw = [](const Part& part) { return !part.transform.encodes(); };
    validate_tokens({.name = call,
                     .stage = Stage::keys,
                     .x = k,
                     .positions = positions,
                     .first_head = cache_.options.first_kv_head,
                     .stores_raw_keys = std::all_of(parts_.begin(), parts_.end(), is_raw)},
                    hooks_);
    const DataLayout layout =
        DataLayout::of_append(call, hooks_.token_data(), options.key_data, k.shape());
    cache_.store.tokens().data.require_takes(call, layout, cache_.store.is_empty());
    if (layout.summed) require_last_sums();
    cache_.store.make_room_for(layout);
    reserve(positions);
    for (const Part& part : parts_)
      cache_.store.free_behind(part.sequence->table, freed_by_append(cache_, *part.sequence));
    for (Part& part : parts_) write(part, k, v, positions.run(0));
    for (Index i = 0; options.key_data && i < std::ssize(parts_); ++i)
      write_data(parts_.data()[i], view_of(options.key_data), options.parents);
    for (Part& part : parts_) commit(part, positions.run(0, part.tokens.begin));
  }

 private:
  static constexpr const char* call = "PagedKvCache::append";

  struct Part {
    std::int64_t id = 0;
    Range tokens;  // Of the step.
    bool is_new = false;
    Position next_position = 0;
    KeyTransform transform;
    DraftTree drafts = {};
    PagedSequence* sequence = nullptr;
    bool any_overflowed = false;
  };

  void plan(std::span<const Chunk> step, const Integers& parents, Index axes) {
    const std::optional<Fingerprint> fingerprint = hooks_.key_fingerprint();
    const KeyTransform usual(cache_.options.keys == KeyStorage::raw ? std::nullopt : fingerprint);
    parts_.reserve(step.size());
    Index first = 0;
    for (const auto [id, count] : step) {
      if (count == 0) continue;
      const PagedSequence* held = cache_.find(id);
      Part part{id, {first, first + count}, held == nullptr, 0, usual};
      first += count;
      if (held && held->size() > 0) {
        cache_.require_settled(call, id, *held);
        cache_.require_transform(call, id, *held, fingerprint);
        const Index held_axes = held->positions.axes();
        require(axes == held_axes || std::min(axes, held_axes) == 1, call, ": the positions have ",
                axes, " axes, but those of sequence ", id, " have ", held_axes);
        part.next_position = held->positions.next();
        part.transform = held->transform;
      }
      if (parents) part.drafts = DraftTree(call, id, parents, part.tokens);
      parts_.push_back(std::move(part));
    }
  }

  /// A draft stands one after its parent.
  PositionSource counted(const PositionSource& given, Index tokens) {
    ids_.reserve(static_cast<std::size_t>(tokens));
    for (const Part& part : parts_) {
      const Position start = given.given ? given.start : part.next_position;
      for (Index i = 0; i < part.tokens.size(); ++i)
        ids_.push_back(start + (part.drafts.size() > 0 ? part.drafts.depth(i) : i));
    }
    return PositionSource::of_ids(ids_.data(), {}, tokens, tokens);
  }

  void reserve(const PositionSource& positions) {
    for (Part& part : parts_) {
      PagedSequence& sequence = cache_.by_id[part.id];
      part.sequence = &sequence;
      cache_.store.reserve(sequence.table, sequence.size() + part.tokens.size());
      sequence.positions.reserve(positions.run(0, part.tokens.begin), part.tokens.size());
    }
  }

  void write(Part& part, const AnyView& k, const AnyView& v, const PositionRun& positions) {
    PagedStore<T>& store = cache_.store;
    const Range tokens{part.sequence->size(), part.sequence->size() + part.tokens.size()};
    store.open(part.sequence->table, tokens);
    store.for_each_move(part.sequence->table, tokens, part.tokens.begin, [&](TokenMove move) {
      std::optional<KeyEncoding<S>> encoding;
      if (part.transform.encodes()) {
        encoding.emplace(KeyEncoding<S>{hooks_, positions.from(move.from),
                                        cache_.options.first_kv_head.value_or(0)});
      }
      part.any_overflowed |= cache_.writer.write(k, store.tokens().keys, move, encoding);
      part.any_overflowed |= cache_.writer.template write<S>(v, store.tokens().values, move);
    });
  }

  /// A running sum goes on from that of the sequence's last token.
  void require_last_sums() const {
    for (const Part& part : parts_) {
      const PagedSequence* held = cache_.find(part.id);
      if (held) cache_.require_sum(call, part.id, freed_by_append(cache_, *held), held->size() - 1);
    }
  }

  void write_data(const Part& part, const AnyView& data, const Integers& parents) const {
    const PagedStore<T>& store = cache_.store;
    const Index held = part.sequence->size();
    const auto slot_of = [&](Index i) { return store.slot_of(part.sequence->table, held + i); };
    const bool summed = store.tokens().data.layout().summed;
    for (Index i = 0; i < part.tokens.size(); ++i) {
      const Index token = part.tokens.begin + i;
      const Index previous = parents ? parents[token] : i - 1;
      store.tokens().data.write(data, 0, token, slot_of(i),
                                summed && held + previous >= 0 ? slot_of(previous) : -1);
    }
  }

  static void commit(Part& part, const PositionRun& positions) {
    PagedSequence& sequence = *std::exchange(part.sequence, nullptr);
    sequence.positions.append(positions, part.tokens.size());
    sequence.drafts = std::move(part.drafts);
    sequence.transform = part.transform;
    sequence.any_overflowed |= part.any_overflowed;
  }

  PagedSequences<T>& cache_;
  const Hooks<S>& hooks_;
  std::vector<Part> parts_;
  std::vector<Position> ids_;
};

}  // namespace posenc::detail
