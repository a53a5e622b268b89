// Every encoding that acts inside attention, each beside its formula.
#pragma once

#include <string>

#include "call.hpp"
#include "user_encodings.hpp"

namespace test {

template <class S>
struct Entry {
  std::string name;
  pe::AnyEncoding<S> encoding;
  Formula formula;
  bool relative = true;  // Scores depend on positions through their distance alone.
  Call call = {};        // For a fitted one, the call as it needs it.

  // Whether the call lacks something that the encoding must refuse to do without.
  bool lacks_own_keys() const {
    if (name.starts_with("cope")) return call.own_key(call.queries - 1) >= call.keys;
    return (name.starts_with("forgetting") || name.starts_with("selective")) &&
           (call.own_key(0) < 0 || call.own_key(call.queries - 1) >= call.keys);
  }
};

// A plain encoding takes any call. A fitted one needs a grid, data for each token, positions
// within a range, or all its keys at once.
enum class Kind { plain, fitted };

inline double wavy_bias(Index head, Position distance) {
  return std::sin(0.3 * double(distance) + double(head));
}

template <class S>
std::vector<Entry<S>> plain_entries(const Call& call) {
  using pe::Pairing;
  namespace f = formula;
  Random random(call.seed + 1000);
  const Index heads = call.heads, whole = call.dim / 2 * 2, part = call.dim / 4 * 2;
  const Index window = call.keys / 3 + 1;
  const Eigen::MatrixXd buckets = random_matrix(32, heads, random);
  const Eigen::MatrixXd keys = random_matrix(26, call.dim, random) / 2;
  const Eigen::MatrixXd values = random_matrix(26, call.value_dim, random);
  const Eigen::MatrixXd head_keys = random_matrix(4 * heads, call.dim, random) / 2;
  const Eigen::MatrixXd head_values = random_matrix(4 * heads, call.value_dim, random);
  const Eigen::MatrixXd pairs = random_matrix(4, 8, random);

  const pe::Rope<S> rope(whole, Pairing::halves), partial(part, Pairing::adjacent);
  const f::Rotation turn{f::frequencies(whole)}, partial_turn{f::frequencies(part), true};
  const pe::Scaling amplified = [](Index width, double base) {
    return pe::Frequencies{.values = f::frequencies(width, base, 3), .amplitude = 1.125};
  };
  const pe::Rope<S> scaled(
      part, Pairing::halves,
      {.base = 500, .scaling = amplified, .placement = pe::RopePlacement::end});
  const f::Rotation scaled_turn{f::frequencies(part, 500, 3), false, call.dim - part, 1.125};
  const pe::T5Bias<S> t5(buckets, pe::T5Direction::bidirectional);
  const pe::Shaw<S> shaw(20, 5, keys, values);
  const pe::Shaw<S> head_shaw(2, 1, head_keys, head_values, {.heads = heads});
  const pe::Alibi<S> alibi(heads);

  std::vector<Entry<S>> all;
  const auto add = [&](const char* name, const pe::AnyEncoding<S>& encoding, const Formula& formula,
                       bool relative = true) {
    all.push_back({name, encoding, formula, relative});
  };
  add("none", pe::NoEncoding{}, f::none);
  add("rope", rope, f::rope(turn));
  add("partial adjacent rope", partial, f::rope(partial_turn));
  add("amplified rope at the end", scaled, f::rope(scaled_turn));
  add("alibi", alibi, f::alibi(heads));
  add("t5", t5, f::t5(buckets, false));
  add("causal t5", pe::T5Bias<S>(buckets, pe::T5Direction::causal), f::t5(buckets, true));
  add("shaw", shaw, f::shaw(20, 5, keys, values));
  add("shaw's key term", pe::Shaw<S>(0, 25, keys), f::shaw(0, 25, keys));
  add("shaw per head", head_shaw, f::shaw(2, 1, head_keys, head_values));
  add("rerope", pe::ReRope<S>(rope, window), f::rerope(turn, double(window)));
  add("leaky rerope with log-n", pe::ReRope<S>(partial, 5, {.leak = 4, .log_n_length = 16}),
      f::both(f::log_n(16), f::rerope(partial_turn, 5, 4)), false);
  add("self-extend", pe::SelfExtend<S>(rope, 12, 4), f::self_extend(turn, 12, 4), false);
  add("lambda", pe::relative_bias(&wavy_bias),
      [](Meeting& m) { m.bias += wavy_bias(m.head, m.distance()); });
  add("rope, stepped scale and alibi", pe::Compose(rope, pe::SteppedQueryScale(16, 0.1), alibi),
      f::both(f::both(f::rope(turn), f::stepped(16, 0.1)), f::alibi(heads)), false);
  add("alibi and two shaws", pe::Compose(alibi, shaw, head_shaw),
      f::both(f::alibi(heads),
              f::both(f::shaw(20, 5, keys, values), f::shaw(2, 1, head_keys, head_values))));
  add("five regions", Shears{}, Shears::formula);
  add("biases by pair and by distance", pe::Compose(PairBias<S>(pairs), t5),
      f::both(PairBias<S>::formula(pairs), f::t5(buckets, false)), false);
  add("rerope and t5", pe::Compose(pe::ReRope<S>(rope, 7), t5),
      f::both(f::rerope(turn, 7), f::t5(buckets, false)));
  const Eigen::MatrixXd position_keys = random_matrix(16, heads * call.dim, random) / 2;
  const Eigen::MatrixXd position_queries = random_matrix(16, heads * call.dim, random) / 2;
  add("deberta", pe::Deberta<S>(heads, position_keys, position_queries, {.max_distance = 40}),
      f::deberta(position_keys, position_queries));
  const Eigen::MatrixXd decay = random_matrix(heads, 2, random).array().abs() + 0.25;
  add("kerple", pe::Kerple<S>(decay, pe::KerpleForm::logarithmic), f::kerple(decay, false));
  add("dual chunks", pe::DualChunk<S>(rope, window + 3, 3),
      f::dual_chunk(turn, double(window + 3), 3), false);
  return all;
}

template <class S>
std::vector<Entry<S>> fitted_entries(const Call& plain) {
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
  std::vector<Entry<S>> all;
  const auto add = [&](const char* name, const pe::AnyEncoding<S>& encoding, const Formula& formula,
                       const Call& call) {
    all.push_back({name, encoding, formula, false, call});
  };

  Position reach = 250 + plain.keys + plain.queries;
  for (const auto* ids : {&plain.key_ids, &plain.query_ids}) {
    for (const Position id : *ids) reach = std::max(reach, id + 1);
  }
  const auto keys = table(2 * reach + 1, heads * dim), u = table(heads, dim), v = table(heads, dim);
  add("transformer-xl", pe::TransformerXl<S>(keys, u, v), f::transformer_xl(keys, u, v), plain);

  add("xpos", pe::XPos<S>(dim / 2 * 2, {.scale_base = 4096}), f::xpos(dim / 2 * 2, 4096), plain);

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

template <class S>
void add_learning_entries(const Call& plain, std::vector<Entry<S>>& all) {
  using pe::Pairing;
  namespace f = formula;
  Random random(plain.seed + 3000);
  const Index heads = plain.heads, dim = plain.dim, pairs = dim / 2;
  const auto table = [&](Index rows, Index columns) -> Eigen::MatrixXd {
    return random_matrix(rows, columns, random) / 2;
  };
  const auto add = [&](const char* name, const pe::AnyEncoding<S>& encoding, const Formula& formula,
                       const Call& call) {
    all.push_back({name, encoding, formula, false, call});
  };
  const pe::Rope<S> rope(2 * pairs, Pairing::halves);
  const f::Rotation turn{f::frequencies(2 * pairs)};

  const Eigen::MatrixXd shared = table(1, pairs - 1), mixed = table(2 * plain.key_heads, pairs);
  add("learned rope", pe::LearnedRope<S>(shared, Pairing::halves),
      f::learned_rope(shared, 1, false), plain);
  add("rope-mixed", pe::LearnedRope<S>(mixed, Pairing::adjacent, {.axes = 2}),
      f::learned_rope(mixed, 2, true), on_grid(plain, {6, 21}));

  Call with_angles = plain;
  with_angles.key_data =
      random_tensor<double>({plain.batch, plain.key_heads, plain.keys, pairs}, random);
  add("selective rope and alibi",
      pe::Compose(pe::SelectiveRope(2 * pairs, Pairing::halves), pe::Alibi<S>(heads)),
      f::both(f::selective_rope, f::alibi(heads)), with_angles);
  with_angles.query_data =
      random_tensor<double>({plain.batch, heads, plain.queries, pairs}, random);
  add("own angles", pe::SelectiveRope(2 * pairs, Pairing::adjacent, {.summed = false}),
      f::own_angles, with_angles);

  Call from_zero = plain;
  if (plain.queries > plain.keys) from_zero.query_start = 0;
  const Eigen::MatrixXd s = table(heads, 1) / 2, gains = table(2, dim).array() + 1;
  add("scalable softmax under rerope",
      pe::Compose(pe::ReRope<S>(rope, 9), pe::ScalableSoftmax<S>(s)),
      f::both(f::rerope(turn, 9), f::scalable_softmax(s)), from_zero);
  add("hunyuan",
      pe::Compose(rope, pe::Compose(pe::QkNorm({0.25}), pe::QkGain<S>(gains.row(0), gains.row(1)))),
      f::hunyuan(turn, gains, 0.25), plain);

  // More knots than one pass over a tile takes.
  constexpr Index units = 40;
  Eigen::MatrixXd hidden = table(2, units);
  // With a weight near 0, the least step of a finite difference moves a unit's kink past some
  // pairs.
  for (double& weight : hidden.row(0)) weight += weight < 0 ? -0.5 : 0.5;
  hidden.row(1) = -hidden.row(0).cwiseProduct(Eigen::RowVectorXd::LinSpaced(units, 1, units)) / 64;
  const Eigen::MatrixXd output = table(heads, units + 1);
  add("fire",
      pe::Fire<S>(hidden.row(0), hidden.row(1), output.leftCols(units), output.col(units), -0.375,
                  20.5),
      f::fire(hidden, output, 0.375, 20.5), plain);

  const Eigen::MatrixXd few = table(6, dim) / 2, many = table(150, dim) / 16;
  add("cope", pe::Cope<S>(few), f::cope(few), plain);
  add("cope with many rows, rope and alibi",
      pe::Compose(rope, pe::Cope<S>(many), pe::Alibi<S>(heads)),
      f::both(f::cope(many), f::both(f::rope(turn), f::alibi(heads))), plain);
}

// Encodings for the call's heads and widths. Its width must be 4 or more.
template <class S>
std::vector<Entry<S>> catalogue(const Call& call, Kind kind = Kind::plain) {
  if (kind == Kind::plain) return plain_entries<S>(call);
  std::vector<Entry<S>> all = fitted_entries<S>(call);
  add_learning_entries(call, all);
  return all;
}

template <class S>
Entry<S> entry_named(const Call& call, const std::string& name) {
  const std::vector<Entry<S>> all = catalogue<S>(call);
  return all.at(std::ranges::find(all, name, &Entry<S>::name) - all.begin());
}

}  // namespace test
