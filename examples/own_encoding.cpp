// Writing an encoding: ALiBi with learned slopes, one for past keys and one for future keys.
#include <cmath>
#include <iostream>
#include <posenc/check_encoding.hpp>
#include <posenc/posenc.hpp>

namespace pe = posenc;

/// score -= exp(log_slopes[head, side]) * |distance|
class LearnedSlopes {
 public:
  using Scalar = float;
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::score_bound |
                                      pe::Stage::check | pe::Stage::tables | pe::Stage::backward;

  explicit LearnedSlopes(const Eigen::MatrixX2f& log_slopes) : log_slopes_(log_slopes) {}

  void check(const pe::Call& call) const {
    call.require_heads("LearnedSlopes", log_slopes_.rows());
  }

  void add_scores(pe::ScoreTile& tile) const {
    tile.add_by_distance([&](pe::Position distance) { return bias(tile.head(), distance); });
  }

  /// Lets the kernel skip keys that are too far away to matter.
  double score_bound(const pe::ScoreSpan& span) const { return bias(span.head(), span.nearest()); }

  pe::TableList<float> tables() { return {&log_slopes_}; }

  /// The bias is its own derivative by the logarithm of its slope.
  void add_scores_backward(pe::ScoreGradientTile<float>& tile) const {
    auto gradient = tile.gradient(log_slopes_);
    tile.for_each_distance([&](pe::Position distance, float d_score) {
      gradient(tile.head(), side(distance)) += d_score * bias(tile.head(), distance);
    });
  }

 private:
  static pe::Index side(pe::Position distance) { return distance > 0 ? 1 : 0; }

  float bias(pe::Index head, pe::Position distance) const {
    const float slope = std::exp(log_slopes_.values()(head, side(distance)));
    return -slope * std::abs(static_cast<float>(distance));
  }

  pe::Table<float> log_slopes_;
};

int main() {
  const LearnedSlopes encoding(Eigen::MatrixX2f{{-1, -2}, {-2, -3}, {-3, -1}, {-4, -4}});
  const pe::CheckReport report = pe::check_encoding(encoding, {.heads = 4});
  std::cout << report;
  return report.passed() ? 0 : 1;
}
