// Moves numbers between a tile's pairs and the table rows that their distances select. These two
// operations, with ordinary products, give the key and value vectors and all their gradients.
#pragma once

#include "posenc/detail/product.hpp"
#include "posenc/detail/visibility.hpp"
#include "posenc/policy/distance_vectors.hpp"

namespace posenc::detail {

/// Calls join(pair, row, count) with the addresses of `count` consecutive queries' numbers in both
/// grids. The terms' rows follow one another in `by_row`.
template <class S, class Join>
void for_each_selected_row(const VectorTerms<S>& terms, const PairBlock& pairs, Grid<S> by_pair,
                           Grid<S> by_row, const Join& join) {
  const bool in_runs = by_pair.query_stride == 1 && by_row.query_stride == 1 &&
                       pairs.query_positions.consecutive(pairs.queries);
  for (const VectorTerm<S>& term : terms) {
    for (Index key = 0; key < pairs.keys; ++key) {
      // The first queries may all be clipped to the last row, and the last ones to the first.
      Range unclipped{0, pairs.queries};
      if (in_runs) {
        const Position farthest = pairs.distance(0, key);
        unclipped.begin = std::clamp<Index>(farthest - term.distances.max, 0, pairs.queries);
        unclipped.end = std::clamp<Index>(farthest - term.distances.min, 0, pairs.queries);
        join(&by_pair(0, key), &by_row(0, term.rows() - 1), unclipped.begin);
        join(&by_pair(unclipped.end, key), &by_row(unclipped.end, 0),
             pairs.queries - unclipped.end);
      }
      for (Index query = unclipped.begin; query < unclipped.end; ++query) {
        join(&by_pair(query, key), &by_row(query, term.row_of(pairs.distance(query, key))), 1);
      }
    }
    by_row = by_row.from(0, term.rows());
  }
}

/// by_pair(query, key) += by_row(query, row of their distance)
template <class S>
void gather_rows(const VectorTerms<S>& terms, const PairBlock& pairs, Grid<S> by_row,
                 Grid<S> by_pair) {
  for_each_selected_row(terms, pairs, by_pair, by_row,
                        [](S* pair, const S* row, Index count) { add_to(pair, row, count); });
}

/// by_row(query, row of their distance) += by_pair(query, key)
template <class S>
void scatter_rows(const VectorTerms<S>& terms, const PairBlock& pairs, Grid<S> by_pair,
                  Grid<S> by_row) {
  for_each_selected_row(terms, pairs, by_pair, by_row,
                        [](const S* pair, S* row, Index count) { add_to(row, pair, count); });
}

/// Calls visit(term, its table's rows, the number of its first row among all the terms' rows).
template <class S, class Visit>
void for_each_term(const VectorTerms<S>& terms, const Visit& visit) {
  Index first = 0;
  for (const VectorTerm<S>& term : terms) {
    visit(term, Rows<const S>{term.data(), term.table->cols()}, first);
    first += term.rows();
  }
}

}  // namespace posenc::detail
