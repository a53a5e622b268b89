// A mask, as it applies to one sequence: its reach, and then its flags.
#pragma once

#include <algorithm>

#include "posenc/impl/call/layout.hpp"
#include "posenc/impl/call/reach.hpp"

namespace posenc::detail {

/// How much of a tile a mask leaves visible.
enum class Coverage { none, some, all };

class Visibility : public Reach {
 public:
  Visibility(const CallLayout& call, const Sequence& sequence)
      : Reach(call.mask, sequence),
        boolean_(call.mask.boolean ? &*call.mask.boolean : nullptr),
        queries_(sequence.queries),
        first_key_(sequence.keys.first),
        padding_(call.padding_of(sequence.keys)),
        bias_(call.has_bias ? &view_of(call.options.bias) : nullptr) {}

  bool sees(Index head, Index query, Index key) const {
    return reaches(query, key) && (!padding_ || padding_[key]) &&
           (!boolean_ || flags(head, query)[key]) && !(bias_ && bias_hides(head, query, key));
  }

  /// Whether any query of these heads sees the key.
  bool any_sees(Range heads, Index key) const {
    if (padding_ && !padding_[key]) return false;
    const Range queries = queries_for_any({0, queries_.count}, {key, key + 1});
    for (Index head = heads.begin; head < heads.end; ++head) {
      for (Index query = queries.begin; query < queries.end; ++query) {
        if (sees(head, query, key)) return true;
      }
    }
    return false;
  }

  /// The first of these keys that the flags show to a query, or else one at or past their end.
  Index next_flagged(Index head, Index query, Range keys) const {
    const Flag* shown = flags(head, query);
    Index key = keys.begin;
    while (key < keys.end && !(shown[key] && (!padding_ || padding_[key]))) ++key;
    return key;
  }

  /// It says `none` only where flags hide the whole tile.
  EIGEN_DONT_INLINE Coverage coverage(const Tile& tile) const {
    bool all = covers(tile) && !bias_;
    if (padding_) {
      const Index visible = count(padding_, tile.keys);
      if (visible == 0) return Coverage::none;
      all = all && visible == tile.keys.size();
    }
    if (boolean_) {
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
  EIGEN_DONT_INLINE void hide(const Tile& tile, PairMatrix<S> scores) const {
    Reach::hide(tile, scores);
    if (padding_) hide_unflagged(tile, {padding_ + tile.keys.begin, 0}, scores);
    if (!boolean_) return;
    hide_unflagged(
        tile, {flags(tile.head, tile.queries.begin) + tile.keys.begin, boolean_->strides().token},
        scores);
  }

 private:
  template <class S>
  static void hide_unflagged(const Tile& tile, Rows<const Flag> visible, PairMatrix<S> scores) {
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

  const Flag* flags(Index head, Index query) const {
    return boolean_->row(queries_.batch, head, queries_.first + query) + first_key_;
  }

  EIGEN_DONT_INLINE bool bias_hides(Index head, Index query, Index key) const {
    return bias_->broadcast().value({queries_.batch, head, queries_.first + query},
                                    first_key_ + key) == -infinity<double>;
  }

  static Index count(const Flag* flags, Range keys) {
    return std::count_if(flags + keys.begin, flags + keys.end, [](Flag flag) { return flag != 0; });
  }

  const View<const Flag>* boolean_;
  const Extent& queries_;
  Index first_key_;
  const Flag* padding_;
  const AnyView* bias_;  // A dense bias may hide any pair.
};

}  // namespace posenc::detail
