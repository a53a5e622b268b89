// ALiBi (Press et al. 2022):  score -= slope[head] * |key - query|.
// The call's scale does not reach the bias. Without a causal mask this is the symmetric form.
//
//   Alibi<float> alibi(/*heads=*/12);
#pragma once

#include <bit>
#include <cmath>
#include <vector>

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct AlibiOptions {
  /// The gentlest slope is 2^-max_bias. Positive and finite.
  double max_bias = 8;
};

/// The slopes that checkpoints use: a geometric series for the largest power of two of the heads,
/// and for the others, every second term of the series for twice as many. `heads` is 1 to 2^20.
inline std::vector<double> alibi_slopes(Index heads, AlibiOptions options = {}) {
  require(heads > 0 && heads <= max_dim, "Alibi: the head count is ", heads,
          ", but must be in 1 to ", max_dim);
  require_positive("Alibi: max_bias", options.max_bias);
  const auto whole = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(heads)));
  std::vector<double> slopes;
  for (Index head = 0; head < heads; ++head) {
    const double step = static_cast<double>(head % whole) + (head < whole ? 1 : 0.5);
    slopes.push_back(std::exp2(-options.max_bias * step / static_cast<double>(whole)));
  }
  return slopes;
}

template <ComputeScalar S>
class Alibi {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::scores | Stage::score_bound | Stage::real_positions | Stage::check | Stage::backward;

  /// `heads` is the model's whole count of query heads, 1 to 2^20.
  explicit Alibi(Index heads, AlibiOptions options = {}) : slopes_(alibi_slopes(heads, options)) {}

  /// Your own slopes, one for each head. They are finite and not negative.
  explicit Alibi(std::vector<double> slopes) : slopes_(std::move(slopes)) {
    require(!slopes_.empty(), "Alibi: there are no slopes");
    for (const double slope : slopes_) {
      require(slope >= 0 && std::isfinite(slope), "Alibi: a slope is ", slope,
              ", but must be finite and not negative");
    }
  }

  /// Keeps a lone slope from being taken for a head count.
  template <std::floating_point Slope>
  explicit Alibi(Slope) = delete;

  const std::vector<double>& slopes() const { return slopes_; }

  void check(const Call& call) const { call.require_heads("Alibi", std::ssize(slopes_)); }

  void add_scores(ScoreTile& tile) const {
    const double slope = slope_of(tile.head());
    if (!tile.has_whole_positions()) {
      // Real distances do not repeat, but on one side of the queries the bias splits by token.
      const auto [least, most] = tile.real_distances();
      if (most <= 0 || least >= 0) return add_one_side(tile, most <= 0 ? slope : -slope);
    }
    tile.add_by_distance([slope](double distance) { return -slope * std::abs(distance); });
  }

  double score_bound(const ScoreSpan& span) const {
    return -slope_of(span.head()) * std::abs(static_cast<double>(span.nearest()));
  }

 private:
  double slope_of(Index head) const { return slopes_[static_cast<std::size_t>(head)]; }

  static void add_one_side(ScoreTile& tile, double slope) {
    const double origin = tile.real_query_position(0);
    tile.add_by_token(
        [&](Index query) { return slope * (origin - tile.real_query_position(query)); },
        [&](Index key) { return slope * (tile.real_key_position(key) - origin); });
  }

  std::vector<double> slopes_;
};

}  // namespace posenc
