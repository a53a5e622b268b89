// Weighs the values of a tile that is partly hidden. Zero times NaN is NaN, so junk in a hidden
// value would show. A row that is not finite is weighed again, without the values of no weight.
#pragma once

#include "posenc/detail/arena.hpp"
#include "posenc/detail/storage_products.hpp"

namespace posenc::detail {

template <class S>
class VisibleValues {
 public:
  VisibleValues(Arena& arena, Index most_rows, Index most_keys, Index width)
      : sums_{arena.take<S>({most_rows, padded<S>(width)}), padded<S>(width)},
        values_(arena.take<const std::byte*>({most_keys})),
        weights_(arena.take<S>({most_keys})) {}

  void weigh(const DecodeProducts<S>& products, const Stream& values, Rows<const S> weights,
             Index rows, Rows<S> outputs) const {
    std::fill_n(sums_.data, rows * sums_.stride, S{0});
    products.weigh(values, weights, rows, sums_);
    const bool all_finite = simd::all_finite<S>(sums_, rows, values.width);
    for (Index row = 0; !all_finite && row < rows; ++row) {
      if (simd::all_finite<S>(sums_.from(row), 1, values.width)) continue;
      std::fill_n(sums_[row], values.width, S{0});
      products.weigh(with_weight(values, weights[row]), {weights_}, 1, sums_.from(row));
    }
    simd::add_rows<S>(outputs, sums_, rows, values.width);
  }

 private:
  /// The values whose weights are not zero. Those weights are left in `weights_`.
  Stream with_weight(const Stream& values, const S* weights) const {
    Index count = 0;
    for (const std::byte* value : values.rows) {
      values_[count] = value;
      weights_[count] = *weights++;
      count += weights_[count] != 0;
    }
    return {{values_, values_ + count}, values.width};
  }

  Rows<S> sums_;
  const std::byte** values_;
  S* weights_;
};

}  // namespace posenc::detail
