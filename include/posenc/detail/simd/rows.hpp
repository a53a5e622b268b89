// Vectorised operations on single rows of any length and alignment.
#pragma once

#include <algorithm>
#include <cmath>

#include "posenc/detail/call/any_view.hpp"

namespace posenc::detail {

template <class S>
S dot(const S* a, const S* b, Index count) {
  Vec<S> sums = Vec<S>::all(0);
  Index i = 0;
  for (; i + Vec<S>::size <= count; i += Vec<S>::size) {
    sums = fma(Vec<S>::load(a + i), Vec<S>::load(b + i), sums);
  }
  S total = sum(sums);
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

template <class S>
void scale_row(S* row, S factor, Index count) {
  using V = Vec<S>;
  Index i = 0;
  for (; i + V::size <= count; i += V::size) (V::load(row + i) * V::all(factor)).store(row + i);
  for (; i < count; ++i) row[i] *= factor;
}

template <class S>
POSENC_INLINE void add_to(S* to, const S* from, Index count) {
  using V = Vec<S>;
  Index i = 0;
  for (; i + V::size <= count; i += V::size) (V::load(to + i) + V::load(from + i)).store(to + i);
  for (; i < count; ++i) to[i] += from[i];
}

/// Of numbers that are not negative.
template <class S>
S largest_of(const S* values, Index count) {
  Vec<S> lanes = Vec<S>::all(0);
  Index i = 0;
  for (; i + Vec<S>::size <= count; i += Vec<S>::size) lanes = max(lanes, Vec<S>::load(values + i));
  S found = largest(lanes);
  for (; i < count; ++i) found = std::max(found, values[i]);
  return found;
}

/// The Euclidean length, with infinity for NaN so that it can be compared.
template <class S>
S norm_of(const S* row, Index width) {
  const S norm = std::sqrt(dot(row, row, width));
  return std::isnan(norm) ? infinity<S> : norm;
}

template <class S>
bool all_finite(Rows<const S> rows, Index count, Index width) {
  using V = Vec<S>;
  V vector_zero = V::all(0);
  S zero = 0;
  for (Index row = 0; row < count; ++row) {
    V row_zero = V::all(0);
    Index c = 0;
    for (; c + V::size <= width; c += V::size) {
      row_zero = fma(V::load(rows[row] + c), V::all(0), row_zero);
    }
    for (; c < width; ++c) zero += rows[row][c] * 0;
    vector_zero = vector_zero + row_zero;
  }
  return zero + sum(vector_zero) == 0;
}

}  // namespace posenc::detail
