// From posenc_tensor to the views and arrays of the C++ library.
#pragma once

#include <vector>

#include "c/src/boundary.hpp"

namespace posenc::c {

template <class T>
inline constexpr std::int32_t type_of = std::same_as<T, float>             ? POSENC_FLOAT32
                                        : std::same_as<T, Eigen::half>     ? POSENC_FLOAT16
                                        : std::same_as<T, Eigen::bfloat16> ? POSENC_BFLOAT16
                                        : std::same_as<T, std::int32_t>    ? POSENC_INT32
                                        : std::same_as<T, std::int64_t>    ? POSENC_INT64
                                                                           : POSENC_INT8;

/// Returns use(a null pointer to T), for the listed T that has this number.
template <class T, class... Others, class Use>
auto with_type(std::int64_t type, const char* name, const Use& use) {
  if constexpr (sizeof...(Others) > 0) {
    if (type != type_of<T>) return with_type<Others...>(type, name, use);
  }
  constexpr const char* names[] = {"float32", "float16", "bfloat16", "int8", "int32", "int64"};
  require(type > 0 && type <= std::ssize(names), name, " has the unknown type ", type);
  require(type == type_of<T>, name, " cannot be of ", names[type - 1]);
  return use(static_cast<T*>(nullptr));
}

/// Calls use(a View of one of the listed types).
template <class... Types, class Use>
auto with_view(const posenc_tensor* given, const char* name, const Use& use) {
  const posenc_tensor tensor = current(given, name);
  const auto [batch, heads, tokens, dim] = tensor.shape;
  const Shape shape{batch, heads, tokens, dim};
  detail::require_shape(name, shape);
  require(tensor.data != nullptr || shape.empty(), "the data of ", name, " is null");
  require(tensor.strides[3] == 1 || dim <= 1 || shape.empty(), "the last stride of ", name, " is ",
          tensor.strides[3], ", but must be 1");
  return with_type<Types...>(tensor.type, name, [&]<class T>(T*) {
    require(detail::address_of(tensor.data) % Index{alignof(T)} == 0, "the data of ", name,
            " is not aligned for its type");
    return use(View<T>(static_cast<T*>(const_cast<void*>(tensor.data)), shape,
                       {tensor.strides[0], tensor.strides[1], tensor.strides[2]}));
  });
}

template <class Result = detail::AnyView>
Result reals(const posenc_tensor* given, const char* name) {
  return with_view<float, Eigen::half, Eigen::bfloat16>(
      given, name, [](const auto& view) { return Result(view); });
}

inline void require_matrix(const Shape& shape, const char* name) {
  require(shape.batch == 1 && shape.heads == 1, name, " has the shape ", shape,
          ", but must be a matrix, with one batch and one head");
}

/// Calls use(the values of a dense matrix, its rows, its columns).
template <class... Types, class Use>
auto with_matrix(const posenc_tensor* given, const char* name, const Use& use) {
  return with_view<Types...>(given, name, [&]<class T>(const View<T>& view) {
    const Shape& shape = view.shape();
    require_matrix(shape, name);
    require(shape.tokens <= 1 || shape.empty() || view.strides().token == shape.dim, "the rows of ",
            name, " must follow one another, with no gap");
    const auto count = static_cast<std::size_t>(shape.tokens * shape.dim);
    return use(std::span<const T>(view.data(), count), shape.tokens, shape.dim);
  });
}

inline Integers integers(const posenc_tensor* given, const char* name) {
  return with_matrix<std::int32_t, std::int64_t>(
      given, name, [](auto values, Index, Index) { return Integers(values); });
}

/// A matrix's rows are the batch, and each has all the axes. Null gives the default.
inline Positions positions_of(const posenc_tensor* given, const char* name, Index axes) {
  if (!given) return {};
  return with_matrix<std::int32_t, std::int64_t, float>(
      given, name, [&](auto ids, Index rows, Index) {
        return Positions::ids(ids, {.batch = rows, .axes = axes});
      });
}

inline std::vector<RowMatrix<float>> tables_of(const posenc_tensor* const* list,
                                               std::size_t count) {
  std::vector<RowMatrix<float>> tables;
  for (const posenc_tensor* given : required(list, count, "the list of tables")) {
    const detail::AnyView table = reals(given, "a table");
    const Shape& shape = table.shape();
    require_matrix(shape, "a table");
    tables.emplace_back(shape.tokens, shape.dim);
    if (!shape.empty())
      table.read({}, shape.tokens, detail::Rows<float>{tables.back().data(), shape.dim});
  }
  return tables;
}

}  // namespace posenc::c
