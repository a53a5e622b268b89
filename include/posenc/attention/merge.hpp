// Joins the results of attention over two separate sets of keys, such as two shards of a context.
// Give sinks to one of the two calls only.
#pragma once

#include "posenc/impl/call/overlap.hpp"
#include "posenc/impl/scores/log_sum.hpp"

namespace posenc {
namespace detail {

/// Half the step between an array's numbers at this size.
inline double rounding_of(double number, const ConstReals& array) {
  return std::ldexp(epsilon_of(array), std::ilogb(std::max(std::abs(number), 1.0)) - 1);
}

/// Refuses a row whose two weights the rounding of its log-sum-exps leaves in doubt.
inline void require_precise_log_sums(const ConstReals& own, const ConstReals& other,
                                     double allowed) {
  for (Index row = 0; row < own.size(); ++row) {
    const double a = own[row], b = other[row];
    if (std::max(std::abs(a), std::abs(b)) < 512 || !std::isfinite(a - b)) continue;
    const double doubt = rounding_of(a, own) + rounding_of(b, other);
    // A weight moves with the difference at this rate, which is steepest where the two are equal.
    const double odds = std::exp(-std::max(std::abs(a - b) - doubt, 0.0));
    require(doubt * odds / ((1 + odds) * (1 + odds)) <= allowed, "merge: the log-sum-exps of row ",
            row, ", ", a, " and ", b,
            ", are too large for their type to say how much each part weighs; keep log_sum_exp in "
            "doubles, and hide pairs with minus infinity and not with a huge bias");
  }
}

}  // namespace detail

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
  const Shape& shape = out.shape();
  const Index rows = shape.batch * shape.heads * shape.tokens;
  detail::require_same_shape("merge", "other_out", other_out.shape(), shape);
  require(log_sum_exp.size() == rows && other_log_sum_exp.size() == rows,
          "merge: the log-sum-exps have ", log_sum_exp.size(), " and ", other_log_sum_exp.size(),
          " values, but need batch x heads x queries = ", rows);
  detail::require_separate("merge", {{"out", out}, {"log_sum_exp", log_sum_exp}},
                           {{"other_out", other_out}, {"other_log_sum_exp", other_log_sum_exp}});
  const double out_rounding = static_cast<double>(Eigen::NumTraits<T>::epsilon()) / 2;
  detail::require_precise_log_sums(log_sum_exp, other_log_sum_exp, std::max(0x1p-16, out_rounding));
  for (Index row = 0; row < rows; ++row) {
    const double own = log_sum_exp[row];
    const double other = other_log_sum_exp[row];
    if (other == -detail::infinity<double>) continue;
    const double keep = 1 / (1 + std::exp(other - own));
    const double take = 1 / (1 + std::exp(own - other));
    const Index head = row / shape.tokens;
    T* to = out.row(head / shape.heads, head % shape.heads, row % shape.tokens);
    const Other* from = other_out.row(head / shape.heads, head % shape.heads, row % shape.tokens);
    for (Index c = 0; c < shape.dim; ++c) {
      const double kept = keep == 0 ? 0 : keep * static_cast<double>(to[c]);
      to[c] = static_cast<T>(kept + take * static_cast<double>(from[c]));
    }
    log_sum_exp.set(row, detail::log_add_exp(own, other));
  }
}

}  // namespace posenc
