// A mask, as it applies to one sequence.
#pragma once

#include <algorithm>

#include "posenc/detail/call/layout.hpp"

namespace posenc::detail {

/// How much of a tile a mask leaves visible.
enum class Coverage { none, some, all };

class Visibility {
 public:
  Visibility(const CallLayout& call, const Sequence& sequence)
      : mask_(call.mask),
        sequence_(sequence),
        padding_(mask_.padding ? mask_.padding->data() + sequence.keys.first +
                                     sequence.keys.batch * call.store.shape().tokens
                               : nullptr) {}

  /// The keys that the band lets any of these queries see.
  Range keys_for_any(Range queries) const { return band(queries.begin, queries.end - 1); }

  /// The same for all the queries of the sequence.
  Range keys_seen() const {
    return sequence_.queries.count > 0 ? keys_for_any({0, sequence_.queries.count}) : Range{};
  }

  /// The keys that the band lets all of them see.
  Range keys_for_all(Range queries) const { return band(queries.end - 1, queries.begin); }

  /// The queries, among these, that the band lets see any of the keys.
  Range queries_for_any(Range queries, Range keys) const {
    const Index begin = keys.begin - sequence_.diagonal - mask_.right;
    const Index end = keys.end - sequence_.diagonal + mask_.left;
    return {std::clamp(begin, queries.begin, queries.end),
            std::clamp(end, queries.begin, queries.end)};
  }

  bool sees(Index head, Index query, Index key) const {
    const Index ahead = key - query - sequence_.diagonal;
    return ahead >= -mask_.left && ahead <= mask_.right && (!padding_ || padding_[key]) &&
           (!mask_.boolean || flags(head, query)[key]);
  }

  /// Whether any query of these heads sees the key.
  bool any_sees(Range heads, Index key) const {
    if (padding_ && !padding_[key]) return false;
    const Range queries = queries_for_any({0, sequence_.queries.count}, {key, key + 1});
    for (Index head = heads.begin; head < heads.end; ++head) {
      for (Index query = queries.begin; query < queries.end; ++query) {
        if (sees(head, query, key)) return true;
      }
    }
    return false;
  }

  /// The band must not hide the whole tile.
  EIGEN_DONT_INLINE Coverage coverage(const Tile& tile) const {
    const Range inside = keys_for_all(tile.queries);
    bool all = inside.begin <= tile.keys.begin && tile.keys.end <= inside.end;
    if (padding_) {
      const Index visible = count(padding_, tile.keys);
      if (visible == 0) return Coverage::none;
      all = all && visible == tile.keys.size();
    }
    if (mask_.boolean) {
      Index visible = 0;
      for (Index query = tile.queries.begin; query < tile.queries.end; ++query) {
        visible += count(flags(tile.head, query), tile.keys);
      }
      if (visible == 0) return Coverage::none;
      all = all && visible == tile.queries.size() * tile.keys.size();
    }
    return all ? Coverage::all : Coverage::some;
  }

  /// Overwrites hidden scores, since adding minus infinity would leave a NaN as it is.
  template <class S>
  EIGEN_DONT_INLINE void hide(const Tile& tile, Grid<S> scores) const {
    const Range inside = keys_for_all(tile.queries);
    const Index own_key = sequence_.diagonal + tile.queries.begin - tile.keys.begin;
    if (tile.keys.begin < inside.begin)
      hide_offsets(tile, {-tile.queries.size(), own_key - mask_.left}, scores);
    if (tile.keys.end > inside.end)
      hide_offsets(tile, {own_key + mask_.right + 1, tile.keys.size()}, scores);
    if (padding_) hide_unflagged(tile, {padding_ + tile.keys.begin, 0}, scores);
    if (!mask_.boolean) return;
    hide_unflagged(
        tile,
        {flags(tile.head, tile.queries.begin) + tile.keys.begin, mask_.boolean->strides().token},
        scores);
  }

 private:
  /// Hides the pairs whose key's number in the tile, less their query's, is among the offsets.
  template <class S>
  static void hide_offsets(const Tile& tile, Range offsets, Grid<S> scores) {
    simd::hide_band(scores.rows(),
                    Band::of(scores, tile.queries.size(), tile.keys.size(), offsets));
  }

  template <class S>
  static void hide_unflagged(const Tile& tile, Rows<const Flag> visible, Grid<S> scores) {
    const Index queries = tile.queries.size();
    if (scores.key_stride == 1)
      return simd::hide_unflagged(scores.by_query(), visible, queries, tile.keys.size());
    for (Index key = 0; key < tile.keys.size(); ++key) {
      if (visible.stride == 0) {
        if (!visible.data[key]) std::fill_n(&scores(0, key), queries, -infinity<S>);
        continue;
      }
      for (Index query = 0; query < queries; ++query) {
        // A table lookup, since a branch on a scattered mask is mispredicted half of the time.
        const S choices[2] = {-infinity<S>, scores(query, key)};
        scores(query, key) = choices[visible[query][key] != 0];
      }
    }
  }

  Range band(Index leftmost_query, Index rightmost_query) const {
    const auto clamped = [&](Index key) { return std::clamp<Index>(key, 0, sequence_.keys.count); };
    return {clamped(sequence_.diagonal + leftmost_query - mask_.left),
            clamped(sequence_.diagonal + rightmost_query + mask_.right + 1)};
  }

  const Flag* flags(Index head, Index query) const {
    const Shape& shape = mask_.boolean->shape();
    return mask_.boolean->row(shape.batch == 1 ? 0 : sequence_.queries.batch,
                              shape.heads == 1 ? 0 : head, sequence_.queries.first + query) +
           sequence_.keys.first;
  }

  static Index count(const Flag* flags, Range keys) {
    return std::count_if(flags + keys.begin, flags + keys.end, [](Flag flag) { return flag != 0; });
  }

  const MaskParts& mask_;
  const Sequence& sequence_;
  const Flag* padding_;
};

}  // namespace posenc::detail
