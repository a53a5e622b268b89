// The decomposed relative positions of SAM and ViTDet (Li et al. 2022). On a grid of R x C patches,
//
//   score += <q, row_table[y_query - y_key + R - 1]> + <q, column_table[x_query - x_key + C - 1]>.
//
// The call's scale reaches neither term.
//
//   GridVectors<float> sam({.rows = 64, .columns = 64}, rel_pos_h, rel_pos_w);
#pragma once

#include "posenc/encodings/patch_grid.hpp"
#include "posenc/policy/encoding.hpp"

namespace posenc {

template <ComputeScalar S>
class GridVectors {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::key_vectors | Stage::axes | Stage::check | Stage::tables | Stage::backward;

  /// The tables are (2 rows - 1) x dim and (2 columns - 1) x dim. All heads share them.
  template <class Rows, class Columns>
  GridVectors(const PatchGrid& grid, const Eigen::DenseBase<Rows>& row_table,
              const Eigen::DenseBase<Columns>& column_table)
      : grid_(detail::checked_grid("GridVectors", grid)),
        rows_(Table<S>(row_table), grid.rows, "row"),
        columns_(Table<S>(column_table), grid.columns, "column") {
    require(grid.prefix == 0, "GridVectors: the grid has a prefix of ", grid.prefix,
            ", but the tables have no rows for class tokens");
  }

  TableList<S> tables() { return {&rows_.table, &columns_.table}; }

  void check(const Call& call) const { detail::require_on_grid(call, "GridVectors' grid", grid_); }

  void add_key_vectors(DistanceVectors<S>& vectors) const {
    vectors.add(rows_.table, rows_.by_distance, {.axis = 0, .scaled = false});
    vectors.add(columns_.table, columns_.by_distance, {.axis = 1, .scaled = false});
  }

 private:
  struct Axis {
    Axis(Table<S> values, Index side, const char* name)
        : table(std::move(values)), by_distance({1 - side, side - 1}, [=](Position distance) {
            return side - 1 - distance;
          }) {
      require(table.rows() == 2 * side - 1, "GridVectors: the ", name, " table has ", table.rows(),
              " rows, but a side of ", side, " needs ", 2 * side - 1, "; see resample_table");
    }

    Table<S> table;
    DistanceRows by_distance;
  };

  PatchGrid grid_;
  Axis rows_;
  Axis columns_;
};

}  // namespace posenc
