// Rounds a bias by difference or by token, and adds it to the scores.
#pragma once

#include <cmath>

#include "posenc/detail/bias.hpp"

namespace posenc::detail {

template <class S>
void add_by_difference(Bias& bias, const PairBlock& block, Interval differences,
                       PairMatrix<S> scores) {
  const Index count = differences.max - differences.min + 1;
  S* rounded = static_cast<S*>(bias.rounded) + line_values<S>;
  const Position *queries = bias.places, *keys = queries + block.queries;
  if (scores.key_stride == 1) {
    for (Index i = 0; i < count; ++i) rounded[i] = static_cast<S>(bias.values[i]);
    simd::add_by_difference<S>(scores.by_query(), {block.queries, block.keys, queries, keys},
                               rounded, differences.min);
  } else {
    for (Index i = 0; i < count; ++i) rounded[count - 1 - i] = static_cast<S>(bias.values[i]);
    simd::add_by_difference<S>(scores.by_key(), {block.keys, block.queries, keys, queries}, rounded,
                               -differences.max);
  }
  bias.is_finite &= simd::all_finite<S>({rounded}, 1, count);
}

template <class S>
void add_by_token(Bias& bias, const PairBlock& block, PairMatrix<S> scores) {
  const double *queries = bias.values, *keys = queries + block.queries;
  // Running sums may outgrow even two floats, so what the queries' have in common is cancelled
  // first.
  const auto [least, most] = std::minmax(queries[0], queries[block.queries - 1]);
  const double common = std::isfinite(least + most) ? std::clamp(0.0, least, most) : 0;
  S* room = static_cast<S*>(bias.rounded);
  const auto split = [&](const double* terms, Index count, double less) {
    S *high = room, *low = high + padded<S>(count);
    room = low + padded<S>(count);
    for (Index i = 0; i < count; ++i) {
      const double term = terms[i] - less;
      high[i] = static_cast<S>(term);
      low[i] = std::abs(high[i]) < infinity<S> ? static_cast<S>(term - high[i]) : 0;
    }
    bias.is_finite &= simd::all_finite<S>({high}, 1, count);
    return SplitNumbers<S>{high, low};
  };
  const SplitNumbers<S> of_query = split(queries, block.queries, common);
  const SplitNumbers<S> of_key = split(keys, block.keys, -common);
  if (scores.key_stride == 1) {
    simd::add_by_line(scores.by_query(), block.queries, block.keys, of_query, of_key);
  } else {
    simd::add_by_line(scores.by_key(), block.keys, block.queries, of_key, of_query);
  }
}

}  // namespace posenc::detail
