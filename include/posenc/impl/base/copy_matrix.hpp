// Copies a matrix from one storage order to the other.
#pragma once

#include "posenc/detail/matrix_rows.hpp"

namespace posenc::detail {

/// Goes in bands of columns, so that both sides use all of each cache line that they touch.
template <class T>
void copy_matrix(StridedMatrix<const T> from, StridedMatrix<T> to, Index rows, Index columns) {
  constexpr Index band = 8;
  for (Index first = 0; first < columns; first += band) {
    const Index last = std::min(first + band, columns);
    for (Index row = 0; row < rows; ++row) {
      for (Index c = first; c < last; ++c) {
        to.data[row * to.row_stride + c * to.column_stride] =
            from.data[row * from.row_stride + c * from.column_stride];
      }
    }
  }
}

}  // namespace posenc::detail
