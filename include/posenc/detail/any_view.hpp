// A View whose storage type is known only at run time, so that one kernel serves every type.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "posenc/core/view.hpp"
#include "posenc/detail/leaves.hpp"

namespace posenc::detail {

/// Saved caches hold these numbers.
enum class Format { float32 = 1, float64, float16, bfloat16, int8 };

template <CacheStorage T>
inline constexpr Format format_of = std::same_as<const T, const float>         ? Format::float32
                                    : std::same_as<const T, const double>      ? Format::float64
                                    : std::same_as<const T, const Eigen::half> ? Format::float16
                                    : std::same_as<T, Int8>                    ? Format::int8
                                                                               : Format::bfloat16;

template <class S>
struct Int8Loops {
  decltype(&simd::hadamard_rows<S>) rotate;
  decltype(&simd::split_bytes<S>) split;
  decltype(&simd::write_int8<S>) write;
};

/// Only a program that uses Int8 compiles its loops.
struct Int8Codec : Int8Loops<float>, Int8Loops<double> {};

template <std::same_as<Int8> T>
inline constexpr Int8Codec codec_of = {
    {&simd::hadamard_rows<float>, &simd::split_bytes<float>, &simd::write_int8<float>},
    {&simd::hadamard_rows<double>, &simd::split_bytes<double>, &simd::write_int8<double>}};

/// The first of some consecutive tokens in a tensor.
struct Location {
  Index batch = 0;
  Index head = 0;
  Index token = 0;
};

class AnyView {
 public:
  AnyView() = default;

  /// Only tensors made from writable views are ever written. One of Int8 only names its type and
  /// shape: see impl/storage.
  template <CacheStorage T>
  AnyView(const View<T>& view)
      : data_(const_cast<std::remove_const_t<T>*>(view.data())),
        shape_(view.shape()),
        strides_(view.strides()),
        format_(format_of<T>),
        element_size_(sizeof(T)) {
    if constexpr (!StorageScalar<T>) codec_ = &codec_of<T>;
  }

  /// Dense rows in the same storage type. A head may have room for more tokens than it has.
  AnyView like(void* data, const Shape& shape, Index room = 0) const {
    AnyView other = *this;
    const Index head = std::max(room, shape.tokens) * shape.dim;
    other.data_ = data;
    other.shape_ = shape;
    other.strides_ = {shape.heads * head, head, shape.dim};
    return other;
  }

  Index row_bytes() const { return shape_.dim * element_size_; }

  /// The same values, repeated along each axis whose extent is 1.
  AnyView broadcast() const {
    AnyView other = *this;
    if (shape_.batch == 1) other.strides_.batch = 0;
    if (shape_.heads == 1) other.strides_.head = 0;
    if (shape_.tokens == 1) other.strides_.token = 0;
    return other;
  }

  /// The same rows, with only some of their columns.
  AnyView columns(Range some) const {
    AnyView other = *this;
    other.data_ = address({}) + some.begin * element_size_;
    other.shape_.dim = some.size();
    return other;
  }

  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  Format format() const { return format_; }
  Index element_size() const { return element_size_; }
  const Int8Codec* codec() const { return codec_; }

  template <class T>
  bool holds() const {
    return format_ == format_of<T>;
  }

  std::byte* address(Location place) const {
    return static_cast<std::byte*>(data_) +
           element_size_ * (place.batch * strides_.batch + place.head * strides_.head +
                            place.token * strides_.token);
  }

  template <class T>
  Rows<T> rows(Location place) const {
    return {reinterpret_cast<T*>(address(place)), strides_.token};
  }

  template <class S>
  void read(Location place, Index count, Rows<S> to) const {
    read_rows(address(place), strides_.token, count, to);
  }

  template <class S>
  void write(Location place, Index count, Rows<S> from) const {
    write_rows(address(place), strides_.token, count, from);
  }

  /// Several heads, whose rows follow one another in `to`. A single token takes a single loop.
  template <class S>
  void read(Location place, Index heads, Index count, Rows<S> to) const {
    if (count == 1) return read_rows(address(place), strides_.head, heads, to);
    for (Index i = 0; i < heads; ++i, ++place.head) read(place, count, to.from(i * count));
  }

  template <class S>
  void write(Location place, Index heads, Index count, Rows<S> from) const {
    if (count == 1) return write_rows(address(place), strides_.head, heads, from);
    for (Index i = 0; i < heads; ++i, ++place.head) write(place, count, from.from(i * count));
  }

  /// How many of these tokens simd::transpose can use where they lie, as it moves whole squares.
  template <class S>
  Index in_whole_squares(Index count) const {
    return holds<S>() && shape_.dim % line_values<S> == 0 ? count / line_values<S> * line_values<S>
                                                          : 0;
  }

  void look_ahead(Location place, Index count, Lookahead& ahead) const {
    ahead.add(address(place), strides_.token * element_size_, count, row_bytes());
  }

  /// One value, exactly. It is slow.
  double value(Location place, Index channel) const {
    double found = 0;
    with_type(
        [&]<class T>(T*) { found = static_cast<double>(rows<const T>(place).data[channel]); });
    return found;
  }

  void set_zero(Location place, Index count) const {
    for (; count > 0; --count, ++place.token) {
      std::fill_n(address(place), row_bytes(), std::byte{0});
    }
  }

 private:
  template <class S>
  EIGEN_DONT_INLINE void read_rows(const std::byte* first, Index stride, Index count,
                                   Rows<S> to) const {
    with_type([&]<class T>(T*) {
      simd::convert_rows<T>({reinterpret_cast<const T*>(first), stride}, to, count, shape_.dim);
    });
  }

  template <class S>
  EIGEN_DONT_INLINE void write_rows(std::byte* first, Index stride, Index count,
                                    Rows<S> from) const {
    with_type([&]<class T>(T*) {
      simd::convert_rows<S, T>(from, {reinterpret_cast<T*>(first), stride}, count, shape_.dim);
    });
  }

  template <class Visit>
  void with_type(const Visit& visit) const {
    if (holds<float>()) return visit(static_cast<float*>(nullptr));
    if (holds<double>()) return visit(static_cast<double*>(nullptr));
    if (holds<Eigen::half>()) return visit(static_cast<Eigen::half*>(nullptr));
    visit(static_cast<Eigen::bfloat16*>(nullptr));
  }

  void* data_ = nullptr;
  Shape shape_;
  Strides strides_{0, 0, 0};
  Format format_ = Format::float32;
  Index element_size_ = 0;
  const Int8Codec* codec_ = nullptr;
};

}  // namespace posenc::detail
