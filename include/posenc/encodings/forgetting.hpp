// Forgetting attention (Lin et al. 2025). The model computes a forget gate f in (0, 1] for each
// token and query head, and a key fades by the gates of all later tokens up to the query's own:
//
//   score += c[query] - c[key],      c[t] = the sum of ln f up to token t.
//
// It is causal. Keys that have faded are skipped, as for ALiBi.
//
//   options.key_data = log_gates;  // {batch, heads, keys, 1}
//   attention(q, k, v, out, Forgetting(), options);
#pragma once

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct Forgetting {
  static constexpr Stage stages = Stage::scores | Stage::score_bound | Stage::token_data |
                                  Stage::needs | Stage::axes | Stage::real_positions |
                                  Stage::backward;

  static Needs needs(Index /*dim*/) { return {.mask = Mask::causal()}; }

  /// A lower gate would leave the sums too few digits for the gates that follow it.
  static TokenData token_data() {
    return {.key_width = 1, .key_min = -1e8, .key_max = 0, .summed = true};
  }

  static void add_scores(ScoreTile& tile) {
    tile.add_by_token([&](Index query) { return tile.query_sum(query); },
                      [&](Index key) { return -tile.key_sum(key); });
  }

  static double score_bound(const ScoreSpan& span) {
    return span.query_sum().max - span.key_sum().min;
  }

  template <class S>
  static void add_scores_backward(ScoreGradientTile<S>& tile) {
    tile.for_each_token([&](Index query, double sum) { tile.query_sum_gradient(query) += sum; },
                        [&](Index key, double sum) { tile.key_sum_gradient(key) -= sum; });
  }
};

}  // namespace posenc
