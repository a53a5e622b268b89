// Sums of exponentials that neither overflow nor vanish.
#pragma once

#include <algorithm>
#include <cmath>

#include "posenc/core/borrowed.hpp"
#include "posenc/detail/rows.hpp"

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
};

/// The relative step between the numbers that an array can hold.
inline double epsilon_of(const ConstReals& numbers) {
  const bool is_float = std::ssize(numbers.bytes()) == numbers.size() * Index{sizeof(float)};
  return is_float ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
}

}  // namespace posenc::detail
