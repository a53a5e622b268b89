// Pools whose pages come in no order, as after long use.
#pragma once

#include "means.hpp"

namespace test {

// It has room for twice the shape's tokens. Its pages hold NaN.
template <class T>
pe::PagedKvCache<T> used_pool(pe::Shape shape, const pe::PagedKvCacheOptions& options) {
  const Index size = options.page_size, pages = 2 * (shape.tokens / size + 2);
  pe::PagedKvCache<T> pool({1, shape.heads, pages * size, shape.dim}, options);
  const Tensor<float> k({1, shape.heads, size, shape.dim}, not_a_number);
  const Tensor<float> v({1, shape.heads, size, options.value_dim.value_or(shape.dim)},
                        not_a_number);
  std::vector<Index> ids;
  Random random(1);
  for (Index id = 0; id < pages; ++id) {
    pool.append(only(id, size), k.view(), v.view(), pe::NoEncoding{});
    ids.insert(ids.begin() + random.between(0, id), id);
  }
  for (const Index id : ids) pool.remove(id);
  return pool;
}

}  // namespace test
