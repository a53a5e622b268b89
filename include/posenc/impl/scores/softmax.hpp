// The pieces of an online softmax that the prefill and decoding kernels share.
#pragma once

#include <limits>

#include "posenc/impl/call/layout.hpp"
#include "posenc/impl/scores/log_sum.hpp"

namespace posenc::detail {

/// The running maximum before any key. Being finite, it can be subtracted from a hidden score.
template <class S>
inline constexpr S no_maximum = std::numeric_limits<S>::lowest();

/// Writes a query's log-sum-exp, and returns the factor that turns its weighted sum into its
/// output.
inline double finish_row(const CallLayout& call, const Location& query, SoftmaxSum keys) {
  const AttentionOptions& options = call.options;
  if (options.log_sum_exp) {
    const double sink = options.sinks ? options.sinks[query.head] : -infinity<double>;
    options.log_sum_exp.set(call.row_of(query), log_add_exp(keys.log(), sink));
  }
  if (keys.sum == 0) return 0;
  return 1 / (keys.sum + (options.sinks ? keys.weight_of(options.sinks[query.head]) : 0));
}

}  // namespace posenc::detail
