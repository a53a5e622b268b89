// The positions of a sequence that has no fixed capacity. While they just count on, a start is
// enough. Once any does not, all are listed, but kernels are still told whenever they count again.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/core/positions.hpp"
#include "posenc/detail/rows.hpp"

namespace posenc::detail {

class SequencePositions {
 public:
  Index size() const { return size_; }
  Index axes() const { return axes_; }

  PositionRun run() const {
    if (counted_ == size_) return {start_};
    return {.ids = ids_.data(), .axis_stride = axes_ > 1 ? room_ : 0, .axes = axes_};
  }

  Position next() const { return run().after(size_ - 1); }

  /// Makes sure that appending these positions cannot fail.
  void reserve(const PositionRun& added, Index count) {
    if (room_ == 0 && counting(added, count) == count) return;
    const Index rows = std::max(axes_, added.axes);
    if (size_ + count <= room_ && rows <= rows_) return;
    const Index room = 2 * (size_ + count);
    std::vector<Position> ids(static_cast<std::size_t>(rows * room));
    write(run(), size_, {ids.data(), room}, rows);
    ids_ = std::move(ids);
    room_ = room;
    rows_ = rows;
  }

  void append(const PositionRun& added, Index count) {
    if (count == 0) return;
    reserve(added, count);
    if (room_ > 0) write(added, count, {ids_.data() + size_, room_}, rows_);
    if (size_ == 0) start_ = added.at(0);
    counted_ += counting(added, count);
    size_ += count;
    axes_ = std::max(axes_, added.axes);
  }

  void truncate(Index size) {
    size_ = size;
    counted_ = std::min(counted_, size);
    if (size == 0) *this = {};
  }

 private:
  /// How many of these positions go on counting.
  Index counting(const PositionRun& added, Index count) const {
    if (counted_ < size_ || added.axes > 1) return 0;
    const Position first = size_ == 0 ? added.at(0) : start_ + size_;
    if (!added.ids) return added.start == first ? count : 0;
    Index same = 0;
    while (same < count && added.at(same) == first + same) ++same;
    return same;
  }

  static void write(const PositionRun& from, Index count, Rows<Position> to, Index rows) {
    for (Index axis = 0; axis < rows; ++axis) {
      for (Index i = 0; i < count; ++i) to[axis][i] = from.at(i, std::min(axis, from.axes - 1));
    }
  }

  Index size_ = 0;
  Index axes_ = 1;
  Position start_ = 0;
  Index counted_ = 0;  // The first tokens, which count on from start_ on a single axis.
  Index rows_ = 0;
  Index room_ = 0;
  std::vector<Position> ids_;  // [rows_][room_]
};

}  // namespace posenc::detail
