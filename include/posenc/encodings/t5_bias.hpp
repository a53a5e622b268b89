// T5's learned bias (Raffel et al. 2020):  score += table[bucket(key - query), head].
// It keeps the usual scale, as MPNet does. A layer from a T5 config brings T5's scale of 1.
//
//   T5Bias<float> bias(table, T5Direction::bidirectional);
#pragma once

#include "posenc/encodings/t5_buckets.hpp"
#include "posenc/policy/encoding.hpp"

namespace posenc {

template <ComputeScalar S>
class T5Bias {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::scores | Stage::axes | Stage::needs | Stage::check | Stage::tables | Stage::backward;

  /// The table is buckets x heads. T5Buckets has the range of the buckets.
  template <class Derived>
  T5Bias(const Eigen::DenseBase<Derived>& table, T5Direction direction, T5Options options = {})
      : table_(table),
        bucket_of_(table.rows(), direction, options),
        axis_(options.axis),
        causal_(direction == T5Direction::causal) {}

  const RowMatrix<S>& table() const { return table_.values(); }

  TableList<S> tables() { return {&table_}; }

  Needs needs(Index /*dim*/) const { return {.mask = causal_ ? Mask::causal() : Mask()}; }

  void check(const Call& call) const {
    call.require_heads("T5Bias", table_.cols());
    call.require(axis_ || call.axes() == 1, "the positions have ", call.axes(),
                 " axes, but the encoding reads only one; set T5Options::axis");
    if (axis_) call.require_positions("T5Bias", {-max_position, max_position}, *axis_);
  }

  void add_scores(ScoreTile& tile) const {
    // A plain pointer stays quick in a debug build.
    const S* biases = table().data() + tile.head();
    const Index heads = table_.cols();
    const auto bias = [&](Position distance) { return biases[bucket_of_(distance) * heads]; };
    // Far from the diagonal, a whole tile lies in one bucket.
    const Interval all = tile.distances(axis());
    if (bucket_of_(all.min) == bucket_of_(all.max)) return tile.add(bias(all.min));
    tile.add_by_distance(bias, axis());
  }

  void add_scores_backward(ScoreGradientTile<S>& tile) const {
    auto gradient = tile.gradient(table_, 0, tile.head(), table_.rows(), 1);
    tile.for_each_distance(
        [&](Position distance, S sum) { gradient(bucket_of_(distance), 0) += sum; }, axis());
  }

 private:
  Index axis() const { return axis_.value_or(0); }

  Table<S> table_;
  T5Buckets bucket_of_;
  std::optional<Index> axis_;
  bool causal_;
};

}  // namespace posenc
