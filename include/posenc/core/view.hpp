// A borrowed tensor of batch x heads x tokens x dim, whose last axis is contiguous.
//
//   auto q = head_major(data, {.heads = 32, .tokens = n, .dim = 128});
//   View<float> v(data, {.heads = 8, .tokens = n, .dim = 128}, {.head = 128, .token = width});
#pragma once

#include <ostream>

#include "posenc/core/error.hpp"

namespace posenc {

struct Shape {
  Index batch = 1;
  Index heads = 1;
  Index tokens = 0;
  Index dim = 0;

  constexpr bool empty() const { return batch == 0 || heads == 0 || tokens == 0 || dim == 0; }
  friend bool operator==(const Shape&, const Shape&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    return out << "{batch " << shape.batch << ", heads " << shape.heads << ", tokens "
               << shape.tokens << ", dim " << shape.dim << "}";
  }
};

/// In elements. A stride of 0 repeats an input, and one may be left out where its extent is 1.
struct Strides {
  static constexpr Index left_out = std::numeric_limits<Index>::min();

  Index batch = left_out;
  Index head = left_out;
  Index token = left_out;
};

namespace detail {

EIGEN_DONT_INLINE inline void require_shape(const char* name, const Shape& shape) {
  require(shape.batch >= 0 && shape.heads >= 0 && shape.tokens >= 0 && shape.dim >= 0, name,
          ": the shape ", shape, " has a negative extent");
  checked_product(name, {shape.dim, shape.tokens, shape.heads, shape.batch});
  checked_product(name, {shape.batch, shape.heads, shape.tokens});
  checked_product(name, {shape.dim, shape.heads});
}

inline Index checked_stride(const char* axis, Index extent, Index stride) {
  if (extent <= 1) return stride == Strides::left_out ? 0 : stride;
  require(stride != Strides::left_out, "View: the ", axis, " stride is left out, but an extent of ",
          extent, " needs one");
  require(stride >= 0, "View: the ", axis, " stride is ", stride, ", but must not be negative");
  checked_product("View", {extent, stride});
  return stride;
}

}  // namespace detail

/// T is float, double, Eigen::half or Eigen::bfloat16, and const for a read-only view.
template <class T>
class View {
 public:
  View() = default;

  /// No extent or stride is negative.
  View(T* data, Shape shape, Strides strides) : data_(data), shape_(shape) {
    detail::require_shape("View", shape);
    if (shape.empty()) return;
    require(data != nullptr, "View: the data is null, but the shape is ", shape);
    strides_ = {detail::checked_stride("batch", shape.batch, strides.batch),
                detail::checked_stride("head", shape.heads, strides.head),
                detail::checked_stride("token", shape.tokens, strides.token)};
  }

  /// A writable view converts to a read-only one.
  template <class Writable>
  requires std::same_as<const Writable, T> View(const View<Writable>& other)
      : data_(other.data()), shape_(other.shape()), strides_(other.strides()) {}

  T* data() const { return data_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }

  /// The `dim` values of one token in one head. The indices must lie within the shape.
  T* row(Index batch, Index head, Index token) const {
    return data_ + batch * strides_.batch + head * strides_.head + token * strides_.token;
  }

  /// The `count` tokens that start at `first`.
  View tokens(Index first, Index count) const {
    require_part("tokens", first, count, shape_.tokens);
    return {row(0, 0, first), {shape_.batch, shape_.heads, count, shape_.dim}, strides_};
  }

  /// The `count` sequences of the batch that start at `first`.
  View batch(Index first, Index count) const {
    require_part("sequences", first, count, shape_.batch);
    return {row(first, 0, 0), {count, shape_.heads, shape_.tokens, shape_.dim}, strides_};
  }

  /// The `count` heads that start at `first`.
  View heads(Index first, Index count) const {
    require_part("heads", first, count, shape_.heads);
    return {row(0, first, 0), {shape_.batch, count, shape_.tokens, shape_.dim}, strides_};
  }

 private:
  static void require_part(const char* axis, Index first, Index count, Index extent) {
    require(first >= 0 && count >= 0 && first <= extent - count, "View: ", count, " ", axis,
            " from ", first, " were asked for, but it has ", extent);
  }

  T* data_ = nullptr;
  Shape shape_;
  Strides strides_{0, 0, 0};
};

/// Dense data laid out as [batch][head][token][dim].
template <class T>
View<T> head_major(T* data, Shape shape) {
  detail::require_shape("head_major", shape);
  const Index head = shape.tokens * shape.dim;
  return {data, shape, {.batch = shape.heads * head, .head = head, .token = shape.dim}};
}

/// Dense data laid out as [batch][token][head][dim].
template <class T>
View<T> token_major(T* data, Shape shape) {
  detail::require_shape("token_major", shape);
  const Index token = shape.heads * shape.dim;
  return {data, shape, {.batch = shape.tokens * token, .head = shape.dim, .token = token}};
}

namespace detail {

template <class T>
View<T> view_of_rows(T* data, Index rows, Index columns, Index stride, Index heads) {
  require(heads > 0 && columns % heads == 0, "view: ", columns, " columns do not divide into ",
          heads, " heads");
  const Index dim = columns / heads;
  return {data, {.heads = heads, .tokens = rows, .dim = dim}, {.head = dim, .token = stride}};
}

}  // namespace detail

/// A row-major Eigen matrix, map or block of tokens x (heads * dim).
template <class Matrix>
auto view(Matrix&& matrix, Index heads = 1) {
  using Plain = std::remove_cvref_t<Matrix>;
  static_assert(Plain::IsRowMajor, "posenc::view needs a row-major matrix, such as RowMatrix");
  static_assert(std::is_lvalue_reference_v<Matrix> ||
                    !std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
                "posenc::view of a temporary matrix would dangle");
  require(matrix.innerStride() == 1, "view: the inner stride is ", matrix.innerStride(),
          ", but must be 1");
  return detail::view_of_rows(matrix.data(), matrix.rows(), matrix.cols(), matrix.outerStride(),
                              heads);
}

}  // namespace posenc
