// Lets the calls take Eigen matrices in any storage order.
#pragma once

#include <algorithm>
#include <memory>

#include "posenc/core/view.hpp"

namespace posenc::detail {

template <class T>
struct StridedMatrix {
  T* data = nullptr;
  Index row_stride = 0;
  Index column_stride = 0;
};

template <class T>
void copy_matrix(StridedMatrix<const T> from, StridedMatrix<T> to, Index rows, Index columns);

/// A matrix or expression with contiguous rows: the matrix itself if it has them, and else a copy.
template <class T>
class MatrixRows {
 public:
  template <class M>
  explicit MatrixRows(const M& matrix) : rows_(matrix.rows()), columns_(matrix.cols()) {
    if constexpr ((M::Flags & Eigen::DirectAccessBit) == 0) {
      copy(matrix.eval());
    } else if (M::IsRowMajor && matrix.innerStride() == 1) {
      data_ = const_cast<T*>(matrix.data());  // Written only for a matrix that is writable.
      stride_ = matrix.outerStride();
    } else {
      copy(matrix);
    }
  }

  View<T> view(Index heads) const { return view_of_rows(data_, rows_, columns_, stride_, heads); }

  /// Makes changes to the view reach the matrix.
  template <class M>
  void write_back(M& matrix) const {
    if (!copy_) return;
    copy_matrix<T>({data_, stride_, 1}, {matrix.data(), matrix.rowStride(), matrix.colStride()},
                   rows_, columns_);
  }

 private:
  template <class M>
  void copy(const M& matrix) {
    copy_.reset(new T[static_cast<std::size_t>(rows_ * columns_)]);
    data_ = copy_.get();
    stride_ = columns_;
    copy_matrix<T>({matrix.data(), matrix.rowStride(), matrix.colStride()}, {data_, stride_, 1},
                   rows_, columns_);
  }

  Index rows_;
  Index columns_;
  T* data_ = nullptr;
  Index stride_ = 0;
  std::unique_ptr<T[]> copy_;
};

template <class M>
MatrixRows(const M&) -> MatrixRows<typename M::Scalar>;

}  // namespace posenc::detail
