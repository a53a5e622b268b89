// A decoding task's two products with a tile of keys, wherever those are: in the caller's tensors,
// in a cache, or still to be encoded.
#pragma once

#include "posenc/detail/storage_products.hpp"
#include "posenc/impl/decode/key_lists.hpp"
#include "posenc/impl/decode/slot_lists.hpp"

namespace posenc::detail {

template <class S>
class TileProducts {
 public:
  /// Keys are copied and encoded this many at a time.
  static constexpr Index most_copied = 256;

  TileProducts(Arena& arena, const EncodedCall<S>& call, Index most_rows, Index most_keys)
      : call_(call),
        lists_(arena, call, call.cached ? 0 : most_keys),
        slots_(arena, call, most_keys),
        packed_(arena.take<S>({most_rows, padded<S>(call.dim) + group_keys})),
        copied_(take(arena, call.encodes_keys ? most_copied : 0, call.dim)),
        sums_(take(arena, most_rows, call.value_dim)),
        weights_(arena.take<S>({most_keys + block_slots})),
        own_list_(arena.take<const std::byte*>({call.cached ? most_copied : most_keys})) {}

  /// Whether every key is copied and encoded.
  static bool copies_keys(const EncodedCall<S>& call) {
    const auto is_null = [](const KeyForm* form) { return form == nullptr; };
    return call.encodes_keys && (!call.cached || std::all_of(call.cached->forms.begin(),
                                                             call.cached->forms.end(), is_null));
  }

  void start(const StorageProducts<S>& products, const Unit& unit, Index rows) {
    products_ = &products;
    unit_ = &unit;
    rows_ = rows;
  }

  /// Int8 is stored rotated. This takes the rows of queries to that basis.
  void rotate_queries(Rows<S> queries) const {
    if (call_.k.codec() && !copies_keys(call_)) rotate(queries, rows_, call_.dim);
  }

  /// The rotation is its own inverse.
  void rotate_outputs(Rows<S> outputs) const {
    if (call_.k.codec()) rotate(outputs, rows_, call_.value_dim);
  }

  /// Moves on to a tile. The one after it is prefetched.
  void move_to(Range tile, Range next, ScoreOrder order) {
    tile_ = tile;
    next_ = next;
    order_ = order;
    if (!call_.cached) lists_.move_to(*unit_, tile, next);
  }

  /// Scores some of the tile's keys, by their numbers in it, as a region encodes them.
  EIGEN_DONT_INLINE void score(Index region, Range part, Rows<const S> queries, Rows<S> scores) {
    if (!call_.cached && !call_.encodes_keys) {
      return products_->score_stream(lists_.keys(part, order_), queries, rows_,
                                     scores.from(0, part.begin), packed_);
    }
    const KeyForm* form = form_of(region);
    for (Range keys{tile_.begin + part.begin, tile_.begin + part.end}; !keys.empty();) {
      const Rows<S> to = scores.from(0, keys.begin - tile_.begin);
      Index done = form || !call_.encodes_keys ? score_stored(form, keys, queries, to) : 0;
      if (done == 0) {
        done = slots_.lacked(form, {keys.begin, std::min(keys.end, keys.begin + most_copied)});
        encode_and_score(region, {keys.begin, keys.begin + done}, queries, to);
      }
      keys.begin += done;
    }
  }

  void weigh(Rows<const S> weights, Rows<S> sums) {
    if (!call_.cached) return products_->weigh_stream(lists_.values(order_), weights, rows_, sums);
    slots_.start(*unit_, call_.value_dim);
    slots_.add(Role::values, unit_->kv_head, tile_);
    slots_.end();
    // After a head's last tile, this thread will probably take the next head.
    const Index head = unit_->kv_head + (next_.empty() ? 1 : 0);
    if (head < call_.kv_heads && prefetches())
      slots_.add(Role::keys, head, ahead_of(next_.empty() ? unit_->seen.run() : next_), form_of(0));
    products_->weigh_slots(slots_.stream(), weights, rows_, sums);
  }

  /// For a tile that is partly hidden. Zero times NaN is NaN, so junk in a hidden value would show.
  /// A row that is not finite is weighed again, without the values of no weight.
  void weigh_visible(Rows<const S> weights, Rows<S> outputs) {
    const Index width = call_.value_dim;
    std::fill_n(sums_.data, rows_ * sums_.stride, S{0});
    weigh(weights, sums_);
    const bool all_finite = simd::all_finite<S>(sums_, rows_, width);
    for (Index row = 0; !all_finite && row < rows_; ++row) {
      if (simd::all_finite<S>(sums_.from(row), 1, width)) continue;
      std::fill_n(sums_[row], width, S{0});
      weigh_nonzero(weights[row], sums_.from(row));
    }
    simd::add_rows<S>(outputs, sums_, rows_, width);
  }

 private:
  static Rows<S> take(Arena& arena, Index rows, Index width) {
    return {arena.take<S>({rows, padded<S>(width)}), padded<S>(width)};
  }

  /// A few keys do not repay the listing.
  bool prefetches() const { return unit_->seen.size() > block_slots; }

  static Range ahead_of(Range keys) {
    return {keys.begin, std::min(keys.end, keys.begin + slots_ahead)};
  }

  void rotate(Rows<S> rows, Index count, Index width) const {
    static_cast<const Int8Loops<S>*>(call_.k.codec())->rotate(rows, count, width);
  }

  const KeyForm* form_of(Index region) const {
    const Index number = call_.key_region(region);
    return call_.cached && number < most_forms ? call_.cached->forms.data()[number] : nullptr;
  }

  /// Returns how many of the keys, from the first on, were there to be scored.
  Index score_stored(const KeyForm* form, Range keys, Rows<const S> queries, Rows<S> scores) {
    slots_.start(*unit_, call_.dim);
    slots_.add(Role::keys, unit_->kv_head, keys, form);
    slots_.end();
    const Index count = slots_.stream().count;
    if (count == 0) return 0;
    if (keys.begin + count == tile_.end && prefetches())
      slots_.add(Role::values, unit_->kv_head, ahead_of(tile_));
    products_->score_slots(slots_.stream(), queries, rows_, scores, packed_);
    return count;
  }

  void encode_and_score(Index region, Range keys, Rows<const S> queries, Rows<S> scores) const {
    call_.read_keys(unit_->sequence, unit_->kv_head, keys, call_.key_region(region), copied_);
    if (call_.k.codec() && !copies_keys(call_)) rotate(copied_, keys.size(), call_.dim);
    const Stream stream{
        list_rows(copied_.data, copied_.stride * Index{sizeof(S)}, keys.size(), own_list_),
        call_.dim};
    simd::score_stream<S, S>(stream, queries, rows_, scores, packed_);
  }

  POSENC_RARE void weigh_nonzero(const S* weights, Rows<S> sums) {
    Index count = 0;
    slots_.start(*unit_, call_.value_dim);
    for (Index i = 0; i < tile_.size(); ++i) {
      if (weights[i] == 0) continue;
      if (call_.cached) {
        slots_.add(Role::values, unit_->kv_head, {tile_.begin + i, tile_.begin + i + 1});
      } else {
        own_list_[count] = lists_.values(order_).rows.data()[i];
      }
      weights_[count++] = weights[i];
    }
    slots_.end();
    if (count == 0) return;
    if (call_.cached) return products_->weigh_slots(slots_.stream(), {weights_}, 1, sums);
    products_->weigh_stream({{own_list_, own_list_ + count}, call_.value_dim}, {weights_}, 1, sums);
  }

  const EncodedCall<S>& call_;
  KeyLists lists_;
  SlotLists slots_;
  S* packed_;
  Rows<S> copied_;
  Rows<S> sums_;
  S* weights_;
  const std::byte** own_list_;

  const StorageProducts<S>* products_ = nullptr;
  const Unit* unit_ = nullptr;
  Index rows_ = 0;
  Range tile_;
  Range next_;
  ScoreOrder order_ = ScoreOrder::as_keys;  // Of the tile's scores.
};

}  // namespace posenc::detail
