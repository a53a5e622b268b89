// The 2-D table of biases of Swin (Liu et al. 2021) and BEiT. On a grid of R x C patches,
//
//   score += table[(y_query - y_key + R - 1) (2C - 1) + x_query - x_key + C - 1, head].
//
// With a prefix, three more rows follow: for a class token as the query, as the key, and as both.
//
//   GridBias<float> swin({.rows = 7, .columns = 7}, table);
#pragma once

#include "posenc/encodings/patch_grid.hpp"
#include "posenc/policy/encoding.hpp"

namespace posenc {

template <ComputeScalar S>
class GridBias {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::scores | Stage::axes | Stage::check | Stage::tables | Stage::backward;

  /// The table has (2 rows - 1) (2 columns - 1) rows, or 3 more, and a column for each head.
  template <class Derived>
  GridBias(const PatchGrid& grid, const Eigen::DenseBase<Derived>& table)
      : grid_(detail::checked_grid("GridBias", grid)),
        stride_(2 * grid.columns - 1),
        reach_((grid.rows - 1) * stride_ + grid.columns - 1),
        table_(table) {
    const Index needed = 2 * reach_ + 1 + (grid.prefix > 0 ? 3 : 0);
    require(table_.rows() == needed, "GridBias: the table has ", table_.rows(),
            " rows, but a grid of ", grid.rows, " x ", grid.columns,
            grid.prefix > 0 ? " with" : " without", " a prefix needs ", needed);
  }

  TableList<S> tables() { return {&table_}; }

  void check(const Call& call) const {
    call.require_heads("GridBias", table_.cols());
    detail::require_on_grid(call, "GridBias's grid", grid_);
  }

  void add_scores(ScoreTile& tile) const {
    const S* biases = table_.values().data() + tile.head();
    const Index heads = table_.cols();
    tile.add_by_difference([&](Position difference) { return biases[row_of(difference) * heads]; },
                           query_places(tile), key_places(tile));
  }

  void add_scores_backward(ScoreGradientTile<S>& tile) const {
    auto gradient = tile.gradient(table_, 0, tile.head(), table_.rows(), 1);
    tile.for_each_difference(
        [&](Position difference, S sum) { gradient(row_of(difference), 0) += sum; },
        query_places(tile), key_places(tile));
  }

 private:
  // A patch's place is in 0 to reach_. A class token's lies so far before those that its
  // differences tell its three cases apart, and from those between patches.
  auto query_places(const auto& tile) const {
    return [&](Index i) {
      return place(tile.query_position(i, 0), tile.query_position(i, 1), -2 * (reach_ + 1));
    };
  }
  auto key_places(const auto& tile) const {
    return [&](Index i) {
      return place(tile.key_position(i, 0), tile.key_position(i, 1), -(reach_ + 1));
    };
  }
  Position place(Position row, Position column, Position of_class) const {
    return row < 0 || column < 0 ? of_class : row * stride_ + column;
  }

  Index row_of(Position difference) const {
    if (std::abs(difference) <= reach_) return reach_ - difference;
    return 2 * reach_ + (difference < 0 ? 2 : difference == reach_ + 1 ? 3 : 1);
  }

  PatchGrid grid_;
  Index stride_;
  Index reach_;
  Table<S> table_;
};

}  // namespace posenc
