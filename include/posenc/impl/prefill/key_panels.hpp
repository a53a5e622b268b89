// Keys and values made ready for many queries: encoded once for each KV head and region, converted
// and made dense. Where the caller's memory is all that already, it is used as it is.
//
// A panel holds what the queries of one KV head can see. There are only a few at a time, which
// keeps this memory small and warm.
#pragma once

#include "posenc/impl/call/encoded_call.hpp"
#include "posenc/impl/call/scheduling.hpp"
#include "posenc/impl/call/visibility.hpp"

namespace posenc::detail {

/// Keys or values by their index in the sequence. Row 0 has key `first`.
template <class S>
struct KeyRows {
  Rows<S> rows;
  Index first = 0;
  Index front_shift = 0;  // Keys before `first` lie this many rows after their index.

  Rows<S> from(Index key) const { return rows.from(key < first ? key + front_shift : key - first); }
};

/// A few queries do not repay packing the keys as 16-bit integers.
template <class S>
bool repays_packing(const EncodedCall<S>& call, Index queries) {
  return call.packs && queries * call.group >= 64;
}

/// What all the panels of a call hold, and their memory.
template <class S>
struct PanelMemory {
  static constexpr Index keys_per_norm = 32;

  /// Rows that are far apart compete for the same few sets of the processor's cache.
  static bool is_ready(const EncodedCall<S>& call, const AnyView& tensor) {
    return tensor.holds<S>() && call.store.is_contiguous() &&
           tensor.strides().token <= tensor.shape().dim;
  }

  static Index key_copies_of(const EncodedCall<S>& call) {
    return call.encodes_keys || call.cached || !is_ready(call, call.k) ? call.key_regions : 0;
  }

  const EncodedCall<S>& call;
  Index room;
  bool with_norms;
  Index key_copies = key_copies_of(call);
  bool copies_values = call.has_values && !is_ready(call, call.v);
  S* keys = nullptr;
  S* values = nullptr;
  S* norms = nullptr;

  // Set where the products are in 16-bit integers.
  Int16Rows<S> packed_keys = {};
  Int16Rows<S> packed_values = {};

  bool holds_anything() const {
    return key_copies > 0 || copies_values || with_norms || call.int16;
  }
};

/// One unit's keys and values. It is filled from its first key on, as far as it is asked to be.
template <class S>
class KeyPanel {
 public:
  KeyPanel(const PanelMemory<S>& memory, const Unit& unit, Index place, Index filled)
      : memory_(memory), call_(memory.call), unit_(unit), place_(place), filled_(filled) {}

  KeyRows<const S> keys(Index region) const {
    if (memory_.key_copies == 0) return in_place(call_.k);
    return copy_at<const S>(key_rows(call_.key_region(region)));
  }

  KeyRows<const S> values() const {
    if (!memory_.copies_values) return in_place(call_.v);
    return copy_at<const S>(value_rows());
  }

  /// Null unless these keys are there as 16-bit integers. A sequence's first keys never are.
  const Int16Loops<S>* int16(Range keys) const {
    return repays_packing(call_, unit_.sequence.queries.count) && keys.begin >= unit_.seen.begin
               ? call_.int16
               : nullptr;
  }

  /// Counts from the first key that is packed.
  Index packed_number(Index key) const { return key - unit_.seen.begin; }

  Int16Rows<S> packed_keys(Index region, Index key) const {
    const Index row = call_.key_region(region) * memory_.room + place_ + packed_number(key);
    return {memory_.packed_keys.words.from(row), memory_.packed_keys.units + row};
  }

  /// From an even number on.
  Int16Rows<S> packed_values(Index number = 0) const {
    const Index row = place_ + number;
    return {memory_.packed_values.words.from(row / 2), memory_.packed_values.units + row};
  }

  /// An upper bound on the norms of these keys.
  S norm_bound(Range keys) const {
    if (keys.begin < unit_.seen.begin) return infinity<S>;
    const S* first = norm_at(keys.begin);
    return simd::largest_of(first, norm_at(keys.end - 1) - first + 1, S{0});
  }

  /// The first key that no tile has needed yet.
  Index filled() const { return filled_; }

  void fill_front() const {
    if (!unit_.seen.front.empty()) fill(unit_.seen.front);
  }

  void fill_to(Index key) {
    if (key <= filled_) return;
    const Index end = std::min(unit_.seen.end, filled_ + round_up(key - filled_, keys_per_norm));
    if (memory_.holds_anything()) fill({filled_, end});
    filled_ = end;
  }

  /// Asks for these keys and values: from the panel as far as it is filled, and else from the call.
  EIGEN_DONT_INLINE void look_ahead(Range wanted, Index region, Lookahead& ahead) const {
    constexpr Index cached_bytes = 256 << 10;  // So small a panel stays in the second-level cache.
    constexpr Index size = sizeof(S);
    const Range held{wanted.begin, std::min(wanted.end, filled_)};
    if (!held.empty() && unit_.seen.size() * (call_.dim + call_.value_dim) * size > cached_bytes) {
      const auto add = [&](Rows<const S> rows, Index count, Index width) {
        ahead.add(rows.data, width * size, count, width * size);
      };
      if (int16(held)) {
        const Rows<S> of_values = packed_values(packed_number(held.begin) / 2 * 2).words;
        const Rows<S> of_keys = packed_keys(region, held.begin).words;
        add(of_values, ceil_div(held.size(), 2), of_values.stride);
        add(of_keys, held.size(), of_keys.stride);
      } else {
        add(values().from(held.begin), held.size(), call_.value_dim);
        add(keys(region).from(held.begin), held.size(), call_.dim);
      }
    }
    for (const AnyView* tensor : {&call_.v, &call_.k}) {
      call_.store.for_each_run(
          unit_.sequence, unit_.kv_head, {std::max(wanted.begin, filled_), wanted.end},
          [&](const KeyRun& run, Index) { tensor->look_ahead(run.place, run.count, ahead); });
    }
  }

  /// The keys must start a block of those that share a norm.
  EIGEN_DONT_INLINE void fill(Range all) const {
    const Sequence& sequence = unit_.sequence;
    // The regions of all the keys are prepared, since a tile may span two blocks.
    const Tile whole{0, {0, sequence.queries.count}, unit_.seen.hull()};
    const Range regions = call_.key_regions > 1 ? call_.regions_of(sequence, whole) : Range{0, 1};
    for (Index begin = all.begin; begin < all.end; begin += keys_per_norm) {
      const Range block{begin, std::min(all.end, begin + keys_per_norm)};
      for (Index region = regions.begin; region < std::min(regions.end, memory_.key_copies);
           ++region)
        call_.read_keys(sequence, unit_.kv_head, block, region,
                        copy_at<S>(key_rows(region)).from(begin));
      if (memory_.copies_values)
        call_.read_stored(Role::values, sequence, unit_.kv_head, block,
                          copy_at<S>(value_rows()).from(begin));
      if (const Int16Loops<S>* loops = int16(block)) {
        for (Index region = regions.begin; region < regions.end; ++region)
          loops->pack_keys(keys(region).from(begin), block.size(), call_.dim,
                           packed_keys(region, begin));
        loops->pack_values(values().from(begin), block.size(), call_.value_dim,
                           packed_values(packed_number(begin)));
      }
      if (!memory_.with_norms || begin < unit_.seen.begin) continue;
      S norms[std::size_t{keys_per_norm}];
      simd::bound_norms(keys(0).from(begin), block.size(), call_.dim, norms);
      *norm_at(begin) = simd::largest_of(norms, block.size(), S{0});
    }
  }

 private:
  static constexpr Index keys_per_norm = PanelMemory<S>::keys_per_norm;

  KeyRows<const S> in_place(const AnyView& tensor) const {
    return {tensor.rows<const S>(call_.store.run(unit_.sequence, unit_.kv_head, {}).place)};
  }

  Rows<S> key_rows(Index region) const {
    return {memory_.keys + (region * memory_.room + place_) * call_.dim, call_.dim};
  }

  Rows<S> value_rows() const {
    return {memory_.values + place_ * call_.value_dim, call_.value_dim};
  }

  /// The sequence's first keys come after the others.
  template <class T>
  KeyRows<T> copy_at(Rows<S> rows) const {
    return {rows, unit_.seen.begin, unit_.seen.size() - unit_.seen.front.begin};
  }

  S* norm_at(Index key) const {
    return memory_.norms + (place_ + key - unit_.seen.begin) / keys_per_norm;
  }

  const PanelMemory<S>& memory_;
  const EncodedCall<S>& call_;
  const Unit& unit_;
  Index place_;
  Index filled_;
};

template <class S>
class KeyPanels {
 public:
  /// How many copies of keys or values a panel holds.
  static Index copies(const EncodedCall<S>& call) {
    return PanelMemory<S>::key_copies_of(call) + (PanelMemory<S>::is_ready(call, call.v) ? 0 : 1) +
           (call.packs ? ceil_div(call.key_regions + 1, 2) : 0);
  }

  /// Panels lie one after another, each starting a block of norms.
  static Index room_for(Index keys) { return round_up(keys, keys_per_norm); }

  static Index room_for_all(const Load& load) {
    return load.total_keys + load.units * (keys_per_norm - 1);
  }

  KeyPanels(Arena& arena, const EncodedCall<S>& call, Index room, bool with_norms)
      : memory_{call, room, with_norms} {
    memory_.keys = arena.take<S>({memory_.key_copies, room, call.dim});
    memory_.values = arena.take<S>({memory_.copies_values ? room : 0, call.value_dim});
    memory_.norms = arena.take<S>({with_norms ? room / keys_per_norm : 0});
    if (!call.packs) return;
    const Index keys = call.key_regions * memory_.room, words = padded<S>(ceil_div(call.dim, 2));
    memory_.packed_keys = {{arena.take<S>({keys, words}), words}, arena.take<S>({keys})};
    const Index width = padded<S>(call.value_dim);
    memory_.packed_values = {{arena.take<S>({ceil_div(memory_.room, 2), width}), width},
                             arena.take<S>({memory_.room})};
  }

  /// Fills the panels of a round on all threads, for them to share.
  void prepare(Rounds& round) const {
    prepare(round, [](const Unit&) { return true; });
  }

  void prepare(Rounds& round, FunctionRef<bool(const Unit&)> is_needed) const {
    if (!memory_.holds_anything()) return;
    round.run(
        [&](const Unit& unit) {
          return is_needed(unit) ? ceil_div(unit.seen.size(), keys_per_task) : 0;
        },
        [&](const Unit& unit, Index task, Index) {
          const Index first = unit.seen.begin + task * keys_per_task;
          if (task == 0) filled(unit).fill_front();
          filled(unit).fill({first, std::min(unit.seen.end, first + keys_per_task)});
        });
  }

  /// A panel that `prepare` has filled.
  KeyPanel<S> filled(const Unit& unit) const { return {memory_, unit, unit.place, unit.seen.end}; }

  /// A panel for one thread to fill as it goes.
  KeyPanel<S> empty(const Unit& unit, Index place) const {
    return {memory_, unit, place, unit.seen.begin};
  }

 private:
  static constexpr Index keys_per_task = 256;
  static constexpr Index keys_per_norm = PanelMemory<S>::keys_per_norm;

  PanelMemory<S> memory_;
};

}  // namespace posenc::detail
