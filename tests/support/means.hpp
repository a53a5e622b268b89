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

// A step of one chunk.
inline std::vector<pe::Chunk> only(std::int64_t sequence, Index tokens) {
  return {{sequence, tokens}};
}

template <class T>
void feed(pe::PagedKvCache<T>& cache, std::int64_t sequence, const Vector& values,
          const pe::AppendOptions& options = {}) {
  cache.append(only(sequence, std::ssize(values)), column(Vector(values.size())).view(),
               column(values).view(), pe::NoEncoding{}, options);
}

template <class T>
Tensor<float> means(const pe::PagedKvCache<T>& cache, const std::vector<pe::Chunk>& step,
                    const pe::Mask& mask = pe::Mask::causal()) {
  Vector zeros;
  for (const pe::Chunk& chunk : step) zeros.resize(zeros.size() + chunk.tokens);
  Tensor<float> out = column(zeros);
  pe::attention(column(zeros).view(), cache, step, out.view(), pe::NoEncoding{}, {.mask = mask});
  return out;
}

template <class T>
Tensor<float> means(const pe::KvCache<T>& cache, Index queries, const pe::Mask& mask = {}) {
  Tensor<float> out = column(Vector(queries));
  pe::attention(column(Vector(queries)).view(), cache, out.view(), pe::NoEncoding{},
                {.mask = mask});
  return out;
}

}  // namespace test
