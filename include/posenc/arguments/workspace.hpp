// Scratch memory that calls can reuse, one call at a time. It grows when a call needs more. A call
// that finds it in use allocates its own.
//
//   Workspace workspace(workspace_size(q, k, v, encoding, options));
//   options.workspace = &workspace;  // Now attention allocates nothing.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "posenc/core/error.hpp"
#include "posenc/detail/memory.hpp"

namespace posenc {

namespace detail {

class Scratch;

}  // namespace detail

class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(std::size_t bytes) { reserve(bytes); }

  /// Works in the caller's memory, of any alignment, which must outlive it. Up to 64 bytes of that
  /// go unused. To grow, it moves to memory of its own.
  static Workspace borrowing(std::span<std::byte> memory) {
    Workspace workspace;
    if (memory.size() < detail::cache_line) return workspace;
    workspace.start_ = memory.data();
    workspace.size_ = memory.size() - detail::cache_line;
    return workspace;
  }

  Workspace(Workspace&& other) noexcept { *this = std::move(other); }
  Workspace& operator=(Workspace&& other) noexcept {
    memory_ = std::move(other.memory_);
    start_ = std::exchange(other.start_, nullptr);
    size_ = other.size_;
    return *this;
  }

  /// In bytes.
  std::size_t size() const { return start_ ? size_ : 0; }

  /// Grows to at least this size, and never shrinks.
  void reserve(std::size_t bytes) {
    if (start_ && bytes <= size_) return;
    require(bytes <= detail::max_elements, "Workspace: ", bytes, " bytes is too many");
    start_ = nullptr;
    memory_.reset();
    memory_.reset(new std::byte[bytes + detail::cache_line]);  // Untouched until it is used.
    start_ = memory_.get();
    size_ = bytes;
  }

 private:
  friend class detail::Scratch;

  std::unique_ptr<std::byte[]> memory_;  // Null if it is borrowed.
  std::byte* start_ = nullptr;
  std::size_t size_ = 0;
  std::atomic_flag in_use_;
};

}  // namespace posenc
