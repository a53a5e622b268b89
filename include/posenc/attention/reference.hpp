// Attention as the formulas state it, one query at a time and with sums in double. It is slow, and
// is here to be read, to test against, and to show the weights.
#pragma once

#include <vector>

#include "posenc/detail/forward/driver.hpp"

namespace posenc {
namespace detail {

/// What the score hook adds to a single pair.
template <class E>
double bias_of(const E& encoding, const PairBlock& pair) {
  double by_distance = 0;
  double by_pair = 0;
  Bias bias{&by_distance, &by_pair};
  ScoreTile tile(pair, bias);
  encoding.add_scores(tile);
  return by_distance + by_pair;
}

/// One head of one sequence.
template <class S>
class ReferenceHead {
 public:
  ReferenceHead(const Problem<S>& problem, const Sequence& sequence, Index head)
      : problem_(problem),
        sequence_(sequence),
        head_(head),
        key_terms_(problem.key_vectors(head)),
        value_terms_(problem.value_vectors(head)) {
    const Index kv_head = head / problem.group;
    const Range queries{0, sequence.queries.count};
    const Range keys{0, sequence.keys.count};
    raw_queries_ = filled(queries, problem.dim, [&](Rows<S> to) {
      problem.read_queries(sequence, head, queries, Problem<S>::raw, to);
    });
    values_ = filled(keys, problem.value_dim, [&](Rows<S> to) {
      problem.store.read(problem.v, sequence.keys, kv_head, keys, to);
    });
    for (Index region = 0; region < problem.regions && !keys.empty(); ++region) {
      queries_.push_back(filled(queries, problem.dim, [&](Rows<S> to) {
        problem.read_queries(sequence, head, queries, region, to);
      }));
      keys_.push_back(filled(keys, problem.dim, [&](Rows<S> to) {
        problem.read_keys(sequence, kv_head, keys, region, to);
      }));
    }
  }

  /// Softmax over the visible keys and the sink. Also writes the log-sum-exp.
  Eigen::VectorXd weights(Index query) const {
    const Visibility mask(problem_, sequence_);
    Eigen::VectorXd row(sequence_.keys.count);
    SoftmaxSum total{.shift = std::numeric_limits<double>::lowest()};
    for (Index key = 0; key < row.size(); ++key) {
      row[key] = mask.sees(head_, query, key) ? score(query, key) : -infinity<double>;
      total.shift = std::max(total.shift, row[key]);
    }
    for (Index key = 0; key < row.size(); ++key) {
      row[key] = std::exp(row[key] - total.shift);
      total.sum += row[key];
    }
    return row * finish_row(problem_, sequence_.query_place(head_, query), total);
  }

  Eigen::VectorXd output(Index query, const Eigen::VectorXd& weights) const {
    Eigen::VectorXd sum = Eigen::VectorXd::Zero(problem_.value_dim);
    for (Index key = 0; key < weights.size(); ++key) {
      if (weights[key] == 0) continue;
      const auto add = [&](const S* value) {
        for (Index c = 0; c < sum.size(); ++c) sum[c] += weights[key] * value[c];
      };
      add(row_of(values_, key));
      for (const VectorTerm<S>& term : value_terms_) add(vector_of(term, query, key));
    }
    return sum;
  }

 private:
  /// The queries carry the scale already.
  double score(Index query, Index key) const {
    const PairBlock pair = pair_of(query, key);
    const auto region = static_cast<std::size_t>(problem_.region_of(pair.distance(0, 0)));
    double score = product(row_of(queries_[region], query), row_of(keys_[region], key));
    if (const auto& cap = problem_.options.softcap) score = *cap * std::tanh(score / *cap);
    for (const VectorTerm<S>& term : key_terms_) {
      score += product(row_of(raw_queries_, query), vector_of(term, query, key));
    }
    return score + bias_of(problem_.hooks, pair);
  }

  PairBlock pair_of(Index query, Index key) const {
    return problem_.pairs(sequence_, {head_, {query, query + 1}, {key, key + 1}});
  }

  const S* vector_of(const VectorTerm<S>& term, Index query, Index key) const {
    return term.data() + term.row_of(pair_of(query, key).distance(0, 0)) * term.table->cols();
  }

  double product(const S* a, const S* b) const {
    double sum = 0;
    for (Index c = 0; c < problem_.dim; ++c) sum += double{a[c]} * b[c];
    return sum;
  }

  static const S* row_of(const RowMatrix<S>& matrix, Index row) {
    return matrix.data() + row * matrix.cols();
  }

  template <class Fill>
  static RowMatrix<S> filled(Range tokens, Index width, const Fill& fill) {
    RowMatrix<S> matrix(tokens.size(), width);
    if (!tokens.empty()) fill(Rows<S>{matrix.data(), width});
    return matrix;
  }

  const Problem<S>& problem_;
  const Sequence& sequence_;
  Index head_;
  VectorTerms<S> key_terms_;
  VectorTerms<S> value_terms_;
  RowMatrix<S> raw_queries_;
  RowMatrix<S> values_;
  std::vector<RowMatrix<S>> queries_;  // One for each region.
  std::vector<RowMatrix<S>> keys_;
};

template <class S>
void reference_pass(const Problem<S>& problem, const Tensor& out, const Tensor* weights) {
  problem.check_output(out);
  const Shape all_weights{out.shape().batch, problem.heads, out.shape().tokens,
                          problem.store.shape().tokens};
  if (weights) {
    require_same_shape(problem.call, "weights", weights->shape(), all_weights);
    require_separate(problem.call, {{"weights", *weights}},
                     {{"q", problem.q}, {"k", problem.k}, {"v", problem.v}, {"out", out}});
  }
  clear_query_padding(problem, out);
  for (Index index = 0; index < problem.sequences; ++index) {
    const Sequence sequence = problem.sequence(index);
    if (weights) clear_padding(*weights, sequence.queries);
    for (Index head = 0; head < problem.heads; ++head) {
      const ReferenceHead<S> reference(problem, sequence, head);
      for (Index query = 0; query < sequence.queries.count; ++query) {
        const Place place = sequence.query_place(head, query);
        const Eigen::VectorXd row = reference.weights(query);
        out.write(place, 1, Rows<double>{reference.output(query, row).data()});
        if (!weights) continue;
        std::vector<double> placed(static_cast<std::size_t>(all_weights.dim));
        std::copy_n(row.data(), row.size(), placed.begin() + sequence.keys.first);
        weights->write(place, 1, Rows<double>{placed.data()});
      }
    }
  }
}

}  // namespace detail

/// Takes the arguments of `attention`. If given, `weights` is {batch, heads, queries, keys}.
template <StorageScalar Q, StorageScalar K, StorageScalar V, StorageScalar Out, class E,
          StorageScalar W = float>
void reference_attention(const View<Q>& q, const View<K>& k, const View<V>& v, const View<Out>& out,
                         const E& encoding, const AttentionOptions& options = {},
                         const View<W>& weights = {}) {
  static_assert(!std::is_const_v<Out> && !std::is_const_v<W>,
                "reference_attention: out and weights must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  const detail::Tensor all_weights(weights);
  detail::reference_pass(detail::Problem<S>({"reference_attention", q, k, v}, hooks, options), out,
                         weights.shape() == Shape{} ? nullptr : &all_weights);
}

}  // namespace posenc
