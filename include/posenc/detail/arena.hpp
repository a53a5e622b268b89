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
    if (extents.size() > 3)
      return reinterpret_cast<T*>(
          take_bytes(sizeof(T), checked_product("workspace", extents), 1, 1));
    const Index* size = extents.begin();
    return reinterpret_cast<T*>(take_bytes(sizeof(T), size[0], extents.size() > 1 ? size[1] : 1,
                                           extents.size() > 2 ? size[2] : 1));
  }

  Index used() const { return used_; }

 private:
  EIGEN_DONT_INLINE std::byte* take_bytes(Index size, Index a, Index b, Index c) {
    // With memory at hand, the same sizes have been checked while they were measured.
    if (!memory_ && (a | b | c) >> 16 != 0) checked_product("workspace", {a, b, c});
    const Index start = used_;
    used_ += (size * a * b * c + cache_line - 1) & -cache_line;
    return memory_ ? memory_ + start : nullptr;
  }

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
