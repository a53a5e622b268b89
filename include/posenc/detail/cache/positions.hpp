// The positions of a cache's tokens, oldest first. While they just count on, a start is enough.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "posenc/core/positions.hpp"

namespace posenc::detail {

class CachePositions {
 public:
  CachePositions(Index batch, Index capacity, Index kept)
      : batch_(batch), capacity_(capacity), kept_(kept) {}

  Index size() const { return size_; }

  PositionSource source() const {
    if (axes_ == 0) return {.given = true, .start = start_};
    return PositionSource::of_ids(ids_.data(), {batch_, axes_}, size_, capacity_);
  }

  /// One past the greatest position of a sequence's last token.
  Position next(Index batch) const {
    const PositionRun run = source().run(batch);
    Position last = run.at(size_ - 1);
    for (Index axis = 1; axis < axes_; ++axis) last = std::max(last, run.at(size_ - 1, axis));
    return last + 1;
  }

  /// The positions of `count` new tokens: those given, or else one on from each sequence's last.
  /// The result is valid until the next call.
  PositionSource resolve(const PositionSource& given, Index count) {
    if (given.given) return given;
    if (axes_ == 0) return {.given = true, .start = start_ + size_};
    next_.resize(static_cast<std::size_t>(batch_ * count));
    for (Index batch = 0; batch < batch_; ++batch) {
      std::iota(next_.begin() + batch * count, next_.begin() + (batch + 1) * count, next(batch));
    }
    return PositionSource::of_ids(next_.data(), {batch_, 1}, count, count);
  }

  void require_axes(const PositionSource& added) const {
    require(axes_ <= 1 || added.layout.axes == 1 || added.layout.axes == axes_,
            "KvCache::append: the positions have ", added.layout.axes,
            " axes, but the cache's have ", axes_);
  }

  /// Adds tokens, and drops as many after the kept ones as do not fit. The kept ones move up by the
  /// gap that this leaves.
  void append(const PositionSource& added, Index count) {
    const Index dropped = std::max<Index>(0, size_ + count - capacity_);
    if (size_ == 0 && !added.listed) start_ = added.start;
    if (axes_ == 0 && !added.listed && added.start == start_ + size_) {
      start_ += dropped;
    } else {
      list(added.layout.axes);
      for (Index line = 0; line < batch_ * axes_; ++line) {
        append_ids(line / axes_, line % axes_, added.run(line / axes_), count, dropped);
      }
    }
    size_ += count - dropped;
  }

  void truncate(Index size) {
    size_ = size;
    if (size > 0) return;
    start_ = 0;
    axes_ = 0;
  }

 private:
  Position* row(Index batch, Index axis) {
    return ids_.data() + (batch * axes_ + axis) * capacity_;
  }

  /// From here on every position is stored, with at least this many axes.
  void list(Index axes) {
    if (axes <= axes_) return;
    const PositionSource old = source();
    std::vector<Position> ids(static_cast<std::size_t>(batch_ * axes * capacity_));
    for (Index line = 0; line < batch_ * axes; ++line) {
      const PositionRun run = old.run(line / axes);
      for (Index i = 0; i < size_; ++i) ids.data()[line * capacity_ + i] = run.at(i);
    }
    ids_ = std::move(ids);
    axes_ = axes;
  }

  void append_ids(Index batch, Index axis, const PositionRun& added, Index count, Index dropped) {
    Position* ids = row(batch, axis);
    const auto before = [&](Index i) { return i < size_ ? ids[i] : added.at(i - size_, axis); };
    const Position gap = dropped > 0 ? before(kept_ + dropped) - before(kept_) : 0;
    for (Index i = dropped > 0 ? 0 : size_; i < size_ + count - dropped; ++i) {
      ids[i] = i < kept_ ? before(i) + gap : before(i + dropped);
    }
  }

  Index batch_;
  Index capacity_;
  Index kept_;
  Index size_ = 0;
  Position start_ = 0;
  Index axes_ = 0;             // 0 while the positions count on from start_.
  std::vector<Position> ids_;  // [batch][axis][capacity]
  std::vector<Position> next_;
};

}  // namespace posenc::detail
