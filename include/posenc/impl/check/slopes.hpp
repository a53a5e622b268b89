// Compares a gradient with finite differences of a loss.
//
// No one step suits every loss. A long one spans kinks, such as a ReLU's, or many turns of an
// angle, and a short one drowns in rounding. So a slope is measured with ever shorter steps, and
// only what those agree on counts against the gradient.
#pragma once

#include <algorithm>
#include <array>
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
    for (std::size_t i = 0; i < gradient.size(); ++i)
      squares += std::pow(double{gradient[i]} * direction_[i], 2);
    typical_ = std::max(1.0, std::sqrt(squares));
  }

  /// The error of the slope, over its typical size. NaN gives infinity.
  ///
  /// An input may lie right on a kink, which no step avoids. So it halves the direction until each
  /// part agrees or is one input, whose slope must then lie between those on its two sides. What
  /// the parts still miss adds up, so an error that is spread thinly is found too.
  double error(double tolerance) {
    const Slopes whole = along(0, inputs_.size(), step);
    if (relative(whole.miss(), whole) <= tolerance) return relative(whole.miss(), whole);
    at_rest_ = loss_();
    const double unexplained = settled_miss(0, inputs_.size());
    if (relative(unexplained, whole) <= tolerance) return relative(unexplained, whole);
    tolerance_ = tolerance * typical_;
    const double miss = miss_of(0, inputs_.size());
    return relative(gave_up_ ? unexplained : miss, whole);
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

  Slopes along(std::size_t begin, std::size_t end, S length) {
    const std::span<S> part = inputs_.subspan(begin, end - begin);
    const std::vector<S> saved(part.begin(), part.end());
    double claimed = 0;  // For the steps as they are rounded.
    const auto loss_at = [&](S distance) {
      for (std::size_t i = 0; i < part.size(); ++i) {
        part[i] = saved[i] + distance * direction_[begin + i];
        claimed += gradient_[begin + i] * (double{part[i]} - saved[i]) / (2 * distance);
      }
      return loss_();
    };
    const double above = loss_at(length), below = loss_at(-length);
    std::copy(saved.begin(), saved.end(), part.begin());
    return {claimed, above, below, length};
  }

  /// The miss of the three steps in a row that agree best, less twice what they differ by. For one
  /// input, it is also less half of any kink there.
  double settled_miss(std::size_t begin, std::size_t end) {
    std::array<Slopes, 7> all{};
    S length = 4 * step;
    for (Slopes& slopes : all) slopes = along(begin, end, length /= 4);
    double best = infinity<double>, found = all[0].miss();
    for (std::size_t i = 1; i + 1 < all.size(); ++i) {
      const auto misses = {all[i - 1].miss(), all[i].miss(), all[i + 1].miss()};
      const double least = std::min(misses), most = std::max(misses);
      const double spread = most - least, doubt = spread / std::abs(all[i].measured());
      if (!(doubt < best)) continue;
      best = doubt;
      const double jump =
          end - begin > 1 ? 0 : std::max(kink(all[i - 1], all[i]), kink(all[i], all[i + 1]));
      const double margin = 2 * spread + jump / 2;
      found = std::clamp(0.0, least - margin, most + margin);
    }
    return found;
  }

  /// How far apart the slopes on the two sides stay. What curvature adds shrinks with the step.
  double kink(const Slopes& longer, const Slopes& shorter) const {
    const auto gap = [&](const Slopes& of) {
      return (of.loss_above + of.loss_below - 2 * at_rest_) / of.length;
    };
    return std::abs(4 * gap(shorter) - gap(longer)) / 3;
  }

  double miss_of(std::size_t begin, std::size_t end) {
    gave_up_ = gave_up_ || ++parts_ > most_parts;
    if (gave_up_) return 0;
    const Slopes slopes = along(begin, end, step);
    if (std::abs(slopes.miss()) <= tolerance_ / 16) return slopes.miss();
    if (end - begin > 1) return miss_of(begin, (begin + end) / 2) + miss_of((begin + end) / 2, end);
    const double miss = settled_miss(begin, end);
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
