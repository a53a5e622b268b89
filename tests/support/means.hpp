// Calls with one head of width 1 and zero queries and keys, whose outputs are means of the values
// seen.
#pragma once

#include "expect.hpp"

namespace test {

template <class T = float>
Tensor<T> column(const Vector& values) {
  return {{.tokens = std::ssize(values), .dim = 1}, values};
}

template <class T>
void feed(pe::KvCache<T>& cache, const Vector& values) {
  cache.append(column(Vector(values.size())).view(), column(values).view(), pe::NoEncoding{});
}

template <class T>
Tensor<float> means(const pe::KvCache<T>& cache, Index queries, const pe::Mask& mask = {}) {
  Tensor<float> out = column(Vector(queries));
  pe::attention(column(Vector(queries)).view(), cache, out.view(), pe::NoEncoding{},
                {.mask = mask});
  return out;
}

}  // namespace test
