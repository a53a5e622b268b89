// A forward and a backward pass, and the derivatives that finite differences give.
#pragma once

#include "problem.hpp"

namespace test {

template <class S>
struct Derivatives {
  Tensor<S> q, k, v;
  std::vector<S> sinks;
  std::vector<Vector> tables = {};
  std::vector<S> bias = {}, query_data = {}, key_data = {};

  // Every derivative in turn: of q, k, v, the sinks, the bias, the data, then each table.
  Vector all() const {
    Vector result;
    for (const auto* part : {&q.data, &k.data, &v.data, &sinks, &bias, &query_data, &key_data})
      result.insert(result.end(), part->begin(), part->end());
    for (const Vector& table : tables) result.insert(result.end(), table.begin(), table.end());
    return result;
  }
};

template <class Matrix>
Vector row_by_row(const Matrix& matrix) {
  Vector result;
  for (Index r = 0; r < matrix.rows(); ++r)
    for (Index c = 0; c < matrix.cols(); ++c) result.push_back(matrix(r, c));
  return result;
}

// The derivatives of the loss <d_out, out> + <d_log_sum_exp, log-sum-exp>.
template <class S, class Encoding>
Derivatives<S> backward(const Problem<S>& problem, const Encoding& encoding, const Tensor<S>& d_out,
                        pe::AttentionOptions options, pe::ConstReals d_log_sum_exp = {}) {
  Result<S> forward = problem.fused(encoding, options);
  options.log_sum_exp = forward.log_sum_exp;
  Derivatives<S> d{
      Tensor<S>(problem.q.shape, not_a_number), Tensor<S>(problem.k.shape, not_a_number),
      Tensor<S>(problem.v.shape, not_a_number), std::vector<S>(problem.call.sinks.size())};
  pe::TableGradients<S> tables(encoding);
  pe::Gradients<S> into{.q = d.q.view(), .k = d.k.view(), .v = d.v.view(), .tables = &tables};
  if (!d.sinks.empty()) into.sinks = d.sinks;
  const auto like = [](const std::optional<Tensor<double>>& input, std::vector<S>& values) {
    if (!input) return pe::View<S>();
    values.assign(input->data.size(), S(not_a_number));
    return pe::head_major(values.data(), input->shape);
  };
  into.bias = like(problem.call.bias, d.bias);
  into.query_data = like(problem.call.query_data, d.query_data);
  into.key_data = like(problem.call.key_data, d.key_data);
  into.log_sum_exp = d_log_sum_exp;
  pe::attention_backward(problem.q.view(), problem.k.view(), problem.v.view(), forward.out.view(),
                         d_out.view(), into, encoding, options);
  for (Index i = 0; i < tables.size(); ++i) d.tables.push_back(row_by_row(tables[i]));
  return d;
}

template <class S, class Encoding>
Derivatives<S> backward(const Problem<S>& problem, const Encoding& encoding,
                        const Tensor<S>& d_out) {
  return backward(problem, encoding, d_out, problem.call.options());
}

// Moves each input in turn along a random direction, so that one central difference checks all its
// elements at once.
inline testing::AssertionResult matches_finite_differences(Problem<double> problem,
                                                           pe::AnyEncoding<double> encoding) {
  const auto d_out = random_tensor<double>(problem.call.out_shape(), problem.random);
  Vector d_log_sum_exp(problem.call.batch * problem.call.heads * problem.call.queries);
  for (double& x : d_log_sum_exp) x = problem.random.value();
  const Derivatives<double> d =
      backward(problem, encoding, d_out, problem.call.options(), d_log_sum_exp);

  struct Input {
    const char* name;
    double* values;
    const Vector& derivative;
  };
  std::vector<Input> inputs{{"q", problem.q.data.data(), d.q.data},
                            {"k", problem.k.data.data(), d.k.data},
                            {"v", problem.v.data.data(), d.v.data},
                            {"sinks", problem.call.sinks.data(), d.sinks}};
  Call& call = problem.call;
  if (call.bias) inputs.push_back({"the bias", call.bias->data.data(), d.bias});
  if (call.query_data) inputs.push_back({"query data", call.query_data->data.data(), d.query_data});
  if (call.key_data) inputs.push_back({"key data", call.key_data->data.data(), d.key_data});
  const auto tables = pe::tables(encoding);
  for (std::size_t i = 0; i < tables.size(); ++i)
    inputs.push_back({"a table", tables[i]->values().data(), d.tables.at(i)});

  for (const Input& input : inputs) {
    if (input.derivative.empty()) continue;
    Vector direction = input.derivative;
    for (double& x : direction) x = problem.random.value();
    const auto move_by = [&](double amount) {
      for (std::size_t i = 0; i < direction.size(); ++i) input.values[i] += amount * direction[i];
    };
    const auto loss = [&] {
      Result<double> result = problem.fused(encoding);
      std::ranges::replace(result.log_sum_exp, -infinity, 0.0);
      return dot(d_out.data, result.out.data) + dot(d_log_sum_exp, result.log_sum_exp);
    };
    // A step may span a kink, as of a ReLU or between two rows of a table. A shorter one does not.
    testing::AssertionResult same = testing::AssertionFailure();
    for (double step = 1e-5; !same && step > 1e-8; step /= 8) {
      move_by(step);
      const double above = loss();
      move_by(-2 * step);
      const double below = loss();
      move_by(step);
      same = close({dot(input.derivative, direction)}, {(above - below) / (2 * step)}, 1e-6);
    }
    if (!same) return same << " (derivative of " << input.name << ")";
  }
  return testing::AssertionSuccess();
}

}  // namespace test
