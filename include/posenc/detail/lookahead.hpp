// Memory that will be needed soon. A product prefetches it a little at a time while it computes, so
// that waiting for memory and arithmetic overlap.
#pragma once

#include <algorithm>
#include <bit>

#include "posenc/detail/memory.hpp"

namespace posenc::detail {

/// A stack: what was added last is the most urgent. What does not fit is left out.
class Lookahead {
 public:
  /// The multiply-adds for each byte that is prefetched, which takes about half of a core's
  /// bandwidth.
  static constexpr Index usual_pace = 12;

  /// Memory for a loop to prefetch as it goes, an equal part in each of some steps.
  struct Stretch {
    Address at;
    Index steps;
    Index step_bytes;
  };

  /// Prefetching goes 2^haste times as fast as usual, for work that does little with each byte.
  int haste = 0;

  /// It also sets `haste`.
  void clear(int doublings) {
    haste = doublings;
    top_ = {};
    size_ = 0;
  }

  /// The stride is in bytes too.
  EIGEN_DONT_INLINE void add(const void* start, Index stride, Index count, Index bytes) {
    if (count <= 0 || bytes <= 0) return;
    if (top_.rows > 0 && size_ < capacity) below_[size_++] = top_;
    const Index skew = address_of(start) & (cache_line - 1);
    const bool dense = stride == bytes;
    top_ = {address_of(start) - skew, 0, skew + (dense ? count * bytes : bytes), stride,
            dense ? 1 : count};
  }

  /// The next stretch, of at most this many steps. A step takes 2^usual_shift bytes at the usual
  /// pace, and never more than 2^most_shift.
  POSENC_INLINE Stretch take(Index steps, int usual_shift, int most_shift) {
    if (top_.rows == 0) return {address_of(this), steps, 0};
    const int shift = std::min(usual_shift + haste, most_shift);
    const Index to_row_end = ((top_.bytes - top_.done - 1) >> shift) + 1;
    const Stretch taken{top_.row + top_.done, std::min(steps, to_row_end), Index{1} << shift};
    top_.done += taken.steps << shift;
    if (to_row_end <= steps) {
      top_.done = 0;
      top_.row += top_.stride;
      if (--top_.rows == 0 && size_ > 0) top_ = below_[--size_];
    }
    return taken;
  }

  /// Prefetches at most this many cache lines at once.
  void fetch(Index lines) {
    constexpr int shift = std::countr_zero(std::size_t{cache_line});
    while (lines > 0 && top_.rows > 0) {
      const Stretch stretch = take(lines, shift, shift);
      for (Index i = 0; i < stretch.steps; ++i) prefetch(stretch.at + i * cache_line);
      lines -= stretch.steps;
    }
  }

 private:
  static constexpr Index capacity = 32;

  struct Region {
    Address row;
    Index done;  // Bytes of that row.
    Index bytes;
    Index stride;
    Index rows;
  };

  Region top_{};
  Index size_ = 0;
  Region below_[capacity];
};

}  // namespace posenc::detail
