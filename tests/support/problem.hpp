// Seeded inputs for a call, and three ways to attend over them: the fused kernels, the library's
// reference, and the formulas.
#pragma once

#include "call.hpp"
#include "expect.hpp"

namespace test {

template <class T>
using ComputeOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
struct Result {
  Tensor<T> out;
  std::vector<ComputeOf<T>> log_sum_exp;

  // Starts as NaN, so that an element left unwritten shows.
  explicit Result(pe::Shape shape)
      : out(shape, not_a_number),
        log_sum_exp(shape.batch * shape.heads * shape.tokens, ComputeOf<T>(not_a_number)) {}

  Vector sums() const { return {log_sum_exp.begin(), log_sum_exp.end()}; }
};

template <class T, class U>
testing::AssertionResult close(const Result<T>& actual, const Result<U>& expected,
                               double allowed = tolerance<T>) {
  if (auto same = close(actual.out, expected.out, allowed); !same) return same << " (output)";
  return close(actual.sums(), expected.sums(), allowed) << " (log-sum-exp)";
}

template <class T>
struct Problem {
  Call call;
  Random random{call.seed};
  Tensor<T> q = random_tensor<T>(call.q_shape(), random);
  Tensor<T> k = random_tensor<T>(call.k_shape(), random);
  Tensor<T> v = random_tensor<T>(call.v_shape(), random);

  explicit Problem(Call description) : call(std::move(description)) {}

  template <class Encoding>
  Result<T> fused(const Encoding& encoding, pe::AttentionOptions options) const {
    Result<T> result(call.out_shape());
    options.log_sum_exp = result.log_sum_exp;
    pe::attention(q.view(), k.view(), v.view(), result.out.view(), encoding, options);
    return result;
  }

  template <class Encoding>
  Result<T> fused(const Encoding& encoding) const {
    return fused(encoding, call.options());
  }

  template <class Encoding>
  Result<T> reference(const Encoding& encoding) const {
    Result<T> result(call.out_shape());
    pe::AttentionOptions options = call.options();
    options.log_sum_exp = result.log_sum_exp;
    pe::reference_attention(q.view(), k.view(), v.view(), result.out.view(), encoding, options);
    return result;
  }

  Result<double> expected(const Formula& formula) const {
    Result<double> result(call.out_shape());
    auto log_sum_exp = result.log_sum_exp.begin();
    for_each_row(call.out_shape(), [&](Index b, Index h, Index query) {
      *log_sum_exp++ = attend_row(formula, b, h, query, result.out.row(b, h, query));
    });
    return result;
  }

  // Those of hidden pairs are minus infinity.
  Tensor<double> expected_scores(const Formula& formula) const {
    Tensor<double> scores(call.weights_shape(), -infinity);
    Vector out(call.value_dim);
    for_each_row(scores.shape, [&](Index b, Index h, Index query) {
      attend_row(formula, b, h, query, out.data(), scores.row(b, h, query));
    });
    return scores;
  }

 private:
  double attend_row(const Formula& formula, Index b, Index h, Index query, double* out,
                    double* all_scores = nullptr) const {
    const Index key_head = h / (call.heads / call.key_heads);
    Meeting m;
    m.head = h;
    m.key_head = key_head;
    m.sequence = b;
    m.own_key = call.own_key(query);
    if (call.query_data) m.query_data = call.query_data->values(b, h, query);
    const Index data_head = call.key_data && call.key_data->shape.heads < call.heads ? key_head : h;
    if (call.key_data) m.head_key_data = call.key_data->row(b, data_head, 0);
    m.scale = call.scale.value_or(1 / std::sqrt(double(call.dim)));
    m.call_has_scale = call.scale.has_value();
    Vector scores, values;
    std::vector<Index> keys;
    for (Index key = 0; key < call.keys; ++key) {
      if (!call.sees(b, h, query, key)) continue;
      m.query_at = call.query_at(b, query);
      m.key_at = call.key_at(b, key);
      m.q.assign(q.row(b, h, query), q.row(b, h, query) + call.dim);
      m.k.assign(k.row(b, key_head, key), k.row(b, key_head, key) + call.dim);
      m.v.assign(v.row(b, key_head, key), v.row(b, key_head, key) + call.value_dim);
      m.key = key;
      if (call.key_data) m.key_data = call.key_data->values(b, data_head, key);
      m.bias = call.bias_at(b, h, query, key);
      formula(m);
      double score = m.scale * dot(m.q, m.k);
      if (call.softcap) score = *call.softcap * std::tanh(score / *call.softcap);
      scores.push_back(score + m.bias);
      keys.push_back(key);
      values.insert(values.end(), m.v.begin(), m.v.end());
    }
    double count = 0;
    for (Index i = std::ssize(scores) - 1; i >= 0; --i) {
      if (m.by_count) scores[i] += m.by_count(count += 1 / (1 + std::exp(-scores[i])));
      if (all_scores) all_scores[keys[i]] = scores[i];
    }
    if (!call.sinks.empty()) {  // A sink is one more key, whose value is zero.
      scores.push_back(call.sinks[h]);
      values.resize(values.size() + call.value_dim);
    }
    std::fill_n(out, call.value_dim, 0.0);
    if (scores.empty()) return -infinity;
    const double top = *std::ranges::max_element(scores);
    double sum = 0;
    for (double& score : scores) sum += score = std::exp(score - top);
    for (Index i = 0; i < std::ssize(scores); ++i)
      for (Index d = 0; d < call.value_dim; ++d)
        out[d] += scores[i] / sum * values[i * call.value_dim + d];
    return top + std::log(sum);
  }
};

}  // namespace test
