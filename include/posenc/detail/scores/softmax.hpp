// The pieces of an online softmax that the prefill and decoding kernels share.
#pragma once

#include <cmath>
#include <limits>

#include "posenc/detail/call/visibility.hpp"
#include "posenc/detail/simd/leaves.hpp"

namespace posenc::detail {

/// The running maximum before any key. Being finite, it can be subtracted from a hidden score.
template <class S>
inline constexpr S no_maximum = std::numeric_limits<S>::lowest();

/// A running maximum, measured from a new origin.
template <class S>
S rebased(S maximum, double old_origin, double new_origin) {
  return static_cast<S>(std::max<double>(maximum + (old_origin - new_origin), no_maximum<S>));
}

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

/// Writes a query's log-sum-exp, and returns the factor that turns its weighted sum into its
/// output.
inline double finish_row(const Geometry& geometry, const Place& query, SoftmaxSum keys) {
  const AttentionOptions& options = geometry.options;
  if (options.log_sum_exp) {
    const double sink = options.sinks ? options.sinks[query.head] : -infinity<double>;
    options.log_sum_exp.set(geometry.row_of(query), log_add_exp(keys.log(), sink));
  }
  if (keys.sum == 0) return 0;
  return 1 / (keys.sum + (options.sinks ? std::exp(options.sinks[query.head] - keys.shift) : 0));
}

/// Proves that keys may be skipped. Each must weigh less than 1 / keys of a quarter of the rounding
/// unit (2^-25 in float) of the sum so far, so all that are skipped stay below that together.
template <class S>
class NegligibleKeys {
 public:
  NegligibleKeys(const Geometry& geometry, Index keys)
      : log_share_(std::log(std::numeric_limits<S>::epsilon() / 4.0 / static_cast<double>(keys))),
        softcap_(geometry.options.softcap.value_or(infinity<double>)) {}

  /// `norms` is a scaled query's norm times the largest key's. Any NaN makes this false.
  bool operator()(double norms, double bias_bound, double log_sum) const {
    return std::min(norms, softcap_) + bias_bound < log_sum + log_share_;
  }

 private:
  double log_share_;
  double softcap_;
};

/// Runs multiply(rows), which adds weights x rows to `sums`, so that a row of weight zero has no
/// effect even if it holds NaN or infinity. `scratch` has room for the rows.
template <class S, class Multiply>
void multiply_visible(Rows<const S> rows, Index keys, Index width, Grid<S> weights, Index queries,
                      Grid<S> sums, S* scratch, const Multiply& multiply) {
  if (simd::all_finite(rows, keys, width)) return multiply(rows);
  const Rows<S> cleaned{scratch, width};
  const auto is_finite = [&](Index key) { return simd::all_finite(rows.from(key), 1, width); };
  for (Index key = 0; key < keys; ++key) {
    if (is_finite(key)) {
      std::copy_n(rows[key], width, cleaned[key]);
    } else {
      std::fill_n(cleaned[key], width, S{0});
    }
  }
  multiply(cleaned);
  for (Index key = 0; key < keys; ++key) {
    for (Index query = is_finite(key) ? queries : 0; query < queries; ++query) {
      const S weight = weights(query, key);
      for (Index c = 0; weight != 0 && c < width; ++c) sums(query, c) += weight * rows[key][c];
    }
  }
}

}  // namespace posenc::detail
