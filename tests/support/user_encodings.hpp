// Encodings as a user would write them. They use the parts of the policy that no built-in one does.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "formulas.hpp"

namespace test {

// Five regions, and transforms that depend on the head and are not their own transposes.
class Shears {
 public:
  static constexpr pe::Stage stages =
      pe::Stage::queries | pe::Stage::keys | pe::Stage::regions | pe::Stage::backward;

  std::span<const Position> cuts() const { return cuts_; }

  template <class S>
  void encode_queries(pe::TokenTile<S>& tile) const {
    shear(tile, 0, 1);
  }
  template <class S>
  void encode_keys(pe::TokenTile<S>& tile) const {
    shear(tile, 2, 3);
  }
  template <class S>
  void encode_queries_backward(pe::TokenTile<S>& tile) const {
    shear(tile, 1, 0);
  }
  template <class S>
  void encode_keys_backward(pe::TokenTile<S>& tile) const {
    shear(tile, 3, 2);
  }

  static void formula(Meeting& m) {
    const Index region = std::ranges::upper_bound(cuts_, m.distance()) - cuts_.begin();
    m.q[0] += amount(region, m.head) * m.q[1];
    m.k[2] += amount(region, m.key_head) * m.k[3];
  }

 private:
  static constexpr std::array<Position, 4> cuts_{-70, -3, -2, 6};

  static double amount(Index region, Index head) { return double(2 * region - head - 3) / 8; }

  template <class S>
  static void shear(pe::TokenTile<S>& tile, Index to, Index from) {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        auto row = tile.row(head, token);
        row[to] += S(amount(tile.region(), tile.first_head() + head)) * row[from];
      }
    }
  }
};

// A learned bias for each pair of positions, modulo 4 and 8.
template <class S>
class PairBias {
 public:
  using Scalar = S;
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::tables | pe::Stage::backward;

  explicit PairBias(const Eigen::MatrixXd& table) : table_(table) {}

  pe::TableList<S> tables() { return {&table_}; }

  void add_scores(pe::ScoreTile& tile) const {
    tile.add_by_pair([&](Index query, Index key) {
      return table_.values()(tile.query_position(query) & 3, tile.key_position(key) & 7);
    });
  }

  void add_scores_backward(pe::ScoreGradientTile<S>& tile) const {
    auto gradient = tile.gradient(table_);
    tile.for_each_pair([&](Index query, Index key, S value) {
      gradient(tile.query_position(query) & 3, tile.key_position(key) & 7) += value;
    });
  }

  static Formula formula(const Eigen::MatrixXd& table) {
    return [=](Meeting& m) { m.bias += table(m.query_at[0] & 3, m.key_at[0] & 7); };
  }

 private:
  pe::Table<S> table_;
};

}  // namespace test
