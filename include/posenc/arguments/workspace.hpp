// Scratch memory that calls can reuse, one call at a time. It grows when a call needs more. A call
// that finds it in use allocates its own.
//
//   Workspace workspace(workspace_size(q, k, v, encoding, options));
//   options.workspace = &workspace;  // Now attention allocates nothing.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "posenc/detail/arena.hpp"

namespace posenc {

namespace detail {

class Scratch;

}  // namespace detail

class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(std::size_t bytes) { reserve(bytes); }

  Workspace(Workspace&& other) noexcept { *this = std::move(other); }
  Workspace& operator=(Workspace&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = other.size_;
    return *this;
  }

  /// In bytes.
  std::size_t size() const { return memory_ ? size_ : 0; }

  /// Grows to at least this size, and never shrinks.
  void reserve(std::size_t bytes) {
    if (memory_ && bytes <= size_) return;
    require(bytes <= detail::max_elements, "Workspace: ", bytes, " bytes is too many");
    memory_.reset();
    memory_.reset(new std::byte[bytes + detail::cache_line]);  // Untouched until it is used.
    size_ = bytes;
  }

 private:
  friend class detail::Scratch;

  std::unique_ptr<std::byte[]> memory_;
  std::size_t size_ = 0;
  std::atomic_flag in_use_;
};

namespace detail {

/// The memory of one call: the caller's workspace if there is one and it is free, and else its own.
class Scratch {
 public:
  explicit Scratch(Workspace* offered)
      : workspace_(offered && !offered->in_use_.test_and_set() ? *offered : own_) {}
  ~Scratch() { workspace_.in_use_.clear(); }

  Arena arena(Index bytes) {
    workspace_.reserve(static_cast<std::size_t>(bytes));
    void* start = workspace_.memory_.get();
    std::size_t room = workspace_.size_ + cache_line;
    return Arena(static_cast<std::byte*>(std::align(cache_line, workspace_.size_, start, room)));
  }

 private:
  Workspace own_;
  Workspace& workspace_;
};

}  // namespace detail
}  // namespace posenc
