// Compares a gradient with finite differences of a loss.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "posenc/detail/function_ref.hpp"
#include "posenc/detail/rows.hpp"

namespace posenc::detail {

/// Measures along one direction, or along parts of it. It leaves the inputs as they were.
template <class S>
class SlopeProbe {
 public:
  SlopeProbe(std::span<S> inputs, std::span<const S> gradient, std::vector<S> direction,
             FunctionRef<double()> loss)
      : inputs_(inputs), gradient_(gradient), direction_(std::move(direction)), loss_(loss) {
    double squares = 0;
    for (const double value : gradient) squares += value * value;
    typical_ = std::max(1.0, std::sqrt(squares));
  }

  /// The error of the slope, over its typical size. NaN gives infinity.
  double error() {
    const Slopes whole = along(0, inputs_.size());
    return relative(whole.miss(), whole);
  }

  /// The same for a loss with kinks, such as a ReLU's, which central differences smear. It halves
  /// the direction until each part agrees or is one input, whose slope must then lie between those
  /// on its two sides. What the parts still miss adds up, so an error that is spread thinly is
  /// found too.
  double error_beside_kinks(double tolerance) {
    const Slopes whole = along(0, inputs_.size());
    if (relative(whole.miss(), whole) <= tolerance) return relative(whole.miss(), whole);
    // An input that long distances multiply needs a shorter step.
    for (const S shorter : {step / 8, step / 64}) {
      const Slopes closer = along(0, inputs_.size(), shorter);
      if (relative(closer.miss(), closer) <= tolerance) return relative(closer.miss(), closer);
    }
    at_rest_ = loss_();
    tolerance_ = tolerance * typical_;
    const double miss = miss_of(0, inputs_.size());
    return relative(gave_up_ ? whole.miss() : miss, whole);
  }

 private:
  static constexpr S step = std::same_as<S, float> ? S(1e-2) : S(1e-5);
  static constexpr int most_parts = 4096;

  struct Slopes {
    double claimed;
    double loss_above;
    double loss_below;
    double length;  // Of the step.

    double measured() const { return (loss_above - loss_below) / (2 * length); }
    double miss() const { return claimed - measured(); }
  };

  Slopes along(std::size_t begin, std::size_t end, S length = step) {
    const std::span<S> part = inputs_.subspan(begin, end - begin);
    const std::vector<S> saved(part.begin(), part.end());
    const auto loss_at = [&](S distance) {
      for (std::size_t i = 0; i < part.size(); ++i)
        part[i] = saved[i] + distance * direction_[begin + i];
      return loss_();
    };
    Slopes slopes{0, loss_at(length), loss_at(-length), length};
    for (std::size_t i = begin; i < end; ++i)
      slopes.claimed += double{gradient_[i]} * direction_[i];
    std::copy(saved.begin(), saved.end(), part.begin());
    return slopes;
  }

  double miss_of(std::size_t begin, std::size_t end) {
    gave_up_ = gave_up_ || ++parts_ > most_parts;
    if (gave_up_) return 0;
    const Slopes slopes = along(begin, end);
    if (std::abs(slopes.miss()) <= tolerance_ / 16) return slopes.miss();
    if (end - begin > 1) return miss_of(begin, (begin + end) / 2) + miss_of((begin + end) / 2, end);
    const double above = (slopes.loss_above - at_rest_) / step;
    const double below = (at_rest_ - slopes.loss_below) / step;
    const double miss =
        slopes.claimed - std::clamp(slopes.claimed, std::min(above, below), std::max(above, below));
    // One input that is plainly wrong settles it.
    gave_up_ = !(std::abs(miss) <= tolerance_) || std::isnan(slopes.miss());
    return miss;
  }

  double relative(double miss, const Slopes& whole) const {
    const double error =
        std::abs(miss) / std::max({typical_, std::abs(whole.claimed), std::abs(whole.measured())});
    return std::isnan(error) ? infinity<double> : error;
  }

  std::span<S> inputs_;
  std::span<const S> gradient_;
  std::vector<S> direction_;
  FunctionRef<double()> loss_;
  double typical_ = 1;
  double at_rest_ = 0;
  double tolerance_ = 0;
  int parts_ = 0;
  bool gave_up_ = false;
};

}  // namespace posenc::detail
