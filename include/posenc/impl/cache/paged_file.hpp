// Saves and loads one sequence of a PagedKvCache.
#pragma once

#include "posenc/impl/cache/file.hpp"
#include "posenc/impl/cache/paged_sequences.hpp"

namespace posenc::detail {

template <class T>
FileView<T> file_view(const PagedSequences<T>& cache) {
  return {cache.store.tokens(), cache.options.first_kv_head.value_or(0)};
}

template <class T>
void save_sequence(const PagedSequences<T>& cache, std::int64_t id, std::ostream& stream) {
  constexpr const char* call = "PagedKvCache::save";
  const PagedSequence& sequence = cache.get(call, id);
  cache.require_settled(call, id, sequence);
  FileHeader header = file_view(cache).header();
  header.tokens = sequence.size();
  header.first_freed = sequence.table.freed.begin;
  header.freed = sequence.table.freed.size();
  const PositionRun positions = sequence.positions.run();
  header.set_positions(positions);
  header.set_transform(sequence.transform);
  save_cache(
      call, stream, file_view(cache), header, [&](Index) { return positions; },
      [&](Index token) { return cache.store.slot_of(sequence.table, token); });
}

template <class T>
void load_sequence(PagedSequences<T>& cache, std::int64_t id, std::istream& stream) {
  constexpr const char* call = "PagedKvCache::load";
  PagedStore<T>& store = cache.store;
  SavedCache<T> saved(call, stream, file_view(cache), [&](const FileHeader& header) {
    require(header.evicted == 0, call,
            ": the saved cache has rolled, so only a rolling KvCache can load it");
    const PagedSequence* old = cache.find(id);
    const Index gain = old ? store.gain_from_cut(old->table, 0) : 0;
    cache.require_pages(call, store.pages_for(header.tokens, header.freed_tokens()) - gain);
    const bool is_alone = store.pool().free_pages() + gain == store.pool().size();
    store.tokens().data.require_takes(call, header.data(), is_alone || header.tokens == 0);
  });
  const Index tokens = saved.header.tokens;
  PagedSequence loaded;
  loaded.table.freed = saved.header.freed_tokens();
  loaded.transform = saved.header.transform();
  loaded.positions.append(saved.positions().run(0), tokens);
  store.reserve(loaded.table, tokens);
  std::optional<DataStore> data;
  if (tokens > 0 && saved.header.data() != store.tokens().data.layout())
    data.emplace(store.shape(), saved.header.data());
  PagedSequence& target = cache.by_id[id];

  // Nothing fails from here on.
  cache.cut(target, 0);
  if (data) store.replace_data(std::move(*data));
  store.open(loaded.table, {0, tokens});
  loaded.any_overflowed =
      saved.fill([&](Index token) { return store.slot_of(loaded.table, token); });
  target = std::move(loaded);
}

}  // namespace posenc::detail
