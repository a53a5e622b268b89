// A transform that learns: PoPE (Gopalakrishnan et al. 2025). Over the d channels of a head,
//
//   score = the sum of softplus(q) softplus(k) cos(distance * w + b) / sqrt(d),
//
// where w is base^(-channel / d) and each KV head learns its own b. That is RoPE on heads of width
// 2d, once each channel has become a pair. The model fills the first half of such a head.
#include <cmath>
#include <iostream>
#include <posenc/check_encoding.hpp>
#include <posenc/posenc.hpp>

namespace pe = posenc;

/// Channel c becomes the pair (c, d + c), of length softplus(x). A key's starts at the angle b.
class Polar {
 public:
  using Scalar = double;
  using Tile = pe::TokenTile<double>;
  static constexpr pe::Stage stages = pe::Stage::queries | pe::Stage::keys | pe::Stage::check |
                                      pe::Stage::real_positions | pe::Stage::tables |
                                      pe::Stage::backward;

  /// The phases are KV heads x d.
  explicit Polar(const Eigen::MatrixXd& phases) : phases_(phases) {}

  pe::TableList<double> tables() { return {&phases_}; }

  void check(const pe::Call& call) const {
    call.require(call.dim() == 2 * width(), "PoPE needs heads of width ", 2 * width());
    call.require_kv_heads("PoPE", phases_.rows());
  }

  void encode_queries(Tile& tile) const {
    for_each_row(tile, [&](pe::Index head, pe::Index token) {
      auto x = tile.row(head, token).array();
      x.head(width()) = x.head(width()).max(0) + (-x.head(width()).abs()).exp().log1p();
      x.tail(width()) = 0;
    });
  }

  void encode_keys(Tile& tile) const {
    encode_queries(tile);
    for_each_row(tile, [&](pe::Index head, pe::Index token) {
      tile.rotate_by(head, token, width(), pe::Pairing::halves, phases_of(tile, head));
    });
  }

  /// The slope of softplus is the sigmoid of its input.
  void encode_queries_backward(Tile& tile) const {
    for_each_row(tile, [&](pe::Index head, pe::Index token) {
      auto d = tile.row(head, token).array();
      d.head(width()) /= 1 + (-tile.input(head, token).array().head(width())).exp();
      d.tail(width()) = 0;
    });
  }

  void encode_keys_backward(Tile& tile) const {
    auto gradient = tile.gradient(phases_);
    for_each_row(tile, [&](pe::Index head, pe::Index token) {
      tile.rotate_by(head, token, width(), pe::Pairing::halves, -phases_of(tile, head));
      // Rotated back, a pair points along its first channel, so only its second moves the angle.
      const auto x = tile.input(head, token).array().head(width());
      gradient.row(tile.first_head() + head).array() +=
          (x.max(0) + (-x.abs()).exp().log1p()) * tile.row(head, token).array().tail(width());
    });
    encode_queries_backward(tile);
  }

  std::optional<pe::Fingerprint> key_fingerprint() const {
    return pe::Fingerprint("Polar").with(phases_);
  }

 private:
  pe::Index width() const { return phases_.cols(); }

  Tile::ConstRow phases_of(const Tile& tile, pe::Index head) const {
    return {phases_.values().row(tile.first_head() + head).data(), width()};
  }

  template <class Visit>
  static void for_each_row(const Tile& tile, const Visit& visit) {
    for (pe::Index head = 0; head < tile.heads(); ++head) {
      for (pe::Index token = 0; token < tile.tokens(); ++token) visit(head, token);
    }
  }

  pe::Table<double> phases_;
};

int main() {
  constexpr pe::Index d = 8;
  const Eigen::MatrixXd phases = Eigen::MatrixXd::Random(1, d);
  const pe::Compose pope(Polar(phases), pe::Rope<double>(2 * d, pe::Pairing::halves),
                         pe::Needs{.scale = 1 / std::sqrt(d)});
  const pe::CheckReport report = pe::check_encoding(pope, {.dim = 2 * d});
  std::cout << report;

  // The formula, for the query at position 9 and the key at position 2.
  const pe::RowMatrix<double> q = Eigen::MatrixXd::Random(10, 2 * d);
  const pe::RowMatrix<double> k = Eigen::MatrixXd::Random(10, 2 * d);
  double expected = 0;
  for (pe::Index c = 0; c < d; ++c) {
    expected += std::log1p(std::exp(q(9, c))) * std::log1p(std::exp(k(2, c))) *
                std::cos(-7 * std::pow(1e4, -double(c) / d) + phases(0, c)) / std::sqrt(d);
  }
  pe::RowMatrix<double> scores(10, 10);
  pe::attention_weights(pe::view(q), pe::view(k), pe::view(scores), pope, {}, {.scores = true});
  std::cout << "score " << scores(9, 2) << ", by the formula " << expected << '\n';
  return report.passed() && std::abs(scores(9, 2) - expected) < 1e-12 ? 0 : 1;
}
