// A bias from a table by distance. In C++ that is a lambda, which Python could not run fast.
//
//   score += table[clamp(key - query, -left, rows - 1 - left) + left, head]
#pragma once

#include <algorithm>

#include "posenc/posenc.hpp"

namespace binding {

template <class S>
class DistanceBias {
 public:
  using Scalar = S;
  using Index = posenc::Index;
  using Stage = posenc::Stage;
  static constexpr Stage stages = Stage::scores | Stage::check | Stage::tables | Stage::backward;

  DistanceBias(const posenc::RowMatrix<S>& table, Index left) : table_(table), left_(left) {
    posenc::require(left >= 0 && left < table.rows(), "DistanceBias: left is ", left,
                    ", but must be one of the table's ", table.rows(), " rows");
  }

  posenc::TableList<S> tables() { return {&table_}; }

  void check(const posenc::Call& call) const { call.require_heads("DistanceBias", table_.cols()); }

  void add_scores(posenc::ScoreTile& tile) const {
    tile.add_by_distance([&, head = tile.head()](posenc::Position distance) {
      return table_.values()(row_of(distance), head);
    });
  }

  void add_scores_backward(posenc::ScoreGradientTile<S>& tile) const {
    auto gradient = tile.gradient(table_, 0, tile.head(), table_.rows(), 1);
    tile.for_each_distance(
        [&](posenc::Position distance, S sum) { gradient(row_of(distance), 0) += sum; });
  }

 private:
  Index row_of(posenc::Position distance) const {
    return std::clamp<Index>(distance + left_, 0, table_.rows() - 1);
  }

  posenc::Table<S> table_;
  Index left_;
};

}  // namespace binding
