// What the score hooks know of their tile: some queries and some keys of one head. Pairs that the
// mask hides may be among them, and whatever a hook adds to those is dropped.
#pragma once

#include <algorithm>

#include "posenc/detail/pair_block.hpp"
#include "posenc/policy/token_data.hpp"

namespace posenc::detail {

/// What ScoreTile and ScoreGradientTile share. A query or key is given by its number in the tile.
class PairTile {
 public:
  PairTile(const PairBlock& block, const TileData<const double>& data)
      : block_(block), data_(data) {}

  /// The model's number for the query head, also in a call that holds a slice of the heads.
  Index head() const { return block_.head; }
  Index queries() const { return block_.queries; }
  Index keys() const { return block_.keys; }

  Index axes() const { return std::max(block_.query_positions.axes, block_.key_positions.axes); }

  Position query_position(Index query, Index axis = 0) const {
    return block_.query_positions.at(query, axis);
  }
  Position key_position(Index key, Index axis = 0) const {
    return block_.key_positions.at(key, axis);
  }

  /// The smallest interval that holds the distance of every pair.
  Interval distances(Index axis = 0) const { return block_.distances(checked(axis)); }

  // With Stage::real_positions, use these. The first two above refuse a position that is not whole.

  double real_query_position(Index query, Index axis = 0) const {
    return block_.query_positions.real(query, axis);
  }
  double real_key_position(Index key, Index axis = 0) const {
    return block_.key_positions.real(key, axis);
  }
  bool has_whole_positions(Index axis = 0) const { return block_.all_whole(checked(axis)); }

  /// The least and greatest distance of any pair.
  DataRange real_distances(Index axis = 0) const {
    const DataRange of_queries = range_of(block_.query_positions, queries(), checked(axis));
    const DataRange of_keys = range_of(block_.key_positions, keys(), axis);
    return {of_keys.min - of_queries.max, of_keys.max - of_queries.min};
  }

  // These need Stage::indices.

  /// The sequence's number in the call.
  Index sequence() const { return block_.indices.declared().sequence; }

  /// A key's index in its sequence.
  Index key_index(Index key) const { return block_.indices.declared().first_key + key; }

  /// The index of the key that is the query's own token. Subtract diagonal() to get the query's row
  /// in its sequence.
  Index query_index(Index query) const { return block_.indices.declared().first_query + query; }
  /// The index of the key that is the same token as query 0.
  Index diagonal() const { return block_.indices.declared().diagonal; }

  // These need Stage::token_data. A column is below the width that token_data() gave.

  double query_data(Index query, Index column = 0) const {
    return data_.at(DataKind::query_data, query, column);
  }
  double key_data(Index key, Index column = 0) const {
    return data_.at(DataKind::key_data, key, column);
  }

  /// With TokenData::summed: the sum of the key data up to this key, or to the query's own key.
  double key_sum(Index key, Index column = 0) const {
    return data_.at(DataKind::key_sum, key, column);
  }
  double query_sum(Index query, Index column = 0) const {
    return data_.at(DataKind::query_sum, query, column);
  }

 protected:
  const PairBlock& block() const { return block_; }

  Index checked(Index axis) const {
    require(axis >= 0 && axis < axes(), "a hook asks for axis ", axis, ", but the positions have ",
            axes());
    return axis;
  }

  auto query_positions(Index axis) const {
    return [run = block_.query_positions, axis](Index query) { return run.at(query, axis); };
  }
  auto key_positions(Index axis) const {
    return [run = block_.key_positions, axis](Index key) { return run.at(key, axis); };
  }

 private:
  static DataRange range_of(const PositionRun& run, Index count, Index axis) {
    DataRange range{infinity<double>, -infinity<double>};
    for (Index i = 0; i < count; ++i)
      range = {std::min(range.min, run.real(i, axis)), std::max(range.max, run.real(i, axis))};
    return range;
  }

  PairBlock block_;
  TileData<const double> data_;
};

}  // namespace posenc::detail
