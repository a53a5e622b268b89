// The bias that hooks add to a tile, in each of the forms that has a fast loop.
#pragma once

#include <algorithm>

#include "posenc/detail/leaves.hpp"
#include "posenc/detail/pair_block.hpp"

namespace posenc::detail {

inline constexpr Index difference_limit = 3072;

/// A bias by difference is evaluated once for each difference, if it has at most this many.
constexpr Index most_differences(Index pairs) { return std::min(pairs / 2, difference_limit); }

/// Biases by diagonal and by pair are summed here in double, for the kernel to add to the scores.
/// The other forms go straight to the scores.
struct Bias {
  double* by_diagonal = nullptr;
  double* by_pair = nullptr;   // [key][query]
  Position* places = nullptr;  // Room for the queries' and then the keys'.

  // A tile of one pair needs none of these.
  double* values = nullptr;  // Room for the differences, or for the diagonals and the queries.
  void* rounded = nullptr;   // Room for `rounded_size` values of the scores' type.
  PairMatrix<float> float_scores = {};
  PairMatrix<double> double_scores = {};

  bool uses_diagonals = false;
  bool uses_pairs = false;
  bool is_finite = true;  // Of all that has gone to the scores.

  static constexpr Index rounded_size(Index queries, Index keys, Index pairs) {
    return std::max(most_differences(pairs), 2 * (queries + keys)) + 4 * line_values<float>;
  }

  double* diagonal_sums(const PairBlock& block) {
    return start(by_diagonal, uses_diagonals, block.diagonals());
  }
  double* pair_sums(const PairBlock& block) {
    return start(by_pair, uses_pairs, block.queries * block.keys);
  }

  void add_constant(const PairBlock& block, double constant) {
    double* sums = diagonal_sums(block);
    for (Index i = 0, count = block.diagonals(); i < count; ++i) sums[i] += constant;
  }

 private:
  static double* start(double* sums, bool& started, Index count) {
    if (!started) std::fill_n(sums, count, 0.0);
    started = true;
    return sums;
  }
};

/// Lists the places of a tile's queries and then of its keys. Returns their differences.
template <class QueryPlace, class KeyPlace>
Interval list_places(const PairBlock& block, QueryPlace& query_place, KeyPlace& key_place,
                     Position* places) {
  const auto list = [](auto& place_of, Index count, Position* to) {
    Position least = to[0] = place_of(Index{0}), most = least;
    for (Index i = 1; i < count; ++i) {
      const Position place = to[i] = place_of(i);
      least = std::min(least, place);
      most = std::max(most, place);
    }
    return Interval{least, most};
  };
  const Interval queries = list(query_place, block.queries, places);
  return PairBlock::distances_between(queries, list(key_place, block.keys, places + block.queries));
}

/// Which differences some pair of a tile has, counted from the least. They must span no more than
/// difference_limit.
class DifferenceSet {
 public:
  DifferenceSet(const PairBlock& block, const Position* places) {
    const Position *queries = places, *keys = places + block.queries;
    const Position last_query = *std::max_element(queries, keys);
    const auto [first_key, last_key] = std::minmax_element(keys, keys + block.keys);
    const Index key_words = (*last_key - *first_key) / 64 + 1;
    std::uint64_t of_keys[words] = {};
    for (Index key = 0; key < block.keys; ++key) {
      const Index bit = keys[key] - *first_key;
      of_keys[bit / 64] |= std::uint64_t{1} << bit % 64;
    }
    for (Index query = 0; query < block.queries; ++query) {
      const Index shift = last_query - queries[query];
      std::uint64_t* to = bits_ + shift / 64;
      std::uint64_t carry = 0;
      for (Index word = 0; word < key_words; ++word) {
        to[word] |= of_keys[word] << shift % 64 | carry;
        carry = of_keys[word] >> 1 >> (63 - shift % 64);
      }
      to[key_words] |= carry;
    }
  }

  bool has(Index difference) const { return (bits_[difference / 64] >> difference % 64 & 1) != 0; }

 private:
  static constexpr Index words = difference_limit / 64 + 2;

  std::uint64_t bits_[words] = {};
};

// Like the leaves, these two are compiled only where a hook calls them, or in posenc::compiled.

/// bias.values has one value for each of the differences between bias.places.
template <class S>
void add_by_difference(Bias& bias, const PairBlock& block, Interval differences,
                       PairMatrix<S> scores);

/// bias.values has one term for each query, and then one for each key.
template <class S>
void add_by_token(Bias& bias, const PairBlock& block, PairMatrix<S> scores);

}  // namespace posenc::detail
