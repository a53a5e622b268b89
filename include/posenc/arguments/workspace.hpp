// Scratch memory that calls can reuse, one call at a time. It grows when a call needs more.
//
//   Workspace workspace(workspace_size(q, k, v, encoding, options));
//   options.workspace = &workspace;  // Now attention allocates nothing.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "posenc/detail/base/arena.hpp"

namespace posenc {

class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(std::size_t bytes) { reserve(bytes); }

  /// In bytes.
  std::size_t size() const { return memory_ ? size_ : 0; }

  void reserve(std::size_t bytes) {
    if (memory_ && bytes <= size_) return;
    require(bytes <= detail::max_elements, "Workspace: ", bytes, " bytes is too many");
    memory_.reset();
    memory_.reset(new std::byte[bytes + detail::cache_line]);  // Untouched until it is used.
    size_ = bytes;
  }

 private:
  friend detail::Arena arena_of(Workspace& self, Index bytes) {
    self.reserve(static_cast<std::size_t>(bytes));
    void* start = self.memory_.get();
    std::size_t room = self.size_ + detail::cache_line;
    return detail::Arena(
        static_cast<std::byte*>(std::align(detail::cache_line, self.size_, start, room)));
  }

  std::unique_ptr<std::byte[]> memory_;
  std::size_t size_ = 0;
};

}  // namespace posenc
