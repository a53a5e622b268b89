// The pieces of an online softmax that the prefill and decoding kernels share.
#pragma once

#include <limits>

#include "posenc/detail/call/layout.hpp"
#include "posenc/detail/scores/log_sum.hpp"

namespace posenc::detail {

/// The running maximum before any key. Being finite, it can be subtracted from a hidden score.
template <class S>
inline constexpr S no_maximum = std::numeric_limits<S>::lowest();

/// A running maximum, measured from a new origin.
template <class S>
S rebased(S maximum, double old_origin, double new_origin) {
  return static_cast<S>(std::max<double>(maximum + (old_origin - new_origin), no_maximum<S>));
}

/// Writes a query's log-sum-exp, and returns the factor that turns its weighted sum into its
/// output.
inline double finish_row(const CallLayout& call, const Place& query, SoftmaxSum keys) {
  const AttentionOptions& options = call.options;
  if (options.log_sum_exp) {
    const double sink = options.sinks ? options.sinks[query.head] : -infinity<double>;
    options.log_sum_exp.set(call.row_of(query), log_add_exp(keys.log(), sink));
  }
  if (keys.sum == 0) return 0;
  return 1 / (keys.sum + (options.sinks ? std::exp(options.sinks[query.head] - keys.shift) : 0));
}

}  // namespace posenc::detail
