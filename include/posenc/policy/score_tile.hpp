// The arguments of the hooks that add a bias, bound it and take its gradient.
#pragma once

#include "posenc/detail/bias.hpp"
#include "posenc/detail/function_ref.hpp"
#include "posenc/detail/lanes.hpp"
#include "posenc/detail/position_functions.hpp"
#include "posenc/policy/pair_tile.hpp"
#include "posenc/policy/ramp.hpp"
#include "posenc/policy/table.hpp"

namespace posenc {

/// Some queries and keys of one head, for `add_scores`. A `query` is from 0 to queries() - 1, a
/// `key` from 0 to keys() - 1, and an `axis` from 0 to axes() - 1. Hidden pairs may be among them.
class ScoreTile : public detail::PairTile {
 public:
  /// Only the library builds one.
  ScoreTile(const detail::PairBlock& block, const detail::TileData<const double>& data,
            detail::Bias& bias)
      : PairTile(block, data), bias_(bias) {}

  /// Adds the same bias to every pair.
  void add(double bias) const { bias_.add_constant(block(), bias); }

  /// Adds bias(key position - query position). Unless the positions lie far apart, it is called
  /// once for each distinct distance. If it takes a double, positions may be real numbers, and it
  /// is then called for each pair.
  template <class Function>
  void add_by_distance(Function&& bias, Index axis = 0) const {
    if (!block().has_even_diagonals(checked(axis))) {
      if constexpr (detail::TakesReal<Function>) {
        const auto of_pair = [&](Index query, Index key) {
          return bias(block().real_distance(query, key, axis));
        };
        if (!has_whole_positions(axis)) return add_by_pair(of_pair);
      }
      return add_by_places<true>(bias, query_positions(axis), key_positions(axis));
    }
    const Index count = block().diagonals();
    const Position first = block().first_diagonal_distance(axis);
    double* sums = bias_.diagonal_sums(block());
    for (Index i = 0; i < count; ++i) sums[i] += static_cast<double>(bias(first - i));
  }

  /// The same for bias(key_place(key) - query_place(query)). A place is any whole number within
  /// +-2^60, such as row * stride + column for a bias on two axes. `bias` may be asked for any
  /// difference between the tile's least and greatest.
  template <class Function, class QueryPlace, class KeyPlace>
  void add_by_difference(Function&& bias, QueryPlace&& query_place, KeyPlace&& key_place) const {
    add_by_places<false>(bias, query_place, key_place);
  }

  /// Adds query_term(query) + key_term(key). Each is called once for a token, and large terms that
  /// cancel cost no precision.
  template <class QueryTerm, class KeyTerm>
  void add_by_token(QueryTerm&& query_term, KeyTerm&& key_term) const {
    if (queries() * keys() == 1)
      return add(static_cast<double>(query_term(0)) + static_cast<double>(key_term(0)));
    double* terms = bias_.values;
    for (Index i = 0; i < queries(); ++i) *terms++ = static_cast<double>(query_term(i));
    for (Index i = 0; i < keys(); ++i) *terms++ = static_cast<double>(key_term(i));
    with_scores([&](auto scores) { detail::add_by_token(bias_, block(), scores); });
  }

  /// Adds a piecewise linear function of x = bias.distance_term(distance) *
  /// bias.query_factor(query): the sum of bias.ramp(i) for i below bias.ramps(). The distance is a
  /// double. Where positions count up, its term is asked for once for each distinct distance.
  template <class Ramps>
  void add_by_ramps(const Ramps& bias) const {
    const auto ramp = [&](Index i) -> Ramp { return bias.ramp(i); };
    if (queries() * keys() == 1) {
      const double x = bias.distance_term(block().real_distance(0, 0)) * bias.query_factor(0);
      for (Index i = 0; i < bias.ramps(); ++i)
        add(ramp(i).height * std::max(ramp(i).slope * x + ramp(i).offset, 0.0));
      return;
    }
    double *factors = bias_.values, *terms = factors + queries();
    for (Index i = 0; i < queries(); ++i) factors[i] = bias.query_factor(i);
    with_scores([&]<class T>(detail::PairMatrix<T> scores) {
      block().for_each_even_part(scores.key_stride == 1, [&](const detail::EvenPart& part) {
        for (Index i = 0; i < part.diagonals(); ++i)
          terms[i] = bias.distance_term(block().distance_on(part, i));
        bias_.is_finite &= detail::add_ramps<T>({part.queries.size(), part.keys.size(), terms,
                                                 factors + part.queries.begin, bias.ramps(), ramp},
                                                static_cast<T*>(bias_.rounded),
                                                scores.from(part.queries.begin, part.keys.begin));
      });
    });
  }

  /// Adds bias(query, key): the slow way. `bias` may be an Eigen expression.
  template <class Function>
  void add_by_pair(Function&& bias) const {
    double* sums = bias_.pair_sums(block());
    for (Index key = 0; key < keys(); ++key) {
      for (Index query = 0; query < queries(); ++query) {
        *sums++ += static_cast<double>(bias(query, key));
      }
    }
  }

 private:
  template <bool OnlyThoseOfPairs, class Function, class QueryPlace, class KeyPlace>
  void add_by_places(Function& bias, QueryPlace&& query_place, KeyPlace&& key_place) const {
    const Interval all = detail::list_places(block(), query_place, key_place, bias_.places);
    const Index count = all.max - all.min + 1;
    if (count > detail::most_differences(queries() * keys())) {
      const Position *of_query = bias_.places, *of_key = of_query + queries();
      return add_by_pair(
          [&](Index query, Index key) { return bias(of_key[key] - of_query[query]); });
    }
    double* values = bias_.values;
    if constexpr (OnlyThoseOfPairs) {
      const detail::DifferenceSet of_pairs(block(), bias_.places);
      for (Index i = 0; i < count; ++i)
        values[i] = of_pairs.has(i) ? static_cast<double>(bias(all.min + i)) : values[i - 1];
    } else {
      for (Index i = 0; i < count; ++i) values[i] = static_cast<double>(bias(all.min + i));
    }
    with_scores([&](auto scores) { detail::add_by_difference(bias_, block(), all, scores); });
  }

  template <class Use>
  void with_scores(const Use& use) const {
    bias_.float_scores.data ? use(bias_.float_scores) : use(bias_.double_scores);
  }

  detail::Bias& bias_;
};

namespace detail {

using DataRanges = FunctionRef<DataRange(DataKind, Index column)>;

}  // namespace detail

/// The pairs that `score_bound` is asked about: some queries and some keys of one head.
class ScoreSpan {
 public:
  /// Only the library builds one.
  ScoreSpan(const detail::PairBlock& block, Interval distances, detail::DataRanges ranges)
      : block_(block), distances_(distances), ranges_(ranges) {}

  Index head() const { return block_.head; }

  /// Every pair's distance lies in this interval.
  Interval distances() const { return distances_; }

  /// The distance in it that is closest to zero.
  Position nearest() const { return std::clamp<Position>(0, distances_.min, distances_.max); }

  // The ranges of what ScoreTile's methods of the same names give.

  Index sequence() const { return block_.indices.declared().sequence; }
  Interval query_indices() const {
    return indices(&detail::TileIndices::first_query, block_.queries);
  }
  Interval key_indices() const { return indices(&detail::TileIndices::first_key, block_.keys); }

  DataRange query_data(Index column = 0) const {
    return ranges_(detail::DataKind::query_data, column);
  }
  DataRange key_data(Index column = 0) const { return ranges_(detail::DataKind::key_data, column); }
  DataRange query_sum(Index column = 0) const {
    return ranges_(detail::DataKind::query_sum, column);
  }
  DataRange key_sum(Index column = 0) const { return ranges_(detail::DataKind::key_sum, column); }

 private:
  Interval indices(Index detail::TileIndices::*start, Index count) const {
    const Index first = block_.indices.declared().*start;
    return {first, first + count - 1};
  }

  const detail::PairBlock& block_;
  Interval distances_;
  detail::DataRanges ranges_;
};

namespace detail {

template <class S>
struct ScoreGradients {
  Rows<const S> by_key;
  S* sums = nullptr;           // Room for the diagonals, and for the differences.
  Position* places = nullptr;  // Room for the queries' and then the keys'.
  TileData<double> data = {};
};

}  // namespace detail

/// The gradient of the loss with respect to some scores, for an encoding to pass on to its tables
/// and its data.
template <class S>
class ScoreGradientTile : public detail::PairTile {
 public:
  /// Only the library builds one.
  ScoreGradientTile(const detail::PairBlock& block, const detail::TileData<const double>& data,
                    const detail::ScoreGradients<S>& gradients, detail::GradientFinder<S> finder)
      : PairTile(block, data), d_(gradients), finder_(finder) {}

  /// The backward pass of add_by_distance: calls visit(distance, gradient). A distance may recur.
  template <class Visit>
  void for_each_distance(Visit&& visit, Index axis = 0) const {
    if (!block().has_even_diagonals(checked(axis))) {
      if constexpr (requires(double real, S sum) { visit({real}, sum); }) {
        const auto of_pair = [&](Index query, Index key, S value) {
          visit(block().real_distance(query, key, axis), value);
        };
        if (!has_whole_positions(axis)) return for_each_pair(of_pair);
      }
      return for_each_difference(visit, query_positions(axis), key_positions(axis));
    }
    const Index count = block().diagonals();
    std::fill_n(d_.sums, count, S{0});
    // Each key's diagonals start one before those of the key before it.
    detail::simd::add_rows<S>({d_.sums + block().diagonal_of(0, 0), -1}, d_.by_key, keys(),
                              queries());
    const Position first = block().first_diagonal_distance(axis);
    for (Index i = 0; i < count; ++i) visit(first - i, d_.sums[i]);
  }

  /// The backward pass of add_by_difference: calls visit(difference, gradient).
  template <class Visit, class QueryPlace, class KeyPlace>
  void for_each_difference(Visit&& visit, QueryPlace&& query_place, KeyPlace&& key_place) const {
    const Interval all = detail::list_places(block(), query_place, key_place, d_.places);
    const Index count = all.max - all.min + 1;
    const Position *of_query = d_.places, *of_key = of_query + queries();
    if (count > detail::most_differences(queries() * keys())) {
      return for_each_pair(
          [&](Index query, Index key, S value) { visit(of_key[key] - of_query[query], value); });
    }
    S* sums = d_.sums;
    std::fill_n(sums, count, S{0});
    for_each_pair([&](Index query, Index key, S value) {
      sums[of_key[key] - of_query[query] - all.min] += value;
    });
    // No pair may have a difference whose sum is zero, so the bias may mean nothing there.
    for (Index i = 0; i < count; ++i) {
      if (sums[i] != 0) visit(all.min + i, sums[i]);
    }
  }

  /// The backward pass of add_by_token: calls visit_query(query, gradient) and then
  /// visit_key(key, gradient), once for each token. The gradients are doubles.
  template <class VisitQuery, class VisitKey>
  void for_each_token(VisitQuery&& visit_query, VisitKey&& visit_key) const {
    double of_query[detail::tile_queries] = {}, of_key[detail::tile_keys] = {};
    // Each pass keeps its sums apart, so that none waits for the one before it.
    for_each_pair([&](Index query, Index, S value) { of_query[query] += value; });
    for (Index query = 0; query < queries(); ++query) {
      for (Index key = 0; key < keys(); ++key) of_key[key] += d_.by_key[key][query];
      visit_query(query, of_query[query]);
    }
    for (Index key = 0; key < keys(); ++key) visit_key(key, of_key[key]);
  }

  /// The backward pass of add_by_ramps. It calls visit_distance(distance, gradient) for the terms,
  /// visit_query(query, gradient) for the factors, and visit_ramp(i, gradient) with a Ramp of
  /// gradients. A distance or a ramp may recur.
  template <class Ramps, class VisitDistance, class VisitQuery, class VisitRamp>
  void for_each_ramp(const Ramps& bias, VisitDistance&& visit_distance, VisitQuery&& visit_query,
                     VisitRamp&& visit_ramp) const {
    constexpr std::size_t most = detail::tile_queries + detail::tile_keys;
    double factors[most], d_factors[most] = {}, terms[most], d_terms[most];
    for (Index i = 0; i < queries(); ++i) factors[i] = bias.query_factor(i);
    const auto ramp = [&](Index i) -> Ramp { return bias.ramp(i); };
    const auto take = [&](Index i, const Ramp& gradient) { visit_ramp(i, gradient); };
    block().for_each_even_part(false, [&](const detail::EvenPart& part) {
      for (Index i = 0; i < part.diagonals(); ++i)
        terms[i] = bias.distance_term(block().distance_on(part, i));
      detail::differentiate_ramps<S>(
          {queries(), part.keys.size(), terms, factors, bias.ramps(), ramp},
          d_.by_key.from(part.keys.begin), d_terms, d_factors, take);
      for (Index i = 0; i < part.diagonals(); ++i)
        visit_distance(block().distance_on(part, i), d_terms[i]);
    });
    for (Index i = 0; i < queries(); ++i) visit_query(i, d_factors[i]);
  }

  /// The backward pass of add_by_pair: calls visit(query, key, gradient).
  template <class Visit>
  void for_each_pair(Visit&& visit) const {
    for (Index key = 0; key < keys(); ++key) {
      for (Index query = 0; query < queries(); ++query) visit(query, key, d_.by_key[key][query]);
    }
  }

  /// Add this table's gradient to the result, which has the table's shape.
  Eigen::Map<RowMatrix<S>> gradient(const Table<S>& table) const { return finder_(table); }

  /// The same for one block of it, as in Eigen's `block`. Where each head has its own part of a
  /// table, asking for that alone keeps the cost from growing with the square of the heads.
  Eigen::Map<RowMatrix<S>, 0, Eigen::OuterStride<>> gradient(const Table<S>& table, Index row,
                                                             Index column, Index rows,
                                                             Index columns) const {
    return finder_(table, row, column, rows, columns);
  }

  // Add the gradients with respect to the data, or its running sums, to these.

  double& query_data_gradient(Index query, Index column = 0) const {
    return d_.data.at(detail::DataKind::query_data, query, column);
  }
  double& key_data_gradient(Index key, Index column = 0) const {
    return d_.data.at(detail::DataKind::key_data, key, column);
  }
  double& query_sum_gradient(Index query, Index column = 0) const {
    return d_.data.at(detail::DataKind::query_sum, query, column);
  }
  double& key_sum_gradient(Index key, Index column = 0) const {
    return d_.data.at(detail::DataKind::key_sum, key, column);
  }

 private:
  detail::ScoreGradients<S> d_;
  detail::GradientFinder<S> finder_;
};

}  // namespace posenc
