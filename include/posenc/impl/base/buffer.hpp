// A head-major tensor that owns its memory and starts on a cache line. The memory is not cleared,
// so the system gives it pages only as it is written.
#pragma once

#include <cstring>
#include <memory>

#include "posenc/core/view.hpp"
#include "posenc/detail/memory.hpp"

namespace posenc::detail {

template <class T>
class Buffer {
 public:
  Buffer() = default;

  explicit Buffer(const Shape& shape) {
    require_shape("the cache", shape);
    const Index values = shape.empty() ? 0 : shape.batch * shape.heads * shape.tokens * shape.dim;
    lines_.reset(new Line[static_cast<std::size_t>(ceil_div(values, line_values<T>))]);
    view_ = head_major(reinterpret_cast<T*>(lines_.get()), shape);
  }

  const View<T>& view() const { return view_; }

  /// Copies `count` tokens in every head of one row of the batch, from a buffer of the same width.
  void copy_tokens(const Buffer& from, Index batch, Index from_token, Index to_token,
                   Index count) const {
    const auto bytes = static_cast<std::size_t>(count * view_.shape().dim) * sizeof(T);
    if (bytes == 0) return;
    for (Index head = 0; head < view_.shape().heads; ++head) {
      std::memcpy(static_cast<void*>(view_.row(batch, head, to_token)),
                  from.view_.row(batch, head, from_token), bytes);
    }
  }

 private:
  struct alignas(cache_line) Line {
    std::byte bytes[cache_line];
  };

  std::unique_ptr<Line[]> lines_;
  View<T> view_;
};

}  // namespace posenc::detail
