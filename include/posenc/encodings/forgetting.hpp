// Forgetting attention (Lin et al. 2025). The model computes a forget gate f in (0, 1] for each
// token and query head, and a key fades by the gates of all later tokens up to the query's own:
//
//   score += c[query] - c[key],      c[t] = the sum of ln f up to token t.
//
// It is for causal attention. Keys that have faded are skipped, as for ALiBi.
//
//   options.key_data = log_gates;  // {batch, heads, keys, 1}
//   attention(q, k, v, out, Forgetting(), options);
#pragma once

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct Forgetting {
  static constexpr Stage stages =
      Stage::scores | Stage::score_bound | Stage::token_data | Stage::axes | Stage::backward;

  static TokenData token_data() { return {.key_width = 1, .summed = true, .max = 0}; }

  template <class Tile>
  static void add_scores(Tile& tile) {
    tile.add_by_token([&](Index query) { return tile.own_key_data(query); },
                      [&](Index key) { return -tile.key_data(key); });
  }

  static double score_bound(const ScoreSpan& span) {
    return span.own_key_data().max - span.key_data().min;
  }

  template <class S>
  static void add_scores_backward(ScoreGradientTile<S>& tile) {
    tile.for_each_token([&](Index query, double sum) { tile.own_key_data_gradient(query) += sum; },
                        [&](Index key, double sum) { tile.key_data_gradient(key) -= sum; });
  }
};

}  // namespace posenc
