// Unchecked views of matrices in scratch memory.
#pragma once

#include <limits>

#include "posenc/core/types.hpp"

namespace posenc::detail {

template <class S>
inline constexpr S infinity = std::numeric_limits<S>::infinity();

/// A matrix in memory whose rows are contiguous.
template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;

  T* operator[](Index row) const { return data + row * stride; }
  Rows from(Index row, Index column = 0) const { return {data + row * stride + column, stride}; }

  template <std::same_as<const T> ReadOnly>
  operator Rows<ReadOnly>() const {
    return {data, stride};
  }
};

/// Numbers for some queries and some keys (or table rows, or channels), in either kernel's layout.
template <class S>
struct PairMatrix {
  S* data = nullptr;
  Index query_stride = 0;
  Index key_stride = 0;

  S& operator()(Index query, Index key) const {
    return data[query * query_stride + key * key_stride];
  }
  PairMatrix from(Index query, Index key = 0) const {
    return {data + query * query_stride + key * key_stride, query_stride, key_stride};
  }

  /// With one row for each key, where the query stride is 1.
  Rows<S> by_key() const { return {data, key_stride}; }

  /// With one row for each query, where the key stride is 1.
  Rows<S> by_query() const { return {data, query_stride}; }

  /// Whichever of the two it has.
  Rows<S> rows() const { return key_stride == 1 ? by_query() : by_key(); }
};

}  // namespace posenc::detail
