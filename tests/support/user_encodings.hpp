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

// Reads all that a hook can know of a token, and learns through its data alone.
struct Nosy {
  static constexpr pe::Stage stages = pe::Stage::queries | pe::Stage::keys | pe::Stage::scores |
                                      pe::Stage::indices | pe::Stage::token_data |
                                      pe::Stage::backward;

  static pe::TokenData token_data() { return {.query_width = 2, .key_width = 3}; }

  static double gain(Index sequence, Index index) {
    return 1 + double((3 * sequence + index) & 3) / 8;
  }

  template <class S>
  static void encode_queries(pe::TokenTile<S>& tile) {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token)
        tile.row(head, token) *= S(gain(tile.sequence(), tile.index(token)));
    }
  }
  static void encode_keys(auto& tile) { encode_queries(tile); }
  static void encode_queries_backward(auto& tile) { encode_queries(tile); }
  static void encode_keys_backward(auto& tile) { encode_queries(tile); }

  static void add_scores(pe::ScoreTile& tile) {
    tile.add_by_pair([&](Index query, Index key) {
      return tile.query_data(query, 1) * tile.key_data(key, 2) +
             gain(tile.sequence(), 2 * tile.query_index(query) + tile.key_index(key));
    });
    tile.add_by_token([&](Index query) { return tile.query_data(query); },
                      [&](Index key) { return 2 * tile.key_data(key); });
  }

  template <class S>
  static void add_scores_backward(pe::ScoreGradientTile<S>& tile) {
    tile.for_each_pair([&](Index query, Index key, double d) {
      tile.query_data_gradient(query, 1) += d * tile.key_data(key, 2);
      tile.key_data_gradient(key, 2) += d * tile.query_data(query, 1);
    });
    tile.for_each_token([&](Index query, double d) { tile.query_data_gradient(query) += d; },
                        [&](Index key, double d) { tile.key_data_gradient(key) += 2 * d; });
  }

  static void formula(Meeting& m) {
    for (double& x : m.q) x *= gain(m.sequence, m.own_key);
    for (double& x : m.k) x *= gain(m.sequence, m.key);
    m.bias += m.query_data[1] * m.key_data[2] + gain(m.sequence, 2 * m.own_key + m.key) +
              m.query_data[0] + 2 * m.key_data[0];
  }
};

// Key and value vectors on axis 1, with rows in no order, distances without a row, and a term in
// the content of keys that RoPE may have turned.
template <class S>
class Scrambled {
 public:
  using Scalar = S;
  static constexpr pe::Stage stages = pe::Stage::key_vectors | pe::Stage::value_vectors |
                                      pe::Stage::axes | pe::Stage::tables | pe::Stage::backward;

  Scrambled(const Eigen::MatrixXd& keys, const Eigen::MatrixXd& values, pe::Content content)
      : keys_(keys), values_(values), content_(content) {}

  pe::TableList<S> tables() { return {&keys_, &values_}; }

  void add_key_vectors(pe::DistanceVectors<S>& vectors) const {
    vectors.add(keys_, rows_, {.first_row = 1, .axis = 1, .content = content_, .scaled = false});
  }
  void add_value_vectors(pe::DistanceVectors<S>& vectors) const {
    vectors.add(values_, rows_, {.first_column = 1, .axis = 1});
  }

  static Formula formula(const Eigen::MatrixXd& keys, const Eigen::MatrixXd& values, bool of_key) {
    return [=](Meeting& m) {
      const Index row = row_of(std::clamp<Position>(m.key_at[1] - m.query_at[1], -9, 6));
      if (row < 0) return;
      m.bias += formula::dot_with_row(of_key ? m.k : m.q, keys, 1 + row);
      for (Index d = 0; d < std::ssize(m.v); ++d) m.v[d] += values(row, 1 + d);
    };
  }

 private:
  static Index row_of(Position distance) { return (5 * distance + 45) % 7 - 1; }

  pe::Table<S> keys_, values_;
  pe::Content content_;
  pe::DistanceRows rows_{{-9, 6}, row_of};
};

}  // namespace test
