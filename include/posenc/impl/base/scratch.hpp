// The memory of one call: the caller's workspace if there is one and it is free, and else its own.
#pragma once

#include <span>
#include <vector>

#include "posenc/arguments/workspace.hpp"
#include "posenc/detail/arena.hpp"

namespace posenc::detail {

/// The bytes that T(arena, args...) takes from its arena.
template <class T, class... Args>
Index bytes_of(const Args&... args) {
  Arena measure;
  [[maybe_unused]] const T sample(measure, args...);
  return measure.used();
}

class Scratch {
 public:
  explicit Scratch(Workspace* offered = nullptr)
      : workspace_(offered && !offered->in_use_.test_and_set() ? *offered : own_) {}
  ~Scratch() { workspace_.in_use_.clear(std::memory_order_release); }

  /// Memory that lasts until the next `arena` or `keep`.
  EIGEN_DONT_INLINE Arena arena(Index bytes) {
    const auto needed = static_cast<std::size_t>(kept_ + bytes);
    // The workspace grows to hold all at once next time. What is kept stays where it is until then.
    if (kept_ > 0 && needed > workspace_.size()) outgrown_.push_back(std::move(workspace_.memory_));
    workspace_.reserve(needed);
    std::byte* start = workspace_.start_;
    return Arena(start + (-address_of(start) & (cache_line - 1)) + kept_);
  }

  /// Memory that lasts as long as this does.
  Arena keep(Index bytes) {
    const Arena found = arena(bytes);
    kept_ += round_up(bytes, cache_line);
    return found;
  }

  /// An array that lasts as long as this does. Its values are not set.
  template <class T>
  std::span<T> array(Index count) {
    if (count == 0) return {};
    return {keep(count * Index{sizeof(T)}).template take<T>({count}),
            static_cast<std::size_t>(count)};
  }

  template <class T, class... Args>
  T make(const Args&... args) {
    Arena memory = keep(bytes_of<T>(args...));
    return T(memory, args...);
  }

 private:
  Workspace own_;
  Workspace& workspace_;
  Index kept_ = 0;
  std::vector<std::unique_ptr<std::byte[]>> outgrown_;
};

/// A T in memory of its own. That is not cleared, so the system gives it pages only as it is
/// written.
template <class T>
struct Owned : private Scratch, T {
  template <class... Args>
  explicit Owned(const Args&... args) : T(Scratch::make<T>(args...)) {}
};

}  // namespace posenc::detail
