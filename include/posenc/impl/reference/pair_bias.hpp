// The bias of one pair, as the reference and check_encoding need it.
#pragma once

#include <vector>

#include "posenc/impl/call/encoded_call.hpp"

namespace posenc::detail {

/// What the score hook adds to a single pair.
template <class S>
double bias_of(const EncodedCall<S>& call, const Sequence& sequence, const Tile& pair) {
  const TokenData& wanted = call.data.wanted;
  std::vector<double> room(static_cast<std::size_t>(wanted.query_width + 2 * wanted.key_width));
  double by_distance = 0;
  double by_pair = 0;
  Position places[2];
  Bias bias{&by_distance, &by_pair, places};
  ScoreTile tile(call.pairs(sequence, pair), call.data.read(sequence, pair, room.data()), bias);
  call.hooks.add_scores(tile);
  return by_distance + by_pair;
}

}  // namespace posenc::detail
