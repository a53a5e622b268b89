// Refuses attention over a cache that no longer has what a query should see.
#pragma once

#include "posenc/impl/call/visibility.hpp"

namespace posenc::detail {

/// A cache with room for the whole window must still hold it. A smaller one is the caller's choice.
inline void validate_window(const CallLayout& call, const Sequence& sequence) {
  const Ring& ring = call.cached->ring;
  if (ring.evicted == 0 || sequence.queries.count == 0) return;
  const MaskParts& mask = call.mask;
  require(mask.chunk == 0 && !mask.blocks, call.name,
          ": the rolling cache has dropped tokens, which moves the mask's chunks and blocks; use a "
          "PagedKvCache with a window");
  require(mask.first == 0 || sequence.first_real_key + mask.first <= ring.kept, call.name,
          ": the mask sees the first ", sequence.first_real_key + mask.first,
          " keys, but the rolling cache has kept only ", ring.kept);
  const Index window = mask.behind() + 1 + mask.right;
  if (window > ring.capacity) return;
  // Where the window is wider than the part that rolls, a full cache's newest token sees the kept
  // ones as attention sinks. No query may see fewer recent keys than it does.
  const Index newest = ring.capacity - 1;
  const Index enough = ring.kept + mask.behind() + 1 + (newest - sequence.diagonal);
  require(sequence.diagonal >= std::min(ring.kept + mask.behind(), newest), call.name,
          ": the rolling cache has dropped keys that the window of ", window,
          " still reaches, as it does after an append of several tokens or a truncation; a "
          "capacity of ",
          enough, " would do, in place of ", ring.capacity);
}

inline void validate_freed_keys(const CallLayout& call, const Sequence& sequence) {
  const Range freed = sequence.pages.freed_keys;
  if (freed.empty()) return;
  const SeenKeys seen = Visibility(call, sequence).keys_seen();
  for (const Range keys : {seen.front, seen.run()}) {
    require(std::min(keys.end, freed.end) <= std::max(keys.begin, freed.begin), call.name,
            ": sequence ", sequence.keys.batch, " has freed its tokens from ", freed.begin,
            " up to ", freed.end, ", but the mask lets a query see token ",
            std::max(keys.begin, freed.begin), "; give the mask and the cache the same window");
  }
}

inline void validate_stored_values(const CallLayout& call, const Sequence& sequence) {
  const CachedKeys& cached = *call.cached;
  const Visibility visibility(call, sequence);
  const SeenKeys seen = visibility.keys_seen();
  for (Index head = 0; head < call.kv_heads; ++head) {
    for (Index i = 0; i < seen.count(); ++i) {
      const Index key = i < seen.front.size() ? seen.front.begin + i : seen.end - seen.count() + i;
      const Place at = call.store.run(sequence, head, {key, key + 1}).place;
      const bool is_key = *cached.norms.row(at.batch, head, at.token) == overflowed;
      if (!is_key && *cached.value_norms.row(at.batch, head, at.token) != overflowed) continue;
      require(!visibility.any_sees({head * call.group, (head + 1) * call.group}, key), call.name,
              ": the ", is_key ? "key" : "value", " of token ", key, " in head ", head,
              " of sequence ", sequence.keys.batch,
              " was finite, but overflowed as it was stored; use a cache and an encoding with a "
              "wider range, such as bfloat16 or float for half, and double for float");
    }
  }
}

inline void validate_cache(const CallLayout& call) {
  const CachedKeys& cached = *call.cached;
  for (Index index = 0; index < call.sequences; ++index) {
    const Sequence sequence = call.sequence(index);
    validate_window(call, sequence);
    validate_freed_keys(call, sequence);
    if (cached.any_overflowed) validate_stored_values(call, sequence);
  }
  const Index queries = call.q.shape().tokens;
  const Index recent = cached.size - cached.ring.kept;
  require(cached.ring.evicted == 0 || recent == 0 || queries <= recent, call.name, ": there are ",
          queries, " queries, but the rolling cache holds only its last ", recent,
          " tokens; give it more room, or append and attend in shorter pieces");
}

}  // namespace posenc::detail
