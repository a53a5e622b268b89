// Dropout with no stored mask. Whether a pair stays is a hash of where it lies, so every kernel,
// tiling and thread finds the same pattern.
#pragma once

#include "posenc/impl/call/layout.hpp"

namespace posenc::detail {

/// A step of SplitMix64.
inline std::uint64_t stirred(std::uint64_t state, Index number) {
  state += (static_cast<std::uint64_t>(number) + 1) * 0x9E3779B97F4A7C15;
  state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9;
  state = (state ^ state >> 27) * 0x94D049BB133111EB;
  return state ^ state >> 31;
}

/// Multiplies the weights of a tile, or their gradients, by zero or by 1 / (1 - rate).
template <class S>
EIGEN_DONT_INLINE void apply_dropout(const CallLayout& call, const Sequence& sequence,
                                     const Tile& tile, PairMatrix<S> weights) {
  const auto [rate, seed] = call.options.dropout;
  const std::uint64_t own =
      stirred(stirred(stirred(seed.value_or(0), 0), sequence.number), call.first_head + tile.head);
  DropPattern pattern{.of_row = {stirred(own, 0), sequence.diagonal + tile.queries.begin},
                      .of_lane = {stirred(own, 1), tile.keys.begin},
                      .threshold = static_cast<std::uint32_t>(rate * 0x1p32),
                      .factor = 1 / (1 - rate)};
  Index rows = tile.queries.size(), lanes = tile.keys.size();
  if (weights.key_stride != 1) {
    std::swap(pattern.of_row, pattern.of_lane);
    std::swap(rows, lanes);
  }
  simd::drop(weights.rows(), rows, lanes, pattern);
}

}  // namespace posenc::detail
