// The encodings that need more of a call than its shape: a grid, data for each token, or positions
// within a table. Each comes with its formula, and with the call as it needs it.
#pragma once

#include "catalogue.hpp"

namespace test {

template <class S>
struct FittedEntry : Entry<S> {
  Call call;

  // Whether the call lacks something that the encoding must refuse to do without.
  bool lacks_own_keys() const {
    return this->name.starts_with("forgetting") &&
           (call.own_key(0) < 0 || call.own_key(call.queries - 1) >= call.keys);
  }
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

namespace formula {

inline Formula transformer_xl(const Eigen::MatrixXd& keys, const Eigen::MatrixXd& u,
                              const Eigen::MatrixXd& v) {
  return [=](Meeting& m) {
    Vector with_v = m.q;
    for (Index d = 0; d < u.cols(); ++d) with_v[d] += v(m.head, d);
    m.bias += m.scale * (dot_with_row(with_v, keys, keys.rows() / 2 + m.distance(), m.head) +
                         dot_with_row(m.k, u, m.head));
  };
}

inline Formula grid_bias(pe::PatchGrid grid, const Eigen::MatrixXd& table) {
  return [=](Meeting& m) {
    const Index dy = m.query_at[0] - m.key_at[0], dx = m.query_at[1] - m.key_at[1];
    const int classes = (m.query_at[0] < 0 ? 1 : 0) + (m.key_at[0] < 0 ? 2 : 0);
    m.bias +=
        table(classes > 0 ? table.rows() - 4 + classes
                          : (dy + grid.rows - 1) * (2 * grid.columns - 1) + dx + grid.columns - 1,
              m.head);
  };
}

inline Formula grid_vectors(const Eigen::MatrixXd& by_y, const Eigen::MatrixXd& by_x) {
  return [=](Meeting& m) {
    m.bias += dot_with_row(m.q, by_y, m.query_at[0] - m.key_at[0] + by_y.rows() / 2) +
              dot_with_row(m.q, by_x, m.query_at[1] - m.key_at[1] + by_x.rows() / 2);
  };
}

inline Formula grid_rope(pe::PatchGrid grid, Index dim) {
  Rotation rotation{frequencies(dim / 2, 100)};
  for (Index m = 0; m < dim / 4; ++m) rotation.frequencies.push_back(rotation.frequencies[m]);
  const auto turn = [=](Vector& x, const Coordinates& at) {
    for (Index pair = 0; at[0] >= 0 && pair < dim / 2; ++pair) {
      const double centre = pair < dim / 4 ? (double(at[0]) + 0.5) / double(grid.rows)
                                           : (double(at[1]) + 0.5) / double(grid.columns);
      rotation.turn_pair(x, pair, 2 * std::numbers::pi * (2 * centre - 1));
    }
  };
  return [=](Meeting& m) {
    turn(m.q, m.query_at);
    turn(m.k, m.key_at);
  };
}

inline Formula inkling(const Eigen::MatrixXd& table, double floor) {
  return [=](Meeting& m) {
    const double growth = 1 + 0.1 * std::log(std::max(1.0, double(m.query_at[0] + 1) / floor));
    if (!m.call_has_scale) m.scale = 1 / double(m.q.size());
    for (double& x : m.q) x *= growth;
    if (m.distance() <= 0 && -m.distance() < table.rows())
      m.bias += growth * dot_with_row(m.query_data, table, -m.distance());
  };
}

inline void forgetting(Meeting& m) {
  for (Index t = m.key + 1; t <= m.own_key; ++t) m.bias += m.head_key_data[t];
  for (Index t = m.own_key + 1; t <= m.key; ++t) m.bias -= m.head_key_data[t];
}

}  // namespace formula

inline Tensor<double> random_log_gates(pe::Shape shape, Random& random) {
  Tensor<double> gates = random_tensor<double>(shape, random);
  for (double& gate : gates.data) gate = -(std::abs(gate) + 0.125) / 16;
  return gates;
}

// The tokens go through the grid in order, again and again. With ids of their own, they leap.
inline Call on_grid(Call call, pe::PatchGrid grid) {
  const Index step = call.key_ids.empty() ? 1 : 17;
  const auto ids_of = [&](Index tokens, Index first) {
    std::vector<Position> ids;
    for (Index line = 0; line < 2 * call.batch; ++line) {
      for (Index t = first; t < first + tokens; ++t) {
        const Index patch = std::abs(t * step + line / 2) % grid.tokens() - grid.prefix;
        ids.push_back(patch < 0 ? -1 : line % 2 == 0 ? patch / grid.columns : patch % grid.columns);
      }
    }
    return ids;
  };
  call.axes = 2;
  call.key_start = call.query_start = {};
  call.key_ids = ids_of(call.keys, 0);
  call.query_ids = ids_of(call.queries, call.own_key(0));
  return call;
}

// The call's width must be 4 or more.
template <class S>
std::vector<FittedEntry<S>> fitted_catalogue(const Call& plain) {
  namespace f = formula;
  Random random(plain.seed + 2000);
  const Index heads = plain.heads, dim = plain.dim;
  const auto table = [&](Index rows, Index columns) -> Eigen::MatrixXd {
    return random_matrix(rows, columns, random) / 2;
  };
  const auto with_data = [&](Index query_width, Index key_width) {
    Call call = plain;
    if (query_width > 0)
      call.query_data =
          random_tensor<double>({call.batch, heads, call.queries, query_width}, random);
    if (key_width > 0)
      call.key_data = random_log_gates({call.batch, heads, call.keys, key_width}, random);
    return call;
  };
  std::vector<FittedEntry<S>> all;
  const auto add = [&](const char* name, const pe::AnyEncoding<S>& encoding, const Formula& formula,
                       const Call& call) {
    all.push_back({{name, encoding, formula}, call});
  };

  Position reach = 250 + plain.keys + plain.queries;
  for (const auto* ids : {&plain.key_ids, &plain.query_ids}) {
    for (const Position id : *ids) reach = std::max(reach, id + 1);
  }
  const auto keys = table(2 * reach + 1, heads * dim), u = table(heads, dim), v = table(heads, dim);
  add("transformer-xl", pe::TransformerXl<S>(keys, u, v), f::transformer_xl(keys, u, v), plain);

  const f::Rotation turn{f::frequencies(dim / 2 * 2)};
  const f::Rotation last_pairs{f::frequencies(dim / 4 * 2), true, dim - dim / 4 * 2};
  for (const f::Rotation& rotation : {turn, last_pairs}) {
    const Eigen::ArrayXXd angles =
        Eigen::VectorXd::LinSpaced(reach, 0, double(reach - 1)) *
        Eigen::RowVectorXd::Map(rotation.frequencies.data(), std::ssize(rotation.frequencies));
    const bool adjacent = rotation.adjacent;
    Call from_zero = plain;
    if (plain.queries > plain.keys) from_zero.query_start = 0;
    add("rope from tables",
        pe::TableRope<S>(2 * angles.cols(), adjacent ? pe::Pairing::adjacent : pe::Pairing::halves,
                         angles.cos(), angles.sin(),
                         {adjacent ? pe::RopePlacement::end : pe::RopePlacement::start}),
        f::rope(rotation), from_zero);
  }

  for (const pe::PatchGrid grid : {pe::PatchGrid{7, 7}, {5, 19, 1}}) {
    const auto biases =
        table((2 * grid.rows - 1) * (2 * grid.columns - 1) + 3 * grid.prefix, heads);
    add("grid bias", pe::GridBias<S>(grid, biases), f::grid_bias(grid, biases),
        on_grid(plain, grid));
  }
  const pe::PatchGrid grid{6, 21}, with_registers{6, 21, 3};
  const auto by_y = table(11, dim), by_x = table(41, dim);
  add("grid vectors", pe::GridVectors<S>(grid, by_y, by_x), f::grid_vectors(by_y, by_x),
      on_grid(plain, grid));
  add("grid rope", pe::GridRope<S>(dim / 4 * 4, with_registers),
      f::grid_rope(with_registers, dim / 4 * 4), on_grid(plain, with_registers));

  const auto buckets = table(32, heads), key_rows = table(7, dim);
  const auto value_rows = table(6, plain.value_dim + 1);
  const auto t5_on = [&](Index axis) {
    return pe::T5Bias<S>(buckets, pe::T5Direction::bidirectional, {.axis = axis});
  };
  add("t5 on two axes, and scrambled rows",
      pe::Compose(t5_on(0), t5_on(1), Scrambled<S>(key_rows, value_rows, pe::Content::query)),
      f::both(Scrambled<S>::formula(key_rows, value_rows, false),
              [=](Meeting& m) {
                for (const int axis : {0, 1})
                  m.bias += buckets(f::t5_bucket(m.key_at[axis] - m.query_at[axis], false), m.head);
              }),
      on_grid(plain, grid));
  add("scrambled rows in the content of turned keys",
      pe::Compose(pe::GridRope<S>(dim / 4 * 4, grid),
                  Scrambled<S>(key_rows, value_rows, pe::Content::key)),
      f::both(f::grid_rope(grid, dim / 4 * 4), Scrambled<S>::formula(key_rows, value_rows, true)),
      on_grid(plain, grid));

  add(
      "gated t5", pe::GatedT5Bias<S>(buckets, {.max_distance = 128}),
      [=](Meeting& m) {
        m.bias += m.query_data[0] * buckets(f::t5_bucket(m.distance(), false), m.head);
      },
      with_data(1, 0));
  const auto profiles = table(40, 19);
  add("inkling", pe::Inkling<S>(profiles, {.log_scaling_floor = 8}), f::inkling(profiles, 8),
      with_data(19, 0));
  add("forgetting", pe::Forgetting(), f::forgetting, with_data(0, 1));
  add("forgetting, rope and alibi",
      pe::Compose(pe::Rope<S>(dim / 2 * 2, pe::Pairing::halves), pe::Forgetting(),
                  pe::Alibi<S>(heads)),
      f::both(f::both(f::rope(turn), f::forgetting), f::alibi(heads)), with_data(0, 1));
  add("nosy", Nosy(), Nosy::formula, with_data(2, 3));
  return all;
}

}  // namespace test
