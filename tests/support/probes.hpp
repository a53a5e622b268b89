// Small questions put to an encoding through the public calls.
#pragma once

#include "problem.hpp"
#include "refusals.hpp"

namespace test {

// For published values of six decimals, and of six significant digits.
inline constexpr double six_decimals = 1e-6;
inline constexpr double six_digits = 1e-5;

template <class T = float, class Encoding>
Tensor<T> encoded_key(const Encoding& encoding, const Vector& raw, Position at) {
  Tensor<T> x = token<T>(raw);
  pe::encode_keys(x.view(), encoding, pe::Positions::starting_at(at));
  return x;
}

template <class T = float, class Encoding>
Tensor<T> encoded_query(const Encoding& encoding, const Vector& raw, Position at) {
  Tensor<T> x = token<T>(raw);
  pe::encode_queries(x.view(), encoding, pe::Positions::starting_at(at));
  return x;
}

template <class T = float, class Encoding>
Tensor<T> embedding(const Encoding& encoding, Index dim, Position at) {
  Tensor<T> x({.tokens = 1, .dim = dim});
  pe::embed(x.view(), encoding, pe::Positions::starting_at(at));
  return x;
}

// The score of one query and one key, which is the log-sum-exp over that key alone.
template <class T = float, class Encoding>
double score(const Encoding& encoding, const Vector& q, Position query_at, const Vector& k,
             Position key_at, double scale = 1) {
  Problem<T> problem({.heads = 1,
                      .key_heads = 1,
                      .queries = 1,
                      .keys = 1,
                      .dim = std::ssize(q),
                      .key_start = key_at,
                      .query_start = query_at,
                      .scale = scale});
  problem.q = token<T>(q);
  problem.k = token<T>(k);
  return problem.fused(encoding).log_sum_exp[0];
}

// Zero queries and keys, so that only masks and biases weigh the values, which are one-hot:
// each row of the output is that query's weights.
inline Problem<float> weights_problem(Call call) {
  call.value_dim = call.keys;
  Problem<float> problem(call);
  problem.q = Tensor<float>(call.q_shape());
  problem.k = Tensor<float>(call.k_shape());
  problem.v = Tensor<float>(call.v_shape());
  for_each_row(call.v_shape(), [&](Index b, Index h, Index t) { problem.v.row(b, h, t)[t] = 1; });
  return problem;
}

// Four tokens of width 2, small enough to follow on paper.
inline Problem<double> worked_example() {
  Problem<double> x(
      {.heads = 1, .key_heads = 1, .queries = 4, .keys = 4, .dim = 2, .value_dim = 2});
  x.q.data = {1, 0, 0, 1, 1, 1, 1, -1};
  x.k.data = {1, 2, 0, 1, -1, 0, 2, 1};
  x.v.data = {1, 0, 0, 1, 2, 2, -1, 1};
  return x;
}

inline pe::Shaw<double> worked_example_shaw() {
  return {2, 1, Eigen::MatrixXd{{0.1, 0}, {0.2, -0.2}, {0.3, -0.4}, {0.4, -0.6}},
          Eigen::MatrixXd{{0, 1}, {1, 0}, {2, -1}, {3, -2}}};
}

// Row r of every column holds r.
template <class S = float>
pe::RowMatrix<S> numbered_rows(Index rows, Index columns) {
  pe::RowMatrix<S> table(rows, columns);
  for (Index r = 0; r < rows; ++r) table.row(r).setConstant(S(r));
  return table;
}

}  // namespace test
