// Relative position vectors (Shaw et al. 2018). With c = clamp(key - query, -left, right) + left,
//
//   score = scale * <q, k + key_table[c]>        output = sum of weight * (v + value_table[c])
//
//   Shaw<float> shaw(/*left=*/64, /*right=*/8, key_table);
#pragma once

#include <optional>

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct ShawOptions {
  /// Set it to give each head its own rows, stacked in the order of the heads.
  std::optional<Index> heads = {};
};

template <ComputeScalar S>
class Shaw {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::key_vectors | Stage::value_vectors | Stage::check | Stage::tables | Stage::backward;

  /// `left` and `right` are the greatest distances told apart in the past and the future, 0 to
  /// 2^32. A table is (left + right + 1) x dim. Row 0 is the far past, and row `left` the token
  /// itself.
  template <class Keys>
  Shaw(Index left, Index right, const Eigen::DenseBase<Keys>& key_table, ShawOptions options = {})
      : left_(left), right_(right), heads_(options.heads), keys_(key_table) {
    require(std::min(left, right) >= 0 && std::max(left, right) <= max_position,
            "Shaw: the clips are ", left, " and ", right, ", but must be in 0 to 2^32");
    require(heads_.value_or(1) > 0, "Shaw: the head count must be positive");
    require_rows("key", keys_);
  }

  /// The same with a value table, of as many rows x value_dim.
  template <class Keys, class Values>
  Shaw(Index left, Index right, const Eigen::DenseBase<Keys>& key_table,
       const Eigen::DenseBase<Values>& value_table, ShawOptions options = {})
      : Shaw(left, right, key_table, options) {
    require_rows("value", values_.emplace(value_table));
  }

  const RowMatrix<S>& key_table() const { return keys_.values(); }

  const RowMatrix<S>& value_table() const {
    require_value_table();
    return values_->values();
  }

  TableList<S> tables() { return values_ ? TableList<S>{&keys_, &*values_} : TableList<S>{&keys_}; }

  void check(const Call& call) const {
    if (heads_) call.require_heads("Shaw", *heads_);
  }

  void add_key_vectors(DistanceVectors<S>& vectors) const { add(keys_, vectors); }

  void add_value_vectors(DistanceVectors<S>& vectors) const {
    if (values_) add(*values_, vectors);
  }

 private:
  Index rows_per_head() const { return left_ + right_ + 1; }

  void add(const Table<S>& table, DistanceVectors<S>& vectors) const {
    vectors.add(table, {-left_, right_}, heads_ ? vectors.head() * rows_per_head() : 0);
  }

  void require_rows(const char* name, const Table<S>& table) const {
    const Index heads = heads_.value_or(1);
    require(table.rows() % heads == 0 && table.rows() / heads == rows_per_head(), "Shaw: the ",
            name, " table has ", table.rows(), " rows, but needs ", heads,
            " x (left + right + 1 = ", rows_per_head(), ")");
  }

  void require_value_table() const {
    require(values_.has_value(), "Shaw: this encoding was made without a value table");
  }

  Index left_;
  Index right_;
  std::optional<Index> heads_;
  Table<S> keys_;
  std::optional<Table<S>> values_;
};

}  // namespace posenc
