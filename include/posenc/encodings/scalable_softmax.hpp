// Scalable softmax (Nakanishi 2025):  q *= s[head] * ln(position + 1),  where s is learned.
// So attention stays as sharp over many keys as over few. Positions count from 0.
//
//   Compose both(rope, ScalableSoftmax<float>(s));
#pragma once

#include <cmath>

#include "posenc/policy/encoding.hpp"

namespace posenc {

template <ComputeScalar S>
class ScalableSoftmax {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::queries | Stage::real_positions | Stage::check | Stage::tables | Stage::backward;

  /// `s` is a row or a column, with a number for each query head.
  template <class Derived>
  explicit ScalableSoftmax(const Eigen::DenseBase<Derived>& s) : table_(s) {
    require(std::min(s.rows(), s.cols()) == 1, "ScalableSoftmax: the table is ", s.rows(), " x ",
            s.cols(), ", but must have one number for each head");
  }

  TableList<S> tables() { return {&table_}; }

  void check(const Call& call) const {
    call.require_heads("ScalableSoftmax", table_.values().size());
    call.require_positions("ScalableSoftmax", {0, max_position});
  }

  void encode_queries(TokenTile<S>& tile) const {
    for (Index token = 0; token < tile.tokens(); ++token) {
      const double growth = std::log1p(tile.real_position(token));
      for (Index head = 0; head < tile.heads(); ++head)
        tile.row(head, token) *= static_cast<S>(table_.values()(tile.first_head() + head) * growth);
    }
  }

  void encode_queries_backward(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      double d_s = 0;
      for (Index token = 0; token < tile.tokens(); ++token) {
        d_s += std::log1p(tile.real_position(token)) *
               tile.row(head, token).dot(tile.input(head, token));
      }
      tile.gradient(table_)(tile.first_head() + head) += static_cast<S>(d_s);
    }
    encode_queries(tile);
  }

 private:
  Table<S> table_;
};

}  // namespace posenc
