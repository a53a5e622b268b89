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
      if (row == term.row_of(distances.max)) {
        one_row(by_row.from(0, row));
      } else if (by_pair_.query_stride == 1 && pairs_.has_even_diagonals()) {
        simd::transfer_diagonals<gathers>(
            by_pair_.by_key(), by_row.by_key(),
            {pairs_.keys, pairs_.queries, pairs_.distance(0, 0) - term.distances.min, term.rows()});
      } else {
        each_pair(term, by_row);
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

  void each_pair(const DistanceTerm<S>& term, Grid<S> by_row) const {
    for (Index key = 0; key < pairs_.keys; ++key) {
      for (Index query = 0; query < pairs_.queries; ++query)
        join(by_pair_(query, key), by_row(query, term.row_of(pairs_.distance(query, key))));
    }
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
