// From NumPy's arrays and torch's tensors to views, without a copy.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <span>
#include <type_traits>

#include "posenc/posenc.hpp"

namespace binding {

namespace nb = nanobind;
namespace pe = posenc;
using nb::literals::operator""_a;
using pe::Index;
using pe::Position;

using Input = nb::ndarray<nb::ro, nb::device::cpu>;
using Output = nb::ndarray<nb::device::cpu>;

template <class T>
constexpr nb::dlpack::dtype dtype_of() {
  using Code = nb::dlpack::dtype_code;
  if constexpr (std::is_same_v<T, Eigen::half>)
    return {std::uint8_t(Code::Float), 16, 1};
  else if constexpr (std::is_same_v<T, Eigen::bfloat16>)
    return {std::uint8_t(Code::Bfloat), 16, 1};
  else
    return nb::dtype<T>();
}

template <class T, class Array>
bool holds(const Array& array) {
  return array.dtype() == dtype_of<std::remove_const_t<T>>();
}

template <class T, class Array>
pe::View<T> view_of(const Array& array, const char* name) {
  pe::require(holds<T>(array), name, " must have the same dtype as the call's other tensors");
  pe::require(array.ndim() == 4, name, " has ", array.ndim(),
              " axes, but must be [batch, heads, tokens, dim]");
  const auto size = [&](std::size_t axis) { return static_cast<Index>(array.shape(axis)); };
  const auto stride = [&](std::size_t axis) { return size(axis) > 1 ? array.stride(axis) : 0; };
  pe::require(size(3) <= 1 || array.size() == 0 || array.stride(3) == 1, name,
              " must be contiguous in its last axis");
  return {static_cast<T*>(array.data()),
          {size(0), size(1), size(2), size(3)},
          {stride(0), stride(1), stride(2)}};
}

template <class T, class Array>
std::span<T> span_of(const Array& array, const char* name) {
  pe::require(holds<T>(array), name, " has the wrong dtype");
  pe::require(array.data() != nullptr || array.size() == 0, name, " has no memory");
  std::int64_t stride = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0 && array.size() > 0;) {
    pe::require(array.shape(axis) == 1 || array.stride(axis) == stride, name,
                " must be contiguous");
    stride *= static_cast<std::int64_t>(array.shape(axis));
  }
  return {static_cast<T*>(array.data()), array.size()};
}

template <class S>
Eigen::Map<const pe::RowMatrix<S>> map_of(const Input& table) {
  pe::require(table.ndim() == 2, "a table has ", table.ndim(), " axes, but must have 2");
  return Eigen::Map<const pe::RowMatrix<S>>(span_of<const S>(table, "a table").data(),
                                            static_cast<Index>(table.shape(0)),
                                            static_cast<Index>(table.shape(1)));
}

template <class S>
pe::RowMatrix<S> matrix_of(const Input& table) {
  return map_of<S>(table);
}

/// From an array that has a single axis, or only one that is longer than 1, as nn.Linear(1, n) has.
template <class S>
pe::RowMatrix<S> row_of(const Input& table, const char* name) {
  const std::span values = span_of<const S>(table, name);
  bool is_flat = values.size() == 1;
  for (std::size_t axis = 0; axis < table.ndim(); ++axis)
    is_flat |= table.shape(axis) == values.size();
  pe::require(is_flat, name, " has ", table.ndim(), " axes, but must have 1");
  return Eigen::Map<const pe::RowMatrix<S>>(values.data(), 1, std::ssize(values));
}

/// Calls use(T{}) with the array's type, of those whose sums are formed in S.
template <class S, class Array, class Use>
void with_type(const Array& array, const Use& use) {
  if (holds<S>(array)) return use(S{});
  if constexpr (std::is_same_v<S, float>) {
    if (holds<Eigen::half>(array)) return use(Eigen::half{});
    if (holds<Eigen::bfloat16>(array)) return use(Eigen::bfloat16{});
  }
  throw pe::Error("a tensor must be float32, float64, float16 or bfloat16");
}

inline pe::AnyTensor any_tensor(const Input& array, const char* name) {
  pe::AnyTensor tensor;
  if (holds<double>(array)) return view_of<const double>(array, name);
  with_type<float>(array, [&]<class T>(T) { tensor = view_of<const T>(array, name); });
  return tensor;
}

}  // namespace binding
