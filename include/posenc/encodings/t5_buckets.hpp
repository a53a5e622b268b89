// T5's map from a distance to a bucket (Raffel et al. 2020). Of the buckets for one direction, the
// first e hold one distance each, and the other g grow geometrically up to the maximum distance M:
//
//   bucket(n) = e + floor(g ln(n / e) / ln(M / e))
//
// Floating point gets that floor wrong where the quotient is whole. So bucket e + t starts at the
// least n with n^g >= M^t e^(g - t), which is settled in integers.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "posenc/core/error.hpp"

namespace posenc {

enum class T5Direction {
  bidirectional,  ///< Encoders: half of the buckets are for future keys.
  causal,         ///< Decoders: the encoding is causal, and future keys land in bucket 0.
};

struct T5Options {
  /// M: keys this far away, or further, share the last bucket. Above e, and at most 2^32.
  Position max_distance = 128;
  /// For T5Bias: lets positions have several axes, and says which it reads, as in LayoutLMv3.
  std::optional<Index> axis = {};
};

class T5Buckets {
 public:
  /// `buckets` is 2 to 4096, and at least 4 if bidirectional.
  T5Buckets(Index buckets, T5Direction direction, T5Options options = {})
      : causal_(direction == T5Direction::causal),
        per_side_(causal_ ? buckets : buckets / 2),
        exact_(per_side_ / 2) {
    const Position max_distance = options.max_distance;
    require(exact_ >= 1 && buckets <= max_buckets, "T5: there are ", buckets,
            " buckets, but this direction takes ", causal_ ? 2 : 4, " to ", max_buckets);
    require(max_distance > exact_ && max_distance <= max_position, "T5: max_distance is ",
            max_distance, ", but must be above ", exact_, " and at most 2^32");
    for (Index t = 1; t < per_side_ - exact_; ++t) starts_.push_back(start_of(t, max_distance));
    last_start_ = starts_.empty() ? exact_ : starts_.back();
  }

  /// The bucket of a distance, which is key minus query.
  Index operator()(Position distance) const {
    if (distance <= 0) return on_one_side(-distance);
    return causal_ ? 0 : per_side_ + on_one_side(distance);
  }

 private:
  static constexpr Index max_buckets = 4096;

  /// Base 2^16, least significant first.
  using Digits = std::vector<Position>;

  Index on_one_side(Position n) const {
    if (n < exact_) return n;
    if (n >= last_start_) return per_side_ - 1;
    return exact_ + (std::upper_bound(starts_.begin(), starts_.end(), n) - starts_.begin());
  }

  Position start_of(Index t, Position max_distance) const {
    const Index g = per_side_ - exact_;
    const auto e = static_cast<double>(exact_);
    const double estimate = e * std::pow(static_cast<double>(max_distance) / e,
                                         static_cast<double>(t) / static_cast<double>(g));
    if (std::abs(estimate - std::round(estimate)) > 1e-13 * estimate) {
      return static_cast<Position>(std::ceil(estimate));
    }
    const Position n = std::llround(estimate);
    const Digits needed = times_power(times_power({1}, max_distance, t), exact_, g - t);
    return less(times_power({1}, n, g), needed) ? n + 1 : n;
  }

  static Digits times_power(Digits number, Position base, Index exponent) {
    for (Index i = 0; i < exponent; ++i) {
      Position carry = 0;
      for (Position& digit : number) {
        carry += digit * base;
        digit = carry & 0xFFFF;
        carry >>= 16;
      }
      for (; carry > 0; carry >>= 16) number.push_back(carry & 0xFFFF);
    }
    return number;
  }

  static bool less(const Digits& a, const Digits& b) {
    if (a.size() != b.size()) return a.size() < b.size();
    return std::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
  }

  bool causal_;
  Index per_side_;
  Index exact_;
  std::vector<Position> starts_;
  Position last_start_ = 0;  // Most distances lie beyond it, and need no search.
};

}  // namespace posenc
