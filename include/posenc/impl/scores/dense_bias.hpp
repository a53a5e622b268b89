// AttentionOptions::bias, a tile at a time.
#pragma once

#include "posenc/detail/lanes.hpp"
#include "posenc/impl/call/layout.hpp"

namespace posenc::detail {

/// The part of a tensor with the weights' layout that lies under a tile. Its rows start at
/// sequence.query_location().
inline AnyView under_tile(const AnyView& pairs, const Sequence& sequence, Range keys) {
  const Index first = sequence.keys.first;
  return pairs.broadcast().columns({first + keys.begin, first + keys.end});
}

template <class S>
class DenseBias {
 public:
  /// `is_needed` says that the call has a bias of any kind.
  DenseBias(Arena& arena, const CallLayout& call, Index most_keys, bool is_needed)
      : bias_(view_of(call.options.bias)) {
    if (!is_needed) return;
    rows_ = {arena.take<S>({std::max(block * tile_keys, most_keys)}), tile_keys};
    lanes_ = {arena.take<S>({tile_keys, block}), block};
  }

  void add(const Sequence& sequence, const Tile& tile, PairMatrix<S> scores) const {
    add(under_tile(bias_, sequence, tile.keys),
        sequence.query_location(tile.head, tile.queries.begin), tile.queries.size(), scores);
  }

  /// Adds the rows of any tensor from `start` on, one to each query.
  EIGEN_DONT_INLINE void add(const AnyView& bias, Location start, Index queries,
                             PairMatrix<S> scores) const {
    const Index keys = bias.shape().dim;
    const Index step = scores.key_stride == 1 ? 1 : block;
    for (Index done = 0; done < queries; done += step) {
      const Index count = std::min(step, queries - done);
      const Location first{start.batch, start.head, start.token + done};
      const bool in_place = bias.in_whole_squares<S>(count) == count;
      if (!in_place) bias.read(first, count, rows_);
      if (scores.key_stride == 1) {
        simd::add_or_hide<S>(scores.from(done).by_query(), rows_, 1, keys);
        continue;
      }
      const S one = 1;
      simd::transpose<S>(in_place ? bias.rows<S>(first) : rows_, lanes_, count, keys, {&one, 0});
      simd::add_or_hide<S>(scores.from(done).by_key(), lanes_, keys, count);
    }
  }

  void look_ahead(const Sequence& sequence, const Tile& tile, Lookahead& ahead) const {
    under_tile(bias_, sequence, tile.keys)
        .look_ahead(sequence.query_location(tile.head, tile.queries.begin),
                    bias_.shape().tokens == 1 ? 1 : tile.queries.size(), ahead);
  }

 private:
  static constexpr Index block = line_values<S>;

  const AnyView& bias_;
  Rows<S> rows_;
  Rows<S> lanes_;
};

}  // namespace posenc::detail
