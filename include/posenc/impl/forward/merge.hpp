// Joins two finished results, in double.
#pragma once

#include <vector>

#include "posenc/attention/passes.hpp"
#include "posenc/impl/call/overlap.hpp"
#include "posenc/impl/scores/log_sum.hpp"

namespace posenc::detail {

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

template <class>
void merge_pass(const AnyView& out, Reals log_sum_exp, const AnyView& other_out,
                ConstReals other_log_sum_exp) {
  const Shape& shape = out.shape();
  const Index rows = shape.batch * shape.heads * shape.tokens;
  require_same_shape("merge", "other_out", other_out.shape(), shape);
  require(log_sum_exp.size() == rows && other_log_sum_exp.size() == rows,
          "merge: the log-sum-exps have ", log_sum_exp.size(), " and ", other_log_sum_exp.size(),
          " values, but need batch x heads x queries = ", rows);
  require_separate("merge", {{"out", out}, {"log_sum_exp", log_sum_exp}},
                   {{"other_out", other_out}, {"other_log_sum_exp", other_log_sum_exp}});
  const double out_rounding = out.holds<Eigen::bfloat16>() ? 0x1p-8 : 0x1p-11;
  require_precise_log_sums(log_sum_exp, other_log_sum_exp,
                           out.element_size() == 2 ? out_rounding : 0x1p-16);
  std::vector<double> both(static_cast<std::size_t>(rows > 0 ? 2 * shape.dim : 0));
  const Rows<double> values{both.data(), shape.dim};
  for (Index row = 0; row < rows; ++row) {
    const Index head = row / shape.tokens;
    const Location at{head / shape.heads, head % shape.heads, row % shape.tokens};
    out.read(at, 1, values);
    other_out.read(at, 1, values.from(1));
    double log_sum = log_sum_exp[row];
    join_results(log_sum, values[0], other_log_sum_exp[row], values[1], shape.dim);
    out.write(at, 1, values);
    log_sum_exp.set(row, log_sum);
  }
}

}  // namespace posenc::detail
