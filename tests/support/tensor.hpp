// Owned test data behind posenc's views, and seeded ways to fill it.
#pragma once

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include <posenc/posenc.hpp>

namespace test {

namespace pe = posenc;
using pe::Index;
using pe::Position;
using Vector = std::vector<double>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// Draws the same numbers with every standard library, which <random>'s distributions do not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  Index between(Index low, Index high) {
    return low + static_cast<Index>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(Index count) { return between(1, count) == 1; }
  Index pick(std::initializer_list<Index> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  // In [-2, 2], and exact in half and bfloat16, so that every type holds the same inputs.
  double value() { return static_cast<double>(between(-128, 128)) / 64; }

 private:
  std::mt19937_64 engine_;
};

// Calls visit(batch, head, token) for each row of a shape.
template <class Visit>
void for_each_row(const pe::Shape& shape, Visit visit) {
  for (Index b = 0; b < shape.batch; ++b)
    for (Index h = 0; h < shape.heads; ++h)
      for (Index t = 0; t < shape.tokens; ++t) visit(b, h, t);
}

// A dense [batch][head][token][dim] array.
template <class T>
struct Tensor {
  pe::Shape shape;
  std::vector<T> data;

  explicit Tensor(pe::Shape extents, double fill = 0)
      : shape(extents), data(shape.batch * shape.heads * shape.tokens * shape.dim, T(fill)) {}
  // Repeats `values` until the tensor is full.
  Tensor(pe::Shape extents, const Vector& values) : Tensor(extents) {
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = T(values[i % values.size()]);
  }

  T* row(Index b, Index h, Index t) { return data.data() + offset(b, h, t); }
  const T* row(Index b, Index h, Index t) const { return data.data() + offset(b, h, t); }
  Vector values() const { return {data.begin(), data.end()}; }
  Vector values(Index b, Index h, Index t) const {
    return {row(b, h, t), row(b, h, t) + shape.dim};
  }
  void set(Index b, Index h, Index t, const Vector& values) {
    for (Index d = 0; d < shape.dim; ++d) row(b, h, t)[d] = T(values[d % values.size()]);
  }

  pe::View<T> view() { return pe::head_major(data.data(), shape); }
  pe::View<const T> view() const { return pe::head_major(data.data(), shape); }

  // A copy of `count` tokens of every sequence and head.
  Tensor tokens(Index first, Index count) const {
    return part({shape.batch, shape.heads, count, shape.dim}, 0, 0, first);
  }
  // A copy of the block of the given extents that starts at (batch, head, token).
  Tensor part(pe::Shape extents, Index batch, Index head, Index token) const {
    Tensor result(extents);
    for_each_row(extents, [&](Index b, Index h, Index t) {
      result.set(b, h, t, values(batch + b, head + h, token + t));
    });
    return result;
  }
  template <class Other>
  Tensor<Other> cast() const {
    return {shape, values()};
  }

 private:
  Index offset(Index b, Index h, Index t) const {
    return ((b * shape.heads + h) * shape.tokens + t) * shape.dim;
  }
};

template <class T>
Tensor<T> random_tensor(pe::Shape shape, Random& random) {
  Tensor<T> result(shape);
  for (T& x : result.data) x = T(random.value());
  return result;
}

inline Eigen::MatrixXd random_matrix(Index rows, Index columns, Random& random) {
  Eigen::MatrixXd result(rows, columns);
  for (Index i = 0; i < result.size(); ++i) result.data()[i] = random.value();
  return result;
}

// One token of one head.
template <class T = float>
Tensor<T> token(const Vector& values) {
  return {{.tokens = 1, .dim = std::ssize(values)}, values};
}

}  // namespace test
