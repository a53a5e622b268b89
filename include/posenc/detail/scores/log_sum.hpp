// Sums of exponentials that neither overflow nor vanish.
#pragma once

#include <algorithm>
#include <cmath>

#include "posenc/detail/base/rows.hpp"

namespace posenc::detail {

inline double log_add_exp(double a, double b) {
  if (a == -infinity<double>) return b;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The sum of e^score over some keys, as sum * e^shift.
struct SoftmaxSum {
  double shift = 0;
  double sum = 0;

  double log() const { return shift + std::log(sum); }
};

}  // namespace posenc::detail
