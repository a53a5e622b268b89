// A zeroed head-major tensor that owns its memory and starts on a cache line.
#pragma once

#include <vector>

#include "posenc/core/view.hpp"
#include "posenc/detail/base/memory.hpp"

namespace posenc::detail {

template <class T>
class Buffer {
 public:
  explicit Buffer(const Shape& shape) : shape_(shape) {
    require_shape("KvCache", shape);
    const Index bytes =
        shape.empty() ? 0 : shape.batch * shape.heads * shape.tokens * shape.dim * Index{sizeof(T)};
    lines_.resize(static_cast<std::size_t>(ceil_div(bytes, cache_line)));
  }

  View<T> view() { return head_major(reinterpret_cast<T*>(lines_.data()), shape_); }
  View<const T> view() const {
    return head_major(reinterpret_cast<const T*>(lines_.data()), shape_);
  }

 private:
  struct alignas(cache_line) Line {
    std::byte bytes[cache_line];
  };

  Shape shape_;
  std::vector<Line> lines_;
};

}  // namespace posenc::detail
