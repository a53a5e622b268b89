// The positions of a cache's tokens, oldest first. While they just count on, a start is enough.
// Listed ids slide along rows of twice the capacity, so that rolling seldom has to move them.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "posenc/core/positions.hpp"
#include "posenc/impl/base/buffer.hpp"

namespace posenc::detail {

class CachePositions {
 public:
  CachePositions() = default;
  CachePositions(Index batch, Index capacity, Index kept)
      : batch_(batch), capacity_(capacity), kept_(kept) {}

  /// The other has the same batch, capacity and kept tokens.
  void copy_from(const CachePositions& other) {
    size_ = other.size_;
    start_ = other.start_;
    if (other.axes_ > 0) list(other.source(), other.axes_);
  }

  Index size() const { return size_; }

  /// How many tokens an append of this many drops.
  Index dropped_by(Index count) const { return std::max<Index>(0, size_ + count - capacity_); }

  PositionSource source() const {
    if (axes_ == 0) return {.given = true, .start = start_};
    return PositionSource::of_ids(row(0, 0), {batch_, axes_}, size_, 2 * capacity_);
  }

  Position next(Index batch) const { return source().run(batch).after(size_ - 1); }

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

  /// Where the kept tokens will stand after an append that drops some: they move up by the gap that
  /// this leaves. The result is valid until the next call.
  PositionSource moved_kept(const PositionSource& added, Index count) {
    const Index dropped = dropped_by(count);
    if (counts_on(added)) return {.given = true, .start = added.start - size_ + dropped};
    const Index axes = std::max(axes_, added.layout.axes);
    moved_.clear();
    for (Index line = 0; line < batch_ * axes; ++line) {
      const PositionRun held = source().run(line / axes);
      const PositionRun fresh = added.run(line / axes);
      const auto at = [&](Index i) {
        return i < size_ ? held.at(i, line % axes) : fresh.at(i - size_, line % axes);
      };
      const Position gap = at(kept_ + dropped) - at(kept_);
      for (Index i = 0; i < kept_; ++i) moved_.push_back(at(i) + gap);
    }
    return PositionSource::of_ids(moved_.data(), {batch_, axes}, kept_, kept_);
  }

  /// Adds tokens, and drops as many after the kept ones as do not fit. It changes nothing if it
  /// throws.
  void append(const PositionSource& added, Index count) {
    const Index dropped = dropped_by(count);
    if (counts_on(added)) {
      start_ = added.start - size_ + dropped;
    } else {
      const PositionSource moved = dropped > 0 ? moved_kept(added, count) : PositionSource{};
      if (added.layout.axes > axes_) list(source(), added.layout.axes);
      if (dropped > 0) {
        slide(dropped);
        write({0, kept_}, moved, 0);
      }
      const Index first = dropped > 0 ? std::max(kept_, size_ - dropped) : size_;
      write({first, size_ + count - dropped}, added, first + dropped - size_);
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
  bool counts_on(const PositionSource& added) const {
    return axes_ == 0 && !added.listed && (size_ == 0 || added.start == start_ + size_);
  }

  Position* row(Index batch, Index axis) const { return ids_.view().row(batch, axis, first_); }

  /// From here on every position is stored, with this many axes.
  void list(const PositionSource& held, Index axes) {
    const Buffer<Position> old_ids =
        std::exchange(ids_, Buffer<Position>({batch_, axes, 2 * capacity_, 1}));
    axes_ = axes;
    first_ = 0;
    write({0, size_}, held, 0);
  }

  /// Gives these indices the source's positions, from its token `first` on.
  void write(Range indices, const PositionSource& source, Index first) const {
    for (Index line = 0; line < batch_ * axes_; ++line) {
      const PositionRun run = source.run(line / axes_);
      Position* ids = row(line / axes_, line % axes_);
      for (Index i = indices.begin; i < indices.end; ++i)
        ids[i] = run.at(first + i - indices.begin, line % axes_);
    }
  }

  /// Lowers the index of each token that stays by `dropped`.
  void slide(Index dropped) {
    const Index from = first_ + kept_ + dropped;
    first_ += dropped;
    if (first_ <= capacity_) return;
    first_ = 0;
    const Index staying = size_ - kept_ - dropped;
    if (staying <= 0) return;
    for (Index batch = 0; batch < batch_; ++batch)
      ids_.copy_tokens(ids_, batch, from, kept_, staying);
  }

  Index batch_ = 0;
  Index capacity_ = 0;
  Index kept_ = 0;
  Index size_ = 0;
  Position start_ = 0;
  Index axes_ = 0;        // 0 while the positions count on from start_.
  Buffer<Position> ids_;  // [batch][axis][2 * capacity]
  Index first_ = 0;       // Where token 0 lies in each row.
  std::vector<Position> next_;
  std::vector<Position> moved_;
};

}  // namespace posenc::detail
