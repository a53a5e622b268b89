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
};

inline double wavy_bias(Index head, Position distance) {
  return std::sin(0.3 * double(distance) + double(head));
}

// Encodings that fit the call's heads and widths. Its width must be 4 or more.
template <class S>
std::vector<Entry<S>> catalogue(const Call& call) {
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

}  // namespace test
