// A matrix that an encoding owns. Its values may change between calls; its shape may not.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/core/error.hpp"
#include "posenc/detail/rows.hpp"
#include "posenc/platform/eigen_alignment.hpp"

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

struct TableBlock {
  Range rows;
  Range columns;

  bool holds(const TableBlock& other) const {
    return rows.begin <= other.rows.begin && other.rows.end <= rows.end &&
           columns.begin <= other.columns.begin && other.columns.end <= columns.end;
  }
};

/// Where the gradient of a block of a table is added up.
template <class S>
struct GradientSum {
  std::size_t table = 0;
  TableBlock block = {};
  Rows<S> rows = {};
  std::vector<S> own = {};  // Unless the rows are the caller's.

  Rows<S> from(const TableBlock& part) const {
    return rows.from(part.rows.begin - block.rows.begin, part.columns.begin - block.columns.begin);
  }
};

/// Finds the gradient of a table during a backward pass. A block that no sum holds yet gets one
/// that starts as zeros, so a task pays only for the part of a table that it asks for.
template <class S>
class GradientFinder {
 public:
  GradientFinder(const TableList<S>& tables, std::vector<GradientSum<S>>& sums)
      : tables_(tables), sums_(sums) {}

  bool learns(const Table<S>& table) const { return index_of(table) < tables_.size(); }

  Rows<S> operator()(const Table<S>& table, const TableBlock& block) const {
    require(learns(table), "gradient: this table is not among those that tables() returns");
    const std::size_t index = index_of(table);
    for (const GradientSum<S>& sum : sums_) {
      if (sum.table == index && sum.block.holds(block)) return sum.from(block);
    }
    const auto size = static_cast<std::size_t>(block.rows.size() * block.columns.size());
    sums_.push_back({.table = index, .block = block, .own = std::vector<S>(size)});
    return sums_.back().rows = {sums_.back().own.data(), block.columns.size()};
  }

  Eigen::Map<RowMatrix<S>> operator()(const Table<S>& table) const {
    return {(*this)(table, {{0, table.rows()}, {0, table.cols()}}).data, table.rows(),
            table.cols()};
  }

  Eigen::Map<RowMatrix<S>, 0, Eigen::OuterStride<>> operator()(const Table<S>& table, Index row,
                                                               Index column, Index rows,
                                                               Index columns) const {
    require(std::min({row, column, rows, columns}) >= 0 && row <= table.rows() - rows &&
                column <= table.cols() - columns,
            "gradient: a block of ", rows, " x ", columns, " at (", row, ", ", column,
            ") does not fit a table of ", table.rows(), " x ", table.cols());
    const Rows<S> found = (*this)(table, {{row, row + rows}, {column, column + columns}});
    return {found.data, rows, columns, Eigen::OuterStride<>(found.stride)};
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
