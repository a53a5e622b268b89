// Keeps a large bias from swamping the products.
//
// Softmax ignores a constant, but a float does not: ALiBi over keys that are all a million
// positions away, or a dense bias of -1e9 on a whole row, leaves no bits for the products. So a
// query may have an origin, the largest bias that it sees, which is subtracted in double before its
// biases are rounded.
//
// Finding origins takes a pass over the biases, and few queries need one. So a kernel first runs
// without them. Only if a query's largest score then turns out to be far from zero does it look for
// origins, and only if it finds any does it run again.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "posenc/impl/call/encoded_call.hpp"

namespace posenc::detail {

/// Up to this size, rounding moves a float score by at most 2e-6.
inline constexpr double harmless_score = 64;

template <class S>
bool adds_bias(const EncodedCall<S>& call) {
  return call.has_bias || call.uses(Stage::scores);
}

/// Whether a query with this largest score may need an origin. `sum` is that of its softmax, and is
/// zero if it saw no key.
inline bool may_need_origin(double maximum, double sum) {
  return std::abs(maximum) > harmless_score && sum > 0;
}

/// Whether the encoding's bound shows at once that these queries need origins, as it does for a far
/// shard under ALiBi. That saves the run without them. Position ids would take too long to search.
template <class S>
bool surely_needs_origins(const EncodedCall<S>& call, const Sequence& sequence, const Tile& all) {
  if (!call.has_bound() || sequence.lists_positions()) return false;
  const Interval distances = call.pairs(sequence, all).distances();
  return (distances.min > 0 || distances.max < 0) &&
         call.score_bound(sequence, all, distances) < -harmless_score;
}

/// Whether the search for origins can pass over a tile, because the encoding's bound shows that it
/// cannot raise the `largest` bias of any of its queries by enough to matter.
template <class S>
bool cannot_raise(const EncodedCall<S>& call, const Sequence& sequence, const Tile& tile,
                  const double* largest) {
  if (!call.has_bound()) return false;
  const double bound = call.score_bound(sequence, tile, call.pairs(sequence, tile).distances());
  return bound < *std::min_element(largest, largest + tile.queries.size()) + 1;
}

/// Turns each query's largest bias into its origin, and returns whether any is not zero. A small
/// bias needs none, and one that overflows S must still do so.
template <class S>
bool settle_origins(double* largest, Index queries) {
  bool any = false;
  for (double& bias : std::span(largest, static_cast<std::size_t>(queries))) {
    const double size = std::abs(bias);
    if (size < harmless_score / 2 || size > std::numeric_limits<S>::max()) bias = 0;
    any |= bias != 0;
  }
  return any;
}

}  // namespace posenc::detail
