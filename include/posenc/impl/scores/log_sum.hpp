// Sums of exponentials that neither overflow nor vanish.
#pragma once

#include <algorithm>
#include <cmath>

#include "posenc/core/borrowed.hpp"
#include "posenc/detail/leaves.hpp"

namespace posenc::detail {

inline double log_add_exp(double a, double b) {
  if (a == -infinity<double>) return b;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The sum of e^score over some keys, as sum * e^(origin + shift). The origin stays apart because
/// it may be large enough to swamp the shift.
struct SoftmaxSum {
  double shift = 0;
  double sum = 0;
  double origin = 0;

  double log() const { return origin + (shift + std::log(sum)); }

  /// By how much this one's exponent exceeds another's.
  double above(const SoftmaxSum& other) const {
    return (origin - other.origin) + (shift - other.shift);
  }

  /// What one more logit would add to `sum`.
  double weight_of(double logit) const { return std::exp(logit - origin - shift); }

  /// Takes in the sum over other keys, and adds their weighted values to `values`. Each row of
  /// values is on the scale of its own sum. The other's is left scaled.
  template <class S>
  void join(S* values, const SoftmaxSum& other, S* other_values, Index width) {
    if (other.sum == 0) return;
    const double lead = sum == 0 ? infinity<double> : other.above(*this);
    const double smaller = std::exp(-std::abs(lead));
    if (lead > 0) {
      // A part that weighs nothing may hold anything.
      if (smaller == 0) std::fill_n(values, width, S{0});
      simd::scale_row(values, width, static_cast<S>(smaller));
      *this = {other.shift, smaller * sum + other.sum, other.origin};
    } else {
      simd::scale_row(other_values, width, static_cast<S>(smaller));
      sum += smaller * other.sum;
    }
    simd::add_row(values, other_values, width);
  }
};

/// The same for two finished outputs and their log-sum-exps.
template <class S>
void join_results(double& log_sum, S* out, double other_log_sum, S* other_out, Index width) {
  if (other_log_sum == -infinity<double>) return;
  SoftmaxSum all{log_sum, 1};
  all.join(out, {other_log_sum, 1}, other_out, width);
  simd::scale_row(out, width, static_cast<S>(1 / all.sum));
  log_sum = all.log();
}

/// The relative step between the numbers that an array can hold.
inline double epsilon_of(const ConstReals& numbers) {
  const bool is_float = std::ssize(numbers.bytes()) == numbers.size() * Index{sizeof(float)};
  return is_float ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
}

}  // namespace posenc::detail
