// Skipping keys that an encoding's bound proves to be too far away to matter.
#pragma once

#include <cmath>
#include <limits>

#include "posenc/impl/call/layout.hpp"

namespace posenc::detail {

/// Proves that keys may be skipped. Each must weigh less than 1 / keys of a quarter of the rounding
/// unit (2^-25 in float) of the sum so far, so all that are skipped stay below that together.
template <class S>
class NegligibleKeys {
 public:
  NegligibleKeys(const CallLayout& call, Index keys)
      : log_share_(std::log(std::numeric_limits<S>::epsilon() / 4.0 / static_cast<double>(keys))),
        softcap_(call.softcap.value_or(infinity<double>)) {}

  /// `norms` is a scaled query's norm times the largest key's. A key that is not finite is never
  /// skipped, even under softcap, since its score may be NaN.
  bool operator()(double norms, double bias_bound, double log_sum) const {
    const double rounding = 2 * std::numeric_limits<S>::epsilon() * std::abs(log_sum);
    return norms < infinity<double> &&
           std::min(norms, softcap_) + bias_bound < log_sum - rounding + log_share_;
  }

 private:
  double log_share_;
  double softcap_;
};

}  // namespace posenc::detail
