// Refuses attention over a cache that no longer has what a query should see.
#pragma once

#include "posenc/impl/call/visibility.hpp"

namespace posenc::detail {

/// A mask with no window asks for what a rolling cache holds. One with a window must find it whole.
inline void validate_rolled_keys(const CallLayout& call, const Sequence& sequence) {
  const PageList& ring = sequence.pages;
  const Index queries = sequence.queries.count, recent = call.cached->longest - ring.kept;
  if (ring.evicted == 0 || queries == 0) return;
  require(recent == 0 || queries <= recent, call.name, ": there are ", queries,
          " queries, but the rolling cache holds only its last ", recent,
          " tokens; give it more room, or append and attend in shorter pieces");
  const MaskParts& mask = call.mask;
  require(mask.chunk == 0 && !mask.blocks, call.name,
          ": the rolling cache has dropped tokens, which moves the mask's chunks and blocks; use a "
          "PagedKvCache with a window");
  require(mask.first == 0 || sequence.first_real_key + mask.first <= ring.kept, call.name,
          ": the mask sees the first ", sequence.first_real_key + mask.first,
          " keys, but the rolling cache has kept only ", ring.kept);
  const Index missing = ring.kept + mask.behind() - sequence.diagonal;
  require(
      missing <= 0 || mask.behind() >= MaskParts::unlimited, call.name,
      ": the rolling cache has dropped keys that the mask's window still reaches; a capacity of ",
      ring.page_size + missing, " would do, in place of ", ring.page_size,
      ", and Mask::none() & Mask::causal() asks for all that it holds");
}

inline void validate_freed_keys(const CallLayout& call, const Sequence& sequence) {
  const Range freed = sequence.pages.freed;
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
      const Location at = call.store.run(sequence, head, {key, key + 1}).place;
      const bool is_key = cached.norms[head][at.token] == overflowed;
      if (!is_key && cached.value_norms[head][at.token] != overflowed) continue;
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
    require(!cached.is_step || sequence.diagonal >= 0 || !call.mask.has_limits(), call.name,
            ": the step has ", sequence.queries.count, " queries for sequence ",
            sequence.keys.batch, ", which has only ", sequence.keys.count,
            " tokens; append the step first");
    validate_rolled_keys(call, sequence);
    validate_freed_keys(call, sequence);
    if (cached.any_overflowed) validate_stored_values(call, sequence);
  }
}

}  // namespace posenc::detail
