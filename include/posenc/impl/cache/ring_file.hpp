// Saves and loads a KvCache.
#pragma once

#include "posenc/impl/cache/file.hpp"
#include "posenc/impl/cache/ring_cache.hpp"

namespace posenc::detail {

template <class T>
class RingFile {
 public:
  static void save(const RingCache<T>& cache, std::ostream& stream) {
    constexpr const char* call = "KvCache::save";
    cache.require_exists(call);
    const PositionSource positions = cache.positions_.source();
    FileHeader header = file_view(cache).header();
    header.tokens = cache.size();
    header.evicted = cache.ring_.evicted;
    header.raw_keys = std::min(cache.ring_.kept, cache.size());
    header.set_positions(positions.run(0));
    header.set_transform(cache.transform_);
    save_cache(
        call, stream, file_view(cache), header, [&](Index batch) { return positions.run(batch); },
        [&](Index token) { return cache.ring_.slot_of(token); }, cache.raw_kept_.view());
  }

  static void load(RingCache<T>& cache, std::istream& stream) {
    constexpr const char* call = "KvCache::load";
    cache.require_exists(call);
    Ring& ring = cache.ring_;
    SavedCache<T> saved(call, stream, file_view(cache),
                        [&](const FileHeader& header) { require_fit(call, cache, header); });
    const FileHeader& header = saved.header;
    CachePositions positions(header.batch, ring.capacity, ring.kept);
    positions.append(saved.positions(), header.tokens);
    cache.tokens_.make_room_for(header.data());

    // Nothing fails from here on.
    cache.positions_ = std::move(positions);
    cache.transform_ = header.transform();
    ring.evicted = header.evicted;
    cache.any_overflowed_ = saved.fill([&](Index token) { return ring.slot_of(token); });
    for (Index line = 0; line < header.batch * header.heads; ++line) {
      std::copy_n(saved.raw_keys.data() + line * header.raw_keys * header.dim,
                  std::min<Index>(ring.kept, header.tokens) * header.dim,
                  cache.raw_kept_.view().row(line / header.heads, line % header.heads, 0));
    }
  }

 private:
  static FileView<T> file_view(const RingCache<T>& cache) {
    return {cache.tokens_, cache.options_.first_kv_head.value_or(0)};
  }

  static void require_fit(const char* call, const RingCache<T>& cache, const FileHeader& header) {
    const Ring& ring = cache.ring_;
    require(header.freed == 0, call,
            ": the saved sequence has freed tokens behind a window, so only a PagedKvCache can "
            "load it");
    require(header.tokens <= ring.capacity, call, ": the saved cache has ", header.tokens,
            " tokens, but the capacity is ", ring.capacity);
    require(header.evicted == 0 || (cache.options_.rolling && ring.kept == header.raw_keys), call,
            ": the saved cache has rolled, so it needs a rolling cache with keep_first = ",
            header.raw_keys);
    require(std::min<Index>(ring.kept, header.tokens) <= header.raw_keys, call, ": keep_first is ",
            ring.kept, ", but the saved cache has the raw keys of only ", header.raw_keys,
            " tokens");
  }
};

}  // namespace posenc::detail
