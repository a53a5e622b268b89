// Inkling's bias, which the query shapes. For a key that lies n back, with 0 <= n < extent,
//
//   score += <r, table[n]>,
//
// and for any other nothing. The model computes r for each query and head. Inkling is causal, and
// has a scale of 1 / dim, which does not reach the bias.
//
//   Inkling<float> inkling(proj.transpose());
//   options.query_data = r;  // {batch, heads, queries, the table's width}
#pragma once

#include <cmath>
#include <functional>

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct InklingOptions {
  /// If set, the query and the bias grow by 1 + alpha ln max(1, (position + 1) / floor). The floor
  /// is positive, and alpha finite.
  std::optional<Position> log_scaling_floor = {};
  double log_scaling_alpha = 0.1;
};

template <ComputeScalar S>
class Inkling {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::key_vectors | Stage::token_data |
                                  Stage::needs | Stage::tables | Stage::backward;

  /// The table is extent x width, the transpose of the checkpoint's. All heads share it.
  template <class Derived>
  explicit Inkling(const Eigen::DenseBase<Derived>& table, InklingOptions options = {})
      : table_(table), rows_({-table.rows(), 1}, [&](Position distance) {
          return distance > 0 || -distance == table.rows() ? DistanceRows::none : -distance;
        }) {
    require(table.size() > 0, "Inkling: the table is empty");
    if (!options.log_scaling_floor) return;
    const auto floor = static_cast<double>(*options.log_scaling_floor);
    const double alpha = options.log_scaling_alpha;
    require_positive("Inkling: log_scaling_floor", floor);
    require(std::isfinite(alpha), "Inkling: log_scaling_alpha is ", alpha, ", but must be finite");
    growth_ = [=](Position position) {
      return 1 + alpha * std::log(std::max(1.0, static_cast<double>(position + 1) / floor));
    };
  }

  TableList<S> tables() { return {&table_}; }

  static Needs needs(Index dim) {
    return {.mask = Mask::causal(), .scale = 1 / static_cast<double>(std::max<Index>(dim, 1))};
  }

  TokenData token_data() const { return {.query_width = table_.cols()}; }

  void encode_queries(TokenTile<S>& tile) const {
    if (growth_) tile.scale(growth_);
  }
  void encode_queries_backward(TokenTile<S>& tile) const { encode_queries(tile); }

  void add_key_vectors(DistanceVectors<S>& vectors) const {
    vectors.add(
        table_, rows_,
        {.content = Content::query_data, .scaled = false, .factor = growth_ ? &growth_ : nullptr});
  }

 private:
  Table<S> table_;
  DistanceRows rows_;
  std::function<double(Position)> growth_;
};

}  // namespace posenc
