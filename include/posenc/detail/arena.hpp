// Lays out scratch memory. A kernel does so twice: once to measure it, and once for real.
#pragma once

#include <cstddef>

#include "posenc/core/error.hpp"
#include "posenc/detail/memory.hpp"

namespace posenc::detail {

/// Hands out aligned pieces of a workspace. One without memory only adds up their sizes.
class Arena {
 public:
  explicit Arena(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(std::initializer_list<Index> extents) {
    // With memory at hand, the same sizes have been checked while they were measured.
    Index count = 1;
    if (memory_) {
      POSENC_UNROLL
      for (const Index extent : extents) count *= extent;
    } else {
      count = checked_product("workspace", extents);
    }
    const Index start = used_;
    used_ += (count * Index{sizeof(T)} + cache_line - 1) & -cache_line;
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

}  // namespace posenc::detail
