// Keys and values made ready for many queries: encoded once for each KV head and region, converted
// and made dense. Where the caller's memory is all that already, it is used as it is.
//
// A panel holds one KV head. A call has only a few, which keeps this memory small and warm.
#pragma once

#include "posenc/detail/call/encoded_call.hpp"
#include "posenc/detail/call/scheduling.hpp"
#include "posenc/detail/call/visibility.hpp"

namespace posenc::detail {

template <class S>
class KeyPanels {
 public:
  /// Keys are prepared in tasks of this many, and their norms are kept for blocks of this many.
  static constexpr Index keys_per_task = 256;
  static constexpr Index keys_per_norm = 32;

  /// How many copies of keys or values a panel holds.
  static Index copies(const EncodedCall<S>& call) {
    return key_copies(call) + (is_ready(call, call.v) ? 0 : 1);
  }

  KeyPanels(Arena& arena, const EncodedCall<S>& call, Index panel_count, Index keys,
            bool with_norms)
      : call_(call),
        capacity_(keys),
        key_copies_(key_copies(call)),
        copies_values_(!is_ready(call, call.v)),
        blocks_(with_norms ? ceil_div(keys, keys_per_norm) : 0),
        keys_(arena.take<S>({panel_count, key_copies_, keys, call.dim})),
        values_(arena.take<S>({copies_values_ ? panel_count : 0, keys, call.value_dim})),
        norms_(arena.take<S>({panel_count, blocks_})) {}

  /// The number of tasks that prepare one panel.
  Index tasks() const {
    return key_copies_ > 0 || copies_values_ || blocks_ > 0 ? ceil_div(capacity_, keys_per_task)
                                                            : 0;
  }

  void prepare(Index panel, const Unit& unit, Index task) const {
    const Sequence& sequence = unit.sequence;
    const Visibility visibility(call_, sequence);
    const Range queries{0, sequence.queries.count};
    const Range seen = visibility.keys_for_any(queries);
    const Range all{std::max(seen.begin, task * keys_per_task),
                    std::min(seen.end, (task + 1) * keys_per_task)};
    if (all.empty() || queries.empty()) return;
    // The regions of all the keys are prepared, since a tile may span two tasks.
    const Range regions = call_.regions_of(sequence, {0, queries, seen});
    for (Index begin = all.begin; begin < all.end;) {
      const Range block{begin, std::min(all.end, round_up(begin + 1, keys_per_norm))};
      for (Index region = regions.begin; region < std::min(regions.end, key_copies_); ++region) {
        call_.read_keys(sequence, unit.kv_head, block, region, key_copy(panel, region).from(begin));
      }
      if (copies_values_) {
        call_.store.read(call_.v, sequence.keys, unit.kv_head, block,
                         value_copy(panel).from(begin));
      }
      if (blocks_ > 0) measure(panel, unit, block);
      begin = block.end;
    }
  }

  Rows<const S> keys(Index panel, const Unit& unit, Index region) const {
    if (key_copies_ == 0) return in_place(call_.k, unit);
    return key_copy(panel, region);
  }

  Rows<const S> values(Index panel, const Unit& unit) const {
    if (!copies_values_) return in_place(call_.v, unit);
    return value_copy(panel);
  }

  /// An upper bound on the norms of these keys.
  S norm_bound(Index panel, Range keys) const {
    const Index first = keys.begin / keys_per_norm;
    return simd::largest_of(norms_ + panel * blocks_ + first,
                            ceil_div(keys.end, keys_per_norm) - first, S{0});
  }

 private:
  /// Rows that are far apart compete for the same few sets of the processor's cache.
  static bool is_ready(const EncodedCall<S>& call, const AnyView& tensor) {
    return tensor.holds<S>() && call.store.is_contiguous() &&
           tensor.strides().token <= tensor.shape().dim;
  }

  static Index key_copies(const EncodedCall<S>& call) {
    return call.encodes_keys || !is_ready(call, call.k) ? call.regions : 0;
  }

  static Rows<const S> in_place(const AnyView& tensor, const Unit& unit) {
    return tensor.rows<const S>({unit.sequence.keys.batch, unit.kv_head, unit.sequence.keys.first});
  }

  Rows<S> key_copy(Index panel, Index region) const {
    return {keys_ + (panel * key_copies_ + region) * capacity_ * call_.dim, call_.dim};
  }

  Rows<S> value_copy(Index panel) const {
    return {values_ + panel * capacity_ * call_.value_dim, call_.value_dim};
  }

  void measure(Index panel, const Unit& unit, Range block) const {
    const Rows<const S> rows = keys(panel, unit, 0);
    S largest = 0;
    for (Index key = block.begin; key < block.end; ++key) {
      largest = std::max(largest, simd::norm_of(rows[key], call_.dim));
    }
    norms_[panel * blocks_ + block.begin / keys_per_norm] = largest;
  }

  const EncodedCall<S>& call_;
  Index capacity_;
  Index key_copies_;
  bool copies_values_;
  Index blocks_;
  S* keys_;
  S* values_;
  S* norms_;
};

}  // namespace posenc::detail
