// Keeps junk in a hidden key or value out of a product, where zero times NaN would be NaN.
#pragma once

#include <algorithm>

#include "posenc/detail/leaves.hpp"

namespace posenc::detail {

/// Runs multiply(rows), which adds weights x rows to `sums`, so that a row of weight zero has no
/// effect even if it holds NaN or infinity. `scratch` has room for the rows.
template <class S, class Multiply>
void multiply_visible(Rows<const S> rows, Index keys, Index width, PairMatrix<S> weights,
                      Index queries, PairMatrix<S> sums, S* scratch, const Multiply& multiply) {
  if (simd::all_finite(rows, keys, width)) return multiply(rows);
  const Rows<S> cleaned{scratch, width};
  const auto is_finite = [&](Index key) { return simd::all_finite(rows.from(key), 1, width); };
  for (Index key = 0; key < keys; ++key) {
    if (is_finite(key)) {
      std::copy_n(rows[key], width, cleaned[key]);
    } else {
      std::fill_n(cleaned[key], width, S{0});
    }
  }
  multiply(cleaned);
  for (Index key = 0; key < keys; ++key) {
    if (is_finite(key)) continue;
    for (Index query = 0; query < queries; ++query) {
      const S weight = weights(query, key);
      if (weight == 0) continue;
      for (Index c = 0; c < width; ++c) sums(query, c) += weight * rows[key][c];
    }
  }
}

}  // namespace posenc::detail
