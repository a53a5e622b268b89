// Some queries and some keys of one head: where they stand, and the data that came with them.
#pragma once

#include <array>

#include "posenc/core/positions.hpp"
#include "posenc/detail/rows.hpp"

namespace posenc::detail {

/// Where a tile lies in its call.
struct TileIndices {
  Index sequence = -1;  // Negative unless the encoding declares Stage::indices.
  Index diagonal = 0;
  Index first_query = 0;  // With the diagonal added.
  Index first_key = 0;

  const TileIndices& declared() const {
    require(sequence >= 0,
            "a hook asks for a sequence or an index, so its encoding must declare "
            "Stage::indices");
    return *this;
  }
};

/// Some of a block's pairs, in which those on a diagonal share a distance.
struct EvenPart {
  Range queries;
  Range keys;

  Index diagonals() const { return queries.size() + keys.size() - 1; }
};

struct PairBlock {
  Index head = 0;
  Index queries = 0;
  Index keys = 0;
  PositionRun query_positions = {};
  PositionRun key_positions = {};
  TileIndices indices = {};

  Position distance(Index query, Index key, Index axis = 0) const {
    return key_positions.at(key, axis) - query_positions.at(query, axis);
  }

  double real_distance(Index query, Index key, Index axis = 0) const {
    return key_positions.real(key, axis) - query_positions.real(query, axis);
  }

  bool all_whole(Index axis = 0) const {
    return query_positions.all_whole(queries, axis) && key_positions.all_whole(keys, axis);
  }

  EIGEN_DONT_INLINE Interval distances(Index axis = 0) const {
    return distances_between(query_positions.bounds({0, queries}, axis),
                             key_positions.bounds({0, keys}, axis));
  }

  static Interval distances_between(Interval queries, Interval keys) {
    return {keys.min - queries.max, keys.max - queries.min};
  }

  /// If so, the pairs on a diagonal share a distance, which falls by one from each to the next.
  bool has_even_diagonals(Index axis = 0) const {
    return query_positions.consecutive(queries, axis) && key_positions.consecutive(keys, axis);
  }
  Index diagonals() const { return queries + keys - 1; }
  Index diagonal_of(Index query, Index key) const { return keys - 1 - key + query; }
  Position first_diagonal_distance(Index axis = 0) const { return distance(0, keys - 1, axis); }

  /// Visits the whole block if its diagonals are even, and else each of its queries or keys alone.
  template <class Visit>
  void for_each_even_part(bool by_query, const Visit& visit) const {
    if (has_even_diagonals()) return visit(EvenPart{{0, queries}, {0, keys}});
    for (Index i = 0; i < (by_query ? queries : keys); ++i)
      visit(by_query ? EvenPart{{i, i + 1}, {0, keys}} : EvenPart{{0, queries}, {i, i + 1}});
  }

  double distance_on(const EvenPart& part, Index diagonal) const {
    const Index back = std::min(diagonal, part.keys.size() - 1);
    return real_distance(part.queries.begin + diagonal - back, part.keys.end - 1 - back);
  }
};

/// What a hook may read of its tokens. A query's sum is that of its own key.
enum class DataKind { query_data, key_data, query_sum, key_sum };

inline constexpr std::array data_kinds{DataKind::query_data, DataKind::key_data,
                                       DataKind::query_sum, DataKind::key_sum};

inline void require_column(DataKind kind, Index column, Index width) {
  if (column >= 0 && column < width) return;
  constexpr std::array needs{
      "query_data, which needs a query_width (summed key data has methods of its own, named for "
      "sums)",
      "key_data, which needs a key_width and not `summed` (that has methods of its own, named for "
      "sums)",
      "query_sum, which needs a key_width and `summed`",
      "key_sum, which needs a key_width and `summed`"};
  fail("a hook asks for column ", column, " of ", needs[static_cast<std::size_t>(kind)],
       "; token_data() gives it ", width, " columns");
}

/// The data of a tile's tokens, or its gradient, with one row for each.
template <class T>
class TileData {
 public:
  /// The rows' stride is their width.
  Rows<T>& operator[](DataKind kind) { return rows_[static_cast<std::size_t>(kind)]; }

  T& at(DataKind kind, Index token, Index column) const {
    const Rows<T>& rows = rows_[static_cast<std::size_t>(kind)];
    require_column(kind, column, rows.stride);
    return rows[token][column];
  }

 private:
  std::array<Rows<T>, data_kinds.size()> rows_ = {};
};

}  // namespace posenc::detail
