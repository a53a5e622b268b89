// Refuses attention over a KvCache that no longer has what a query should see.
#pragma once

#include "posenc/detail/call/visibility.hpp"

namespace posenc::detail {

/// A cache with room for the whole window must still hold it. A smaller one is the caller's choice.
inline void validate_window(const CallLayout& call, const Sequence& sequence) {
  const Ring& ring = call.cached->ring;
  const Index window = call.mask.left + 1 + call.mask.right;
  if (ring.evicted == 0 || window > ring.capacity || sequence.queries.count == 0) return;
  // Where the window is wider than the part that rolls, a full cache's newest token sees the kept
  // ones as attention sinks. No query may see fewer recent keys than it does.
  const Index newest = ring.capacity - 1;
  const Index enough = ring.kept + call.mask.left + 1 + (newest - sequence.diagonal);
  require(sequence.diagonal >= std::min(ring.kept + call.mask.left, newest), call.name,
          ": the rolling cache has dropped keys that the window of ", window,
          " still reaches, as it does after an append of several tokens or a truncation; a "
          "capacity of ",
          enough, " would do, in place of ", ring.capacity);
}

inline void validate_stored_values(const CallLayout& call, const Sequence& sequence) {
  const CachedKeys& cached = *call.cached;
  const Visibility visibility(call, sequence);
  const Range seen = visibility.keys_seen();
  const Index batch = sequence.keys.batch;
  for (Index head = 0; head < call.kv_heads; ++head) {
    for (Index key = seen.begin; key < seen.end; ++key) {
      const Index slot = cached.ring.slot_of(key);
      const bool is_key = *cached.norms.row(batch, head, slot) == overflowed;
      if (!is_key && *cached.value_norms.row(batch, head, slot) != overflowed) continue;
      require(!visibility.any_sees({head * call.group, (head + 1) * call.group}, key), call.name,
              ": the ", is_key ? "key" : "value", " of token ", key, " in head ", head,
              " of sequence ", batch,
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
    if (cached.any_overflowed) validate_stored_values(call, sequence);
  }
  const Index queries = call.q.shape().tokens;
  const Index recent = cached.size - cached.ring.kept;
  require(cached.ring.evicted == 0 || recent == 0 || queries <= recent, call.name, ": there are ",
          queries, " queries, but the rolling cache holds only its last ", recent,
          " tokens; give it more room, or append and attend in shorter pieces");
}

}  // namespace posenc::detail
