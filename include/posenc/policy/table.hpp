// A matrix that an encoding owns. Its values may change between calls; its shape may not.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/core/error.hpp"
#include "posenc/detail/platform/eigen_alignment.hpp"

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
  detail::OwnsEigenMatrices owner_;
};

template <class S>
using TableList = std::vector<Table<S>*>;

namespace detail {

/// Where a table's gradient is added up.
template <class S>
struct GradientSum {
  S* data = nullptr;  // Left null, it becomes zeros in `own` on first use.
  std::vector<S> own = {};
};

/// Finds the gradient of a table during a backward pass.
template <class S>
class GradientFinder {
 public:
  /// There is one sum for each table.
  GradientFinder(const TableList<S>& tables, std::vector<GradientSum<S>>& sums)
      : tables_(tables), sums_(sums) {}

  bool learns(const Table<S>& table) const { return index_of(table) < tables_.size(); }

  Eigen::Map<RowMatrix<S>> operator()(const Table<S>& table) const {
    require(learns(table), "gradient: this table is not among those that tables() returns");
    GradientSum<S>& sum = sums_[index_of(table)];
    if (!sum.data) {
      sum.own.resize(static_cast<std::size_t>(table.rows() * table.cols()));
      sum.data = sum.own.data();
    }
    return {sum.data, table.rows(), table.cols()};
  }

 private:
  std::size_t index_of(const Table<S>& table) const {
    return static_cast<std::size_t>(std::find(tables_.begin(), tables_.end(), &table) -
                                    tables_.begin());
  }

  const TableList<S>& tables_;
  std::vector<GradientSum<S>>& sums_;
};

}  // namespace detail
}  // namespace posenc
