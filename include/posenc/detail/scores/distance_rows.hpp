// Moves numbers between a tile's pairs and the table rows that their distances select. These two
// operations, with ordinary products, give the key and value vectors and all their gradients.
#pragma once

#include "posenc/detail/simd/leaves.hpp"
#include "posenc/policy/distance_vectors.hpp"
#include "posenc/policy/score_tile.hpp"

namespace posenc::detail {

/// With `gathers`, by_pair(query, key) += by_row(query, row of their distance); else the reverse.
template <bool gathers, class S>
class RowTransfer {
 public:
  RowTransfer(const PairBlock& pairs, Grid<S> by_pair) : pairs_(pairs), by_pair_(by_pair) {}

  /// The terms' rows follow one another in `by_row`.
  void run(const DistanceTerms<S>& terms, Grid<S> by_row) const {
    for (const DistanceTerm<S>& term : terms) {
      const Interval distances = pairs_.distances();
      const Index row = term.row_of(distances.min);
      if (row != term.row_of(distances.max)) {
        for (Index key = 0; key < pairs_.keys; ++key) one_key(term, key, by_row);
      } else {
        one_row(by_row.from(0, row));
      }
      by_row = by_row.from(0, term.rows());
    }
  }

 private:
  static void join(S& pair, S& row) { (gathers ? pair : row) = pair + row; }

  /// Far from the diagonal, all of a tile is clipped to the same row.
  void one_row(Grid<S> by_row) const {
    const Grid<S> by_pair = by_pair_;
    const Index keys = pairs_.keys;
    if (by_pair.query_stride == 1) {
      const Rows<S> by_key = by_pair.by_key();
      if constexpr (gathers) {
        simd::add_rows<S>(by_key, {by_row.data, 0}, keys, pairs_.queries);
      } else {
        simd::add_column_sums<S>(by_row.data, by_key, keys, pairs_.queries);
      }
      return;
    }
    for (Index query = 0; query < pairs_.queries; ++query) {
      S row = gathers ? by_row(query, 0) : 0;
      for (Index key = 0; key < keys; ++key) join(by_pair(query, key), row);
      if constexpr (!gathers) by_row(query, 0) += row;
    }
  }

  void one_key(const DistanceTerm<S>& term, Index key, Grid<S> by_row) const {
    const Grid<S> column = by_pair_.from(0, key);
    const Index queries = pairs_.queries;
    if (column.query_stride != 1 || pairs_.query_positions.ids) {
      for (Index i = 0; i < queries; ++i) {
        join(column(i, 0), by_row(i, term.row_of(pairs_.distance(i, key))));
      }
      return;
    }
    // Each query selects the row before its predecessor's, until the table ends on either side.
    const Index first_row = pairs_.distance(0, key) - term.distances.min;
    const Index begin = std::clamp<Index>(first_row - (term.rows() - 1), 0, queries);
    const Index end = std::clamp<Index>(first_row, 0, queries);
    join_run(&column(0, 0), &by_row(0, term.rows() - 1), begin);
    for (Index i = begin; i < end; ++i) join(column.data[i], by_row(i, first_row - i));
    join_run(&column(end, 0), &by_row(end, 0), queries - end);
  }

  static void join_run(S* pairs, S* rows, Index count) {
    if (count > 0) simd::add_row(gathers ? pairs : rows, gathers ? rows : pairs, count);
  }

  const PairBlock& pairs_;
  Grid<S> by_pair_;
};

template <class S>
void gather_rows(const DistanceTerms<S>& terms, const PairBlock& pairs, Grid<S> by_row,
                 Grid<S> by_pair) {
  RowTransfer<true, S>(pairs, by_pair).run(terms, by_row);
}

template <class S>
void scatter_rows(const DistanceTerms<S>& terms, const PairBlock& pairs, Grid<S> by_pair,
                  Grid<S> by_row) {
  RowTransfer<false, S>(pairs, by_pair).run(terms, by_row);
}

/// Calls visit(term, its table's rows, the number of its first row among all the terms' rows).
template <class S, class Visit>
void for_each_term(const DistanceTerms<S>& terms, const Visit& visit) {
  Index first = 0;
  for (const DistanceTerm<S>& term : terms) {
    visit(term, Rows<const S>{term.data(), term.table->cols()}, first);
    first += term.rows();
  }
}

}  // namespace posenc::detail
