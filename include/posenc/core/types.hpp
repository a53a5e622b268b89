// The integer and matrix types that the whole library shares.
#pragma once

#include "posenc/platform/standard.hpp"

#include <Eigen/Core>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "posenc/platform/arithmetic.hpp"

namespace posenc {

static_assert(
    sizeof(Eigen::Index) == 8,
    "posenc needs EIGEN_DEFAULT_DENSE_INDEX_TYPE to have 64 bits, and so a 64-bit target");

/// A size, or a token's place in its sequence. Masks go by index. It is Eigen's own index; the
/// other type only keeps the error above from being followed by many more.
using Index = std::conditional_t<sizeof(Eigen::Index) == 8, Eigen::Index, std::int64_t>;

/// Where a token stands for an encoding, or a distance (key minus query) between two such places.
using Position = std::int64_t;

/// Positions lie within plus or minus this.
inline constexpr Position max_position = Position{1} << 32;

/// The most channels or heads that an encoding is built for.
inline constexpr Index max_dim = Index{1} << 20;

/// A closed range of positions or distances.
struct Interval {
  Position min = 0;
  Position max = 0;
};

template <class T>
using RowMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A type that sums are formed in.
template <class T>
concept ComputeScalar = std::same_as<T, float> || std::same_as<T, double>;

/// A type that tensors are stored in.
template <class T>
concept StorageScalar = ComputeScalar<std::remove_const_t<T>> ||
    std::same_as<const T, const Eigen::half> || std::same_as<const T, const Eigen::bfloat16>;

/// Stands for a cache's 8-bit format: a byte for each channel, and a scale for each token and head.
enum class Int8 : std::int8_t {};

/// A type that a cache is stored in.
template <class T>
concept CacheStorage = StorageScalar<T> || std::same_as<T, Int8>;

namespace detail {

constexpr Index ceil_div(Index n, Index step) { return (n + step - 1) / step; }
constexpr Index round_up(Index n, Index step) { return ceil_div(n, step) * step; }

/// The half-open range of indices [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
};

}  // namespace detail
}  // namespace posenc
