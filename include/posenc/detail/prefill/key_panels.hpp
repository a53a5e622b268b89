// Keys and values made ready for many queries: encoded once for each KV head and region, converted
// and made dense. Where the caller's memory is all that already, it is used as it is.
//
// A panel holds what the queries of one KV head can see. A round has only a few, which keeps this
// memory small and warm.
#pragma once

#include "posenc/detail/call/encoded_call.hpp"
#include "posenc/detail/call/scheduling.hpp"
#include "posenc/detail/call/visibility.hpp"

namespace posenc::detail {

/// Keys or values by their index in the sequence, from `first` on.
template <class S>
struct KeyRows {
  Rows<S> rows;
  Index first = 0;

  Rows<S> from(Index key) const { return rows.from(key - first); }
};

template <class S>
class KeyPanels {
 public:
  /// How many copies of keys or values a panel holds.
  static Index copies(const EncodedCall<S>& call) {
    return key_copies(call) + (is_ready(call, call.v) ? 0 : 1);
  }

  /// Panels lie one after another, each starting a block of norms.
  static Index room_for(Index keys) { return round_up(keys, keys_per_norm); }

  static Index room_for_all(const Load& load) {
    return load.total_keys + load.units * (keys_per_norm - 1);
  }

  /// A single thread gains nothing from a second panel, which would only cool the first.
  static Index units_in_round(const Load& load) {
    return load.workers == 1 ? 1 : Rounds::many_units(load);
  }

  KeyPanels(Arena& arena, const EncodedCall<S>& call, Index room, bool with_norms)
      : call_(call),
        room_(room),
        key_copies_(key_copies(call)),
        copies_values_(!is_ready(call, call.v)),
        with_norms_(with_norms),
        keys_(arena.take<S>({key_copies_, room, call.dim})),
        values_(arena.take<S>({copies_values_ ? room : 0, call.value_dim})),
        norms_(arena.take<S>({with_norms ? room / keys_per_norm : 0})) {}

  void prepare(Rounds& round) const {
    if (key_copies_ == 0 && !copies_values_ && !with_norms_) return;
    round.run([](const Unit& unit) { return ceil_div(unit.seen.size(), keys_per_task); },
              [&](const Unit& unit, Index task, Index) {
                const Index first = unit.seen.begin + task * keys_per_task;
                fill(unit, {first, std::min(unit.seen.end, first + keys_per_task)});
              });
  }

  KeyRows<const S> keys(const Unit& unit, Index region) const {
    if (key_copies_ == 0) return in_place(call_.k, unit);
    return {key_copy(unit, region).rows, unit.seen.begin};
  }

  KeyRows<const S> values(const Unit& unit) const {
    if (!copies_values_) return in_place(call_.v, unit);
    return {value_copy(unit).rows, unit.seen.begin};
  }

  /// An upper bound on the norms of these keys.
  S norm_bound(const Unit& unit, Range keys) const {
    const S* first = norm_at(unit, keys.begin);
    return simd::largest_of(first, norm_at(unit, keys.end - 1) - first + 1, S{0});
  }

 private:
  static constexpr Index keys_per_task = 256;
  static constexpr Index keys_per_norm = 32;

  /// Rows that are far apart compete for the same few sets of the processor's cache.
  static bool is_ready(const EncodedCall<S>& call, const AnyView& tensor) {
    return tensor.holds<S>() && call.store.is_contiguous() &&
           tensor.strides().token <= tensor.shape().dim;
  }

  static Index key_copies(const EncodedCall<S>& call) {
    return call.encodes_keys || !is_ready(call, call.k) ? call.regions : 0;
  }

  static KeyRows<const S> in_place(const AnyView& tensor, const Unit& unit) {
    return {
        tensor.rows<const S>({unit.sequence.keys.batch, unit.kv_head, unit.sequence.keys.first})};
  }

  KeyRows<S> key_copy(const Unit& unit, Index region) const {
    return {{keys_ + (region * room_ + unit.place) * call_.dim, call_.dim}, unit.seen.begin};
  }

  KeyRows<S> value_copy(const Unit& unit) const {
    return {{values_ + unit.place * call_.value_dim, call_.value_dim}, unit.seen.begin};
  }

  S* norm_at(const Unit& unit, Index key) const {
    return norms_ + (unit.place + key - unit.seen.begin) / keys_per_norm;
  }

  void fill(const Unit& unit, Range all) const {
    const Sequence& sequence = unit.sequence;
    // The regions of all the keys are prepared, since a tile may span two tasks.
    const Range regions = call_.regions_of(sequence, {0, {0, sequence.queries.count}, unit.seen});
    for (Index begin = all.begin; begin < all.end; begin += keys_per_norm) {
      const Range block{begin, std::min(all.end, begin + keys_per_norm)};
      for (Index region = regions.begin; region < std::min(regions.end, key_copies_); ++region) {
        call_.read_keys(sequence, unit.kv_head, block, region, key_copy(unit, region).from(begin));
      }
      if (copies_values_)
        call_.store.read(call_.v, sequence.keys, unit.kv_head, block, value_copy(unit).from(begin));
      if (with_norms_) measure(unit, block);
    }
  }

  void measure(const Unit& unit, Range block) const {
    const Rows<const S> rows = keys(unit, 0).from(block.begin);
    S largest = 0;
    for (Index i = 0; i < block.size(); ++i)
      largest = std::max(largest, simd::norm_bound(rows[i], call_.dim));
    *norm_at(unit, block.begin) = largest;
  }

  const EncodedCall<S>& call_;
  Index room_;
  Index key_copies_;
  bool copies_values_;
  bool with_norms_;
  S* keys_;
  S* values_;
  S* norms_;
};

}  // namespace posenc::detail
