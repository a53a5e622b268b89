// A matrix that an encoding owns. Its values may change between calls; its shape may not.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/core/error.hpp"

namespace posenc {

template <ComputeScalar S>
class Table {
 public:
  /// Copies any Eigen matrix or expression.
  template <class Derived>
  explicit Table(const Eigen::DenseBase<Derived>& values)
      : values_(values.derived().template cast<S>()) {}

  Index rows() const { return values_.rows(); }
  Index cols() const { return values_.cols(); }

  const RowMatrix<S>& values() const { return values_; }
  Eigen::Map<RowMatrix<S>> values() { return {values_.data(), rows(), cols()}; }

  /// Replaces the values with others of the same shape, in the same memory.
  template <class Derived>
  void assign(const Eigen::DenseBase<Derived>& values) {
    require(values.rows() == rows() && values.cols() == cols(), "Table: the new values are ",
            values.rows(), " x ", values.cols(), ", but must be ", rows(), " x ", cols());
    this->values() = Table(values).values_;
  }

 private:
  RowMatrix<S> values_;
};

template <class S>
using TableList = std::vector<Table<S>*>;

namespace detail {

/// Finds the gradient of a table during a backward pass. Each starts as zeros on first use.
template <class S>
class GradientFinder {
 public:
  GradientFinder(const TableList<S>& tables, std::vector<RowMatrix<S>>& gradients)
      : tables_(tables), gradients_(gradients) {}

  bool learns(const Table<S>& table) const { return index_of(table) < tables_.size(); }

  Eigen::Map<RowMatrix<S>> operator()(const Table<S>& table) const {
    require(learns(table), "gradient: this table is not among those that tables() returns");
    RowMatrix<S>& gradient = gradients_[index_of(table)];
    if (gradient.size() == 0) gradient.setZero(table.rows(), table.cols());
    return {gradient.data(), table.rows(), table.cols()};
  }

 private:
  std::size_t index_of(const Table<S>& table) const {
    return static_cast<std::size_t>(std::find(tables_.begin(), tables_.end(), &table) -
                                    tables_.begin());
  }

  const TableList<S>& tables_;
  std::vector<RowMatrix<S>>& gradients_;
};

}  // namespace detail
}  // namespace posenc
