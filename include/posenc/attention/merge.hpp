// Joins the results of attention over two separate sets of keys, such as two shards of a context.
// Give sinks to one of the two calls, and sinks of minus infinity to the other.
#pragma once

#include "posenc/attention/passes.hpp"

namespace posenc {

/// Makes `out` and `log_sum_exp` the result over both sets of keys. Both outputs are {batch, heads,
/// queries, value_dim}, and both log-sum-exps are laid out as [batch][head][query].
///
/// Float log-sum-exps of size 1024 or more, as far keys give under ALiBi, are too coarse to weigh
/// two parts that both matter. Such a call is refused, and needs doubles. A 16-bit `out` allows
/// more.
template <StorageScalar T, StorageScalar Other>
void merge(const View<T>& out, Reals log_sum_exp, const View<Other>& other_out,
           ConstReals other_log_sum_exp) {
  static_assert(!std::is_const_v<T>, "merge: out must be writable");
  detail::merge_pass(out, log_sum_exp, other_out, other_log_sum_exp);
}

}  // namespace posenc
