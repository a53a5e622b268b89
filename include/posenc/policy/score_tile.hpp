// What the score hooks work on: some queries and some keys of one head. Pairs that the mask hides
// may be among them, and whatever a hook adds to those is dropped.
#pragma once

#include <algorithm>

#include "posenc/core/positions.hpp"
#include "posenc/detail/simd/leaves.hpp"
#include "posenc/policy/table.hpp"

namespace posenc {
namespace detail {

struct PairBlock {
  Index head = 0;
  Index queries = 0;
  Index keys = 0;
  PositionRun query_positions = {};
  PositionRun key_positions = {};

  Position distance(Index query, Index key) const {
    return key_positions.at(key) - query_positions.at(query);
  }

  Interval distances() const {
    return distances_between(query_positions.bounds({0, queries}), key_positions.bounds({0, keys}));
  }

  static Interval distances_between(Interval queries, Interval keys) {
    return {keys.min - queries.max, keys.max - queries.min};
  }

  /// If so, the pairs on a diagonal share a distance, which falls by one from each to the next.
  bool has_even_diagonals() const {
    return query_positions.consecutive(queries) && key_positions.consecutive(keys);
  }
  Index diagonals() const { return queries + keys - 1; }
  Index diagonal_of(Index query, Index key) const { return keys - 1 - key + query; }
  Position first_diagonal_distance() const { return distance(0, keys - 1); }
};

/// The bias that hooks have added to a tile. It stays in double until the kernel has taken out
/// what is common to the tile, so that a large bias does not swamp the products.
struct Bias {
  double* by_diagonal = nullptr;
  double* by_pair = nullptr;  // [key][query]
  bool uses_diagonals = false;
  bool uses_pairs = false;
};

/// What ScoreTile and ScoreGradientTile share.
class PairTile {
 public:
  explicit PairTile(const PairBlock& block) : block_(block) {}

  /// The model's number for the query head, also in a call that holds a slice of the heads.
  Index head() const { return block_.head; }
  Index queries() const { return block_.queries; }
  Index keys() const { return block_.keys; }

  Index axes() const { return std::max(block_.query_positions.axes, block_.key_positions.axes); }

  Position query_position(Index query, Index axis = 0) const {
    return block_.query_positions.at(query, axis);
  }
  Position key_position(Index key, Index axis = 0) const {
    return block_.key_positions.at(key, axis);
  }

 protected:
  const PairBlock& block() const { return block_; }

 private:
  PairBlock block_;
};

}  // namespace detail

class ScoreTile : public detail::PairTile {
 public:
  ScoreTile(const detail::PairBlock& block, detail::Bias& bias) : PairTile(block), bias_(bias) {}

  /// Adds bias(key position - query position). The fast way: where positions are consecutive, it
  /// is called once for each distinct distance.
  template <class Function>
  void add_by_distance(Function&& bias) const {
    if (!block().has_even_diagonals()) {
      return add_by_pair(
          [&](Index query, Index key) { return bias(block().distance(query, key)); });
    }
    const Index count = block().diagonals();
    const Position first = block().first_diagonal_distance();
    double* sums = start(bias_.by_diagonal, bias_.uses_diagonals, count);
    for (Index i = 0; i < count; ++i) sums[i] += static_cast<double>(bias(first - i));
  }

  /// Adds bias(query, key), by their numbers in this tile. `bias` may be an Eigen expression.
  template <class Function>
  void add_by_pair(Function&& bias) const {
    double* sums = start(bias_.by_pair, bias_.uses_pairs, queries() * keys());
    for (Index key = 0; key < keys(); ++key) {
      for (Index query = 0; query < queries(); ++query) {
        *sums++ += static_cast<double>(bias(query, key));
      }
    }
  }

 private:
  static double* start(double* sums, bool& started, Index count) {
    if (!started) std::fill_n(sums, count, 0.0);
    started = true;
    return sums;
  }

  detail::Bias& bias_;
};

/// The pairs that `score_bound` is asked about.
class ScoreSpan {
 public:
  ScoreSpan(Index head, Interval distances) : head_(head), distances_(distances) {}

  Index head() const { return head_; }

  /// Every pair's distance lies in this interval.
  Interval distances() const { return distances_; }

  /// The distance in it that is closest to zero.
  Position nearest() const { return std::clamp<Position>(0, distances_.min, distances_.max); }

 private:
  Index head_;
  Interval distances_;
};

/// The gradient of the loss with respect to some scores, for an encoding to pass on to its tables.
template <class S>
class ScoreGradientTile : public detail::PairTile {
 public:
  /// `gradients` is [key][query], and `scratch` has room for the diagonals.
  ScoreGradientTile(const detail::PairBlock& block, const S* gradients, Index key_stride,
                    S* scratch, detail::GradientFinder<S> finder)
      : PairTile(block),
        gradients_(gradients),
        key_stride_(key_stride),
        scratch_(scratch),
        finder_(finder) {}

  /// The backward pass of add_by_distance: calls visit(distance, gradient). A distance may recur.
  template <class Visit>
  void for_each_distance(Visit&& visit) const {
    if (!block().has_even_diagonals()) {
      return for_each_pair(
          [&](Index query, Index key, S value) { visit(block().distance(query, key), value); });
    }
    const Index count = block().diagonals();
    std::fill_n(scratch_, count, S{0});
    // Each key's diagonals start one before those of the key before it.
    detail::simd::add_rows<S>({scratch_ + block().diagonal_of(0, 0), -1}, {gradients_, key_stride_},
                              keys(), queries());
    const Position first = block().first_diagonal_distance();
    for (Index i = 0; i < count; ++i) visit(first - i, scratch_[i]);
  }

  /// The backward pass of add_by_pair: calls visit(query, key, gradient).
  template <class Visit>
  void for_each_pair(Visit&& visit) const {
    for (Index key = 0; key < keys(); ++key) {
      for (Index query = 0; query < queries(); ++query) {
        visit(query, key, gradients_[key * key_stride_ + query]);
      }
    }
  }

  /// The matrix to add this table's gradient to.
  Eigen::Map<RowMatrix<S>> gradient(const Table<S>& table) const { return finder_(table); }

  /// The same for one block of it, as in Eigen's `block`. Where each head has its own part of a
  /// table, asking for that alone keeps the cost from growing with the square of the heads.
  Eigen::Map<RowMatrix<S>, 0, Eigen::OuterStride<>> gradient(const Table<S>& table, Index row,
                                                             Index column, Index rows,
                                                             Index columns) const {
    require(std::min({row, column, rows, columns}) >= 0 && row <= table.rows() - rows &&
                column <= table.cols() - columns,
            "gradient: a block of ", rows, " x ", columns, " at (", row, ", ", column,
            ") does not fit a table of ", table.rows(), " x ", table.cols());
    const detail::Rows<S> found = finder_(table, {{row, row + rows}, {column, column + columns}});
    return {found.data, rows, columns, Eigen::OuterStride<>(found.stride)};
  }

 private:
  const S* gradients_;
  Index key_stride_;
  S* scratch_;
  detail::GradientFinder<S> finder_;
};

}  // namespace posenc
