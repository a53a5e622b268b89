// The bias of one pair, as the reference and check_encoding need it.
#pragma once

#include "posenc/policy/score_tile.hpp"

namespace posenc::detail {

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

}  // namespace posenc::detail
