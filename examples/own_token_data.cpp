// An encoding that reads data which comes with each token, and returns its gradients.
#include <iostream>
#include <posenc/check_encoding.hpp>
#include <posenc/posenc.hpp>

namespace pe = posenc;

/// ALiBi over elapsed time: each token brings the time since the one before, and each head learns a
/// rate.
class Elapsed {
 public:
  using Scalar = float;
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::token_data | pe::Stage::check |
                                      pe::Stage::tables | pe::Stage::backward;

  pe::TableList<float> tables() { return {&rates_}; }
  pe::TokenData token_data() const { return {.key_width = 1, .key_min = 0, .summed = true}; }
  void check(const pe::Call& call) const { call.require_heads("Elapsed", rates_.rows()); }

  void add_scores(pe::ScoreTile& tile) const {
    const double rate = rates_.values()(tile.head(), 0);
    tile.add_by_token([&](pe::Index query) { return -rate * tile.query_sum(query); },
                      [&](pe::Index key) { return rate * tile.key_sum(key); });
  }

  void add_scores_backward(pe::ScoreGradientTile<float>& tile) const {
    const double rate = rates_.values()(tile.head(), 0);
    double d_rate = 0;
    tile.for_each_token(
        [&](pe::Index query, double d) {
          tile.query_sum_gradient(query) -= rate * d;
          d_rate -= tile.query_sum(query) * d;
        },
        [&](pe::Index key, double d) {
          tile.key_sum_gradient(key) += rate * d;
          d_rate += tile.key_sum(key) * d;
        });
    tile.gradient(rates_, tile.head(), 0, 1, 1)(0, 0) += static_cast<float>(d_rate);
  }

 private:
  pe::Table<float> rates_{Eigen::VectorXf::Constant(4, 0.1F)};
};

int main() {
  const pe::CheckReport report = pe::check_encoding(Elapsed());
  std::cout << report;
  return report.passed() ? 0 : 1;
}
