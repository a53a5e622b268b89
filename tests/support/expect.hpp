// Assertions on arrays.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include <gtest/gtest.h>

#include "tensor.hpp"

namespace test {

// What rounding may cost a result of about 1: sums of some thousand terms in float and double,
// and one unit in the last place of the 16-bit types.
template <class T>
inline constexpr double tolerance = std::is_same_v<T, double>        ? 1e-11
                                    : std::is_same_v<T, float>       ? 2e-5
                                    : std::is_same_v<T, Eigen::half> ? 1e-3
                                                                     : 8e-3;

// Each error is at most `allowed` times max(1, |expected|). NaN never passes.
inline testing::AssertionResult close(const Vector& actual, const Vector& expected,
                                      double allowed) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]) / std::max(1.0, std::abs(expected[i]));
    if (actual[i] != expected[i] && !(error <= allowed))
      return testing::AssertionFailure() << "element " << i << " of " << actual.size() << " is "
                                         << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

template <class T>
testing::AssertionResult close(const Tensor<T>& actual, const Vector& expected,
                               double allowed = tolerance<T>) {
  return close(actual.values(), expected, allowed);
}

template <class T, class U>
testing::AssertionResult close(const Tensor<T>& actual, const Tensor<U>& expected,
                               double allowed = tolerance<T>) {
  return close(actual.values(), expected.values(), allowed);
}

// The root of the errors' mean square, over that of the expected values.
template <class T, class U>
double relative_error(const Tensor<T>& actual, const Tensor<U>& expected) {
  double errors = 0, squares = 0;
  for (std::size_t i = 0; i < expected.data.size(); ++i) {
    const auto wanted = double(expected.data[i]), error = double(actual.data[i]) - wanted;
    errors += error * error;
    squares += wanted * wanted;
  }
  return std::sqrt(errors / squares);
}

template <class T>
bool same_bits(const Tensor<T>& a, const Tensor<T>& b) {
  return a.data.size() == b.data.size() &&
         std::memcmp(a.data.data(), b.data.data(), a.data.size() * sizeof(T)) == 0;
}

}  // namespace test
