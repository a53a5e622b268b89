// Defines the calls of a CacheHandle.
#pragma once

#include "posenc/impl/cache/append.hpp"
#include "posenc/impl/cache/edits.hpp"
#include "posenc/impl/cache/file.hpp"

namespace posenc::detail {

template <class Unused>
CacheHandle<Unused>::CacheHandle(const CacheSettings& settings)
    : state_(new CacheState(settings)) {}

template <class Unused>
CacheHandle<Unused>::CacheHandle(const CacheHandle& other)
    : state_(other.state_ ? new CacheState(*other.state_) : nullptr) {}

template <class Unused>
CacheHandle<Unused>::~CacheHandle() {
  delete state_;
}

template <class Unused>
CacheFacts CacheHandle<Unused>::facts() const {
  if (!state_) return {};
  const PagedStore& store = state_->store;
  Shape shape = state_->shape();
  if (!state_->is_batch()) shape.tokens = store.pool().size() * store.page_size;
  return {shape, store.page_size, store.pool().free_pages() * store.page_size,
          state_->settings.rolling.has_value()};
}

template <class Unused>
std::optional<SequenceFacts> CacheHandle<Unused>::find(std::int64_t id) const {
  const HeldSequence* held = state_ ? state_->find(id) : nullptr;
  if (!held) return std::nullopt;
  return SequenceFacts{held->size(), held->table.evicted, held->transform.encodes()};
}

template <class Unused>
Position CacheHandle<Unused>::next_position(const char* call, std::int64_t id) const {
  const HeldSequence& held = state(call).get(call, id);
  CacheState::require_settled(call, id, held);
  return held.positions.next(call, id);
}

template <class Unused>
std::vector<std::int64_t> CacheHandle<Unused>::sequences(const char* call) const {
  std::vector<std::int64_t> ids;
  for (const auto& [id, sequence] : state(call).by_id) ids.push_back(id);
  CacheState::require_distinct(call, ids);
  return ids;
}

template <class Unused>
bool CacheHandle<Unused>::fits(const char* call, std::span<const Chunk> step) const {
  const CacheState& cache = state(call);
  Scratch scratch(&cache.spare);
  CacheState::checked_tokens(call, step, scratch);
  return StepPages(cache, step, scratch).needed <= cache.store.pool().free_pages();
}

template <class Unused>
void CacheHandle<Unused>::fork(const char* call, std::span<const Fork> forks) {
  Edits(state(call), call).fork(forks);
}

template <class Unused>
void CacheHandle<Unused>::reorder(const char* call, std::span<const Chunk> step,
                                  const Integers& sources) {
  const bool is_batch = state(call).is_batch();
  const Index count = is_batch ? state_->shape().batch : std::ssize(step);
  require(sources.size() == count, call, ": there are ", sources.size(), " sources for ", count,
          " sequences");
  const auto id_of = [&](Index i) { return is_batch ? std::int64_t{i} : step.data()[i].sequence; };
  std::vector<Fork> forks;
  for (Index i = 0; i < count; ++i) {
    require(sources[i] >= 0 && sources[i] < count, call, ": source ", i, " is ", sources[i],
            ", but must be in 0 to ", count - 1);
    forks.push_back({id_of(sources[i]), id_of(i)});
  }
  fork(call, forks);
}

/// The rows of a batch have one length, so only the first can be refused.
template <class Unused>
void CacheHandle<Unused>::truncate(const char* call, SequenceIds ids, Index tokens) {
  Edits edits(state(call), call);
  for (Index i = 0; i < ids.count; ++i) edits.truncate(ids.first + i, tokens);
}

template <class Unused>
void CacheHandle<Unused>::accept(const char* call, std::int64_t id, Index last_draft) {
  Edits(state(call), call).accept(id, last_draft);
}

template <class Unused>
void CacheHandle<Unused>::remove(const char* call, std::int64_t id) {
  Edits(state(call), call).remove(id);
}

template <class Unused>
void CacheHandle<Unused>::read(const char* call, SequenceIds ids, Index first, const AnyView& k,
                               const AnyView& v) const {
  const PagedStore& store = state(call).store;
  const auto [type, heads, dim, value_dim] = store.format;
  const Index count = k.shape().tokens;
  require_same_shape(call, "k", k.shape(), {ids.count, heads, count, dim});
  require_same_shape(call, "v", v.shape(), {ids.count, heads, count, value_dim});
  require_separate(call, {{"k", k}, {"v", v}});
  std::vector<double> block(static_cast<std::size_t>(block_slots * std::max(dim, value_dim)));
  for (Index i = 0; i < ids.count; ++i) {
    const HeldSequence& held = state_->get(call, ids.first + i);
    const Range freed = held.table.freed;
    require(first >= 0 && first <= held.size() - count, call, ": ", count, " tokens from ", first,
            " were asked for, but sequence ", ids.first + i, " has ", held.size());
    require(std::min(first + count, freed.end) <= std::max(first, freed.begin), call, ": sequence ",
            ids.first + i, " has freed its tokens from ", freed.begin, " up to ", freed.end);
    const auto copy = [&](const TokenRows& from, const AnyView& to, const TokenMove& move) {
      const Rows<double> rows{block.data(), to.shape().dim};
      for (Index head = 0; head < to.shape().heads; ++head) {
        for (Index done = 0; done < move.count; done += block_slots) {
          const Index some = std::min(block_slots, move.count - done);
          from.rows.read({0, head, move.to + done}, some, rows);
          to.write({i, head, move.from + done}, some, rows);
        }
      }
    };
    store.for_each_move(held.table, {first, first + count}, {}, [&](const TokenMove& move) {
      copy(store.tokens().keys, k, move);
      copy(store.tokens().values, v, move);
    });
  }
}

template <class Unused>
void CacheHandle<Unused>::save(const char* call, SequenceIds ids, std::ostream& out,
                               std::string_view label) const {
  save_cache(call, state(call), ids, out, label);
}

template <class Unused>
void CacheHandle<Unused>::load(const char* call, SequenceIds ids, std::istream& in,
                               std::string_view label) {
  CacheLoader(call, state(call), ids, in, label).replace_sequences();
}

}  // namespace posenc::detail
