// Compares an encoding's score bound with its bias.
#pragma once

#include <random>

#include "posenc/impl/reference/pair_bias.hpp"

namespace posenc::detail {

/// By how much a pair's bias exceeds the bound of a span that holds it, at worst. Every diagonal is
/// tried, alone and in wider spans. NaN gives infinity.
template <class S>
double bound_excess_of(EncodedCall<S>& call, std::mt19937_64& random) {
  Scratch scratch;
  call.data.prepare(scratch);
  const Index tokens = call.q.shape().tokens;
  const auto any_below = [&](Index end) {
    return std::uniform_int_distribution<Index>(0, end - 1)(random);
  };
  const auto around = [&](Index token, bool widens) {
    const Index other = widens ? any_below(tokens) : token;
    return Range{std::min(token, other), std::max(token, other) + 1};
  };
  double worst = 0;
  for (Index line = 0; line < call.sequences * call.heads; ++line) {
    const Sequence sequence = call.sequence(line / call.heads);
    const Index head = line % call.heads;
    for (Index offset = 1 - tokens; offset < tokens; ++offset) {
      const Index query = std::max<Index>(-offset, 0) + any_below(tokens - std::abs(offset));
      const Index key = query + offset;
      const double bias = bias_of(call, sequence, {head, around(query, false), around(key, false)});
      for (int form = 0; form < 4; ++form) {
        const Tile span{head, around(query, form / 2 == 1), around(key, form % 2 == 1)};
        const double bound =
            call.score_bound(sequence, span, call.pairs(sequence, span).distances());
        if (bias <= bound) continue;
        const double excess = (bias - bound) / std::max({1.0, std::abs(bias), std::abs(bound)});
        worst = std::max(worst, std::isnan(excess) ? infinity<double> : excess - 1e-6);
      }
    }
  }
  return worst;
}

}  // namespace posenc::detail
