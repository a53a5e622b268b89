// KERPLE (Chi et al. 2022). Each head learns two positive numbers, and with n = |key - query|,
//
//   score -= r1 ln(1 + r2 n)      or, in the power form,      score -= r1 n^r2.
//
//   Kerple<float> kerple(table, KerpleForm::logarithmic);
#pragma once

#include <cmath>

#include "posenc/policy/encoding.hpp"

namespace posenc {

enum class KerpleForm { logarithmic, power };

template <ComputeScalar S>
class Kerple {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::scores | Stage::score_bound | Stage::real_positions |
                                  Stage::check | Stage::tables | Stage::backward;

  /// The table is heads x 2: r1, and then r2. Both must stay positive, so clamp them after each
  /// step of training.
  template <class Derived>
  Kerple(const Eigen::DenseBase<Derived>& table, KerpleForm form) : table_(table), form_(form) {
    require(table_.cols() == 2, "Kerple: the table has ", table_.cols(),
            " columns, but must be heads x 2");
    require_positive_table();
  }

  TableList<S> tables() { return {&table_}; }

  void check(const Call& call) const {
    call.require_heads("Kerple", table_.rows());
    require_positive_table();
  }

  void add_scores(ScoreTile& tile) const { tile.add_by_distance(of_head(tile.head())); }

  double score_bound(const ScoreSpan& span) const {
    return of_head(span.head())(static_cast<double>(span.nearest()));
  }

  void add_scores_backward(ScoreGradientTile<S>& tile) const {
    const Decay decay = of_head(tile.head());
    double d_r1 = 0, d_r2 = 0;
    tile.for_each_distance([&](double distance, double sum) {
      if (distance == 0 || sum == 0) return;
      const double n = std::abs(distance), bias = decay(distance);
      d_r1 += sum * bias / decay.r1;
      d_r2 += sum * (form_ == KerpleForm::power ? bias * std::log(n)
                                                : -decay.r1 * n / (1 + decay.r2 * n));
    });
    auto gradient = tile.gradient(table_, tile.head(), 0, 1, 2);
    gradient(0, 0) += static_cast<S>(d_r1);
    gradient(0, 1) += static_cast<S>(d_r2);
  }

 private:
  struct Decay {
    KerpleForm form;
    double r1;
    double r2;

    double operator()(double distance) const {
      const double n = std::abs(distance);
      return -r1 * (form == KerpleForm::power ? std::pow(n, r2) : std::log(1 + r2 * n));
    }
  };

  Decay of_head(Index head) const {
    return {form_, table_.values()(head, 0), table_.values()(head, 1)};
  }

  /// Skipping rests on this.
  void require_positive_table() const {
    for (Index head = 0; head < table_.rows(); ++head) {
      require_positive("Kerple: a head's r1", of_head(head).r1);
      require_positive("Kerple: a head's r2", of_head(head).r2);
    }
  }

  Table<S> table_;
  KerpleForm form_;
};

}  // namespace posenc
