// FIRE (Li et al. 2024). For a query at position i and a key n before it,
//
//   score += MLP(ln(1 + |c| n) / ln(1 + |c| max(i, |L|)))[head].
//
// The MLP has one hidden layer of ReLUs. It, c and the threshold L are learned. The input stays
// within 0 to 1 at any length, since FIRE is causal.
//
//   Fire<float> fire(hidden_weight, hidden_bias, output_weight, output_bias, c, threshold);
#pragma once

#include <cmath>

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct FireOptions {
  /// Added to the denominator, as in the paper's code. Positive and finite.
  double epsilon = 1e-6;
};

template <ComputeScalar S>
class Fire {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::scores | Stage::real_positions | Stage::needs |
                                  Stage::check | Stage::tables | Stage::backward;

  /// `output_weight` is heads x units. The hidden layer's weight and bias have a number for each
  /// unit, and the output's bias one for each head, each as a row or a column. c and the threshold
  /// become two more tables, of 1 x 1.
  template <class A, class B, class C, class D>
  Fire(const Eigen::DenseBase<A>& hidden_weight, const Eigen::DenseBase<B>& hidden_bias,
       const Eigen::DenseBase<C>& output_weight, const Eigen::DenseBase<D>& output_bias, double c,
       double threshold, FireOptions options = {})
      : hidden_weight_(hidden_weight),
        hidden_bias_(hidden_bias),
        output_weight_(output_weight),
        output_bias_(output_bias),
        c_(RowMatrix<S>::Constant(1, 1, static_cast<S>(c))),
        threshold_(RowMatrix<S>::Constant(1, 1, static_cast<S>(threshold))),
        epsilon_(options.epsilon) {
    require_vector("hidden_weight", hidden_weight_, units());
    require_vector("hidden_bias", hidden_bias_, units());
    require_vector("output_bias", output_bias_, output_weight_.rows());
    require_positive("Fire: epsilon", epsilon_);
    require_finite_scales();
  }

  TableList<S> tables() {
    return {&hidden_weight_, &hidden_bias_, &output_weight_, &output_bias_, &c_, &threshold_};
  }

  static Needs needs(Index /*dim*/) { return {.mask = Mask::causal()}; }

  void check(const Call& call) const {
    call.require_heads("Fire", output_weight_.rows());
    require_finite_scales();
  }

  void add_scores(ScoreTile& tile) const { tile.add_by_ramps(Bias<ScoreTile>{*this, tile}); }

  void add_scores_backward(ScoreGradientTile<S>& tile) const {
    const Bias<ScoreGradientTile<S>> bias{*this, tile};
    auto d_weight = tile.gradient(hidden_weight_), d_bias = tile.gradient(hidden_bias_);
    auto d_height = tile.gradient(output_weight_, tile.head(), 0, 1, units());
    auto d_constant = tile.gradient(output_bias_);
    double d_c = 0, d_threshold = 0;
    tile.for_each_ramp(
        bias,
        [&](double distance, double d_term) {
          d_c += d_term * std::abs(distance) / (1 + bias.c * std::abs(distance));
        },
        [&](Index query, double d_factor) {
          const double reach = bias.reach(query), factor = bias.query_factor(query);
          const double d_product = -d_factor * factor * factor / (1 + bias.c * reach);
          d_c += d_product * reach;
          // Where the two tie, they share the gradient, as in torch.
          const double position = tile.real_query_position(query);
          if (position <= bias.threshold)
            d_threshold += d_product * bias.c * (position == bias.threshold ? 0.5 : 1);
        },
        [&](Index unit, const Ramp& d) {
          (unit < units() ? d_height(0, unit) : d_constant(tile.head())) +=
              static_cast<S>(d.height);
          if (unit == units()) return;
          d_weight(unit) += static_cast<S>(d.slope);
          d_bias(unit) += static_cast<S>(d.offset);
        });
    add_through_abs(tile, c_, d_c);
    add_through_abs(tile, threshold_, d_threshold);
  }

 private:
  /// The MLP of a tile's head. Its last ramp is flat, and gives the output's bias.
  template <class Tile>
  struct Bias {
    const Fire& fire;
    const Tile& tile;
    double c = std::abs(fire.c_.values()(0));
    double threshold = std::abs(fire.threshold_.values()(0));

    double reach(Index query) const { return std::max(tile.real_query_position(query), threshold); }
    double distance_term(double distance) const { return std::log(1 + c * std::abs(distance)); }
    double query_factor(Index query) const {
      return 1 / (distance_term(reach(query)) + fire.epsilon_);
    }

    Index ramps() const { return fire.units() + 1; }
    Ramp ramp(Index unit) const {
      if (unit == fire.units()) return {0, 1, fire.output_bias_.values()(tile.head())};
      return {fire.hidden_weight_.values()(unit), fire.hidden_bias_.values()(unit),
              fire.output_weight_.values()(tile.head(), unit)};
    }
  };

  Index units() const { return output_weight_.cols(); }

  static void add_through_abs(ScoreGradientTile<S>& tile, const Table<S>& number, double gradient) {
    const S value = number.values()(0);
    if (value != 0) tile.gradient(number)(0) += static_cast<S>(value > 0 ? gradient : -gradient);
  }

  void require_vector(const char* name, const Table<S>& table, Index size) const {
    require(std::min(table.rows(), table.cols()) == 1 && table.values().size() == size,
            "Fire: ", name, " is ", table.rows(), " x ", table.cols(), ", but an output_weight of ",
            output_weight_.rows(), " heads x ", units(), " units needs ", size, " numbers");
  }

  void require_finite_scales() const {
    require(std::isfinite(c_.values()(0)) && std::isfinite(threshold_.values()(0)), "Fire: c is ",
            c_.values()(0), " and the threshold ", threshold_.values()(0),
            ", but both must be finite");
  }

  Table<S> hidden_weight_;
  Table<S> hidden_bias_;
  Table<S> output_weight_;
  Table<S> output_bias_;
  Table<S> c_;
  Table<S> threshold_;
  double epsilon_;
};

}  // namespace posenc
