// Scratch memory that calls can reuse, one call at a time. It grows when a call needs more.
//
//   Workspace workspace(workspace_size(q, k, v, encoding, options));
//   options.workspace = &workspace;  // Now attention allocates nothing.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "posenc/core/error.hpp"
#include "posenc/detail/simd/vec_eigen.hpp"

namespace posenc {

namespace detail {

/// Hands out aligned pieces of a workspace. One without memory only adds up their sizes.
class Arena {
 public:
  explicit Arena(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(std::initializer_list<Index> extents) {
    const Index start = used_;
    const Index bytes = checked_product("workspace", extents) * Index{sizeof(T)};
    used_ += round_up(bytes, cache_line);
    return memory_ ? reinterpret_cast<T*>(memory_ + start) : nullptr;
  }

  Index used() const { return used_; }

 private:
  std::byte* memory_;
  Index used_ = 0;
};

/// Equal scratch areas, one for each worker, that a T lays itself out in.
template <class T>
class PerWorker {
 public:
  template <class... Args>
  PerWorker(Arena& arena, Index workers, const Args&... args) {
    Arena measure;
    [[maybe_unused]] const T sample(measure, args...);
    bytes_ = measure.used();
    memory_ = arena.take<std::byte>({workers, bytes_});
  }

  template <class... Args>
  T make(Index worker, const Args&... args) const {
    Arena arena(memory_ + worker * bytes_);
    return T(arena, args...);
  }

 private:
  std::byte* memory_;
  Index bytes_;
};

}  // namespace detail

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
    memory_ = std::make_unique_for_overwrite<std::byte[]>(bytes + detail::cache_line);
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
