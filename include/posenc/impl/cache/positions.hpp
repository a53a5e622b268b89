// The positions of a cached sequence. While they just count on, a start is enough. Otherwise they
// are listed, but only for the tokens that the cache holds, so an old sequence costs no more than a
// young one. As tokens go, the list slides along its rows, and seldom has to be moved.
// It is of doubles, which hold whole positions exactly too.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/core/positions.hpp"
#include "posenc/detail/rows.hpp"

namespace posenc::detail {

/// The freed tokens whose positions are forgotten. An erasure may start at the first, and a
/// truncation may end at the last, so those two are remembered.
inline Range forgotten_of(Range freed) {
  return freed.size() > 2 ? Range{freed.begin + 1, freed.end - 1} : Range{};
}

class SequencePositions {
 public:
  SequencePositions() = default;

  /// The first `size` tokens of a run, without those in the gap.
  SequencePositions(const PositionRun& run, Index size, Range gap) {
    const Index before = size > gap.begin && !gap.empty() ? gap.begin : size;
    append(run, before);
    if (before == size) return;
    // The tokens in the gap count as whatever lets the others go on counting.
    if (!is_listed()) counted_ = gap.end;
    size_ = gap.end;
    gap_ = gap;
    append(run.from(gap.end), size - gap.end);
  }

  Index size() const { return size_; }
  Index axes() const { return axes_; }

  PositionRun run() const {
    if (!is_listed()) return {start_};
    return {.reals = ids_.data() + first_,
            .axis_stride = axes_ > 1 ? room_ : 0,
            .axes = axes_,
            .gap = gap_,
            .surely_whole = is_whole_};
  }

  /// One past the last token's greatest position on any axis.
  Position next(const char* call, std::int64_t id) const {
    require(is_whole_, call, ": sequence ", id, " has positions that are not whole numbers, so ",
            "nothing says where its next token stands; give the positions");
    Position last = run().at(size_ - 1);
    for (Index axis = 1; axis < axes_; ++axis) last = std::max(last, run().at(size_ - 1, axis));
    return last + 1;
  }

  /// Once it lists any, it has room for this many tokens, so that it need not allocate again.
  void expect(Index tokens) { expected_ = tokens; }

  /// Makes sure that appending these positions cannot fail.
  void reserve(const PositionRun& added, Index count) {
    if (counting(added, count) == count) return;
    const Index rows = std::max(axes_, added.axes), needed = stored() + count;
    const Index wanted = 2 * std::max(needed, expected_) + 16;
    if (rows <= rows_ && 3 * needed <= 2 * room_ && room_ <= 16 * wanted) {
      if (first_ + needed <= room_) return;
      copy_rows({ids_.data(), room_}, rows_);
      first_ = 0;
      return;
    }
    std::vector<double> ids(static_cast<std::size_t>(rows * wanted));
    copy_rows({ids.data(), wanted}, rows);
    ids_ = std::move(ids);
    first_ = 0;
    room_ = wanted;
    rows_ = rows;
  }

  void append(const PositionRun& added, Index count) {
    if (count == 0) return;
    const Index counted = counting(added, count);
    if (size_ == 0) start_ = static_cast<Position>(added.real(0));
    if (counted < count) {
      reserve(added, count);
      list(added, count);
    }
    counted_ += counted;
    size_ += count;
    axes_ = std::max(axes_, added.axes);
  }

  /// The size must not lie within the gap.
  void truncate(Index size) {
    size_ = size;
    counted_ = std::min(counted_, size);
    if (size <= gap_.begin) gap_ = {};
    if (size == 0) start_ = 0, axes_ = 1;
    if (is_whole_) return;
    is_whole_ = true;
    for (Index axis = 0; is_listed() && axis < axes_; ++axis)
      is_whole_ = is_whole_ && std::all_of(row(axis), row(axis) + stored(), is_whole);
  }

  /// Widens the gap at its end. The later tokens keep their indices.
  void forget(Range gap) {
    if (is_listed() && gap.size() > gap_.size()) slide(gap.begin, gap.size() - gap_.size(), false);
    gap_ = gap;
  }

  /// Drops some tokens after the first `kept`, whose positions move up to close the gap.
  void evict(Index kept, Index dropped) {
    if (is_listed()) {
      slide(kept, dropped, true);
      counted_ = 0;
    } else {
      start_ += dropped;
      counted_ -= dropped;
    }
    size_ -= dropped;
  }

 private:
  bool is_listed() const { return counted_ < size_; }
  Index stored() const { return size_ - gap_.size(); }
  double* row(Index axis) { return ids_.data() + axis * room_ + first_; }

  /// How many of these positions go on counting.
  Index counting(const PositionRun& added, Index count) const {
    if (is_listed() || added.axes > 1 || count == 0) return 0;
    const Position first = size_ == 0 ? static_cast<Position>(added.real(0)) : start_ + size_;
    if (!added.is_listed()) return added.start == first ? count : 0;
    Index same = 0;
    while (same < count && added.real(same) == static_cast<double>(first + same)) ++same;
    return same;
  }

  /// A single axis stands for all.
  void copy_rows(Rows<double> to, Index rows) {
    for (Index axis = 0; is_listed() && axis < rows; ++axis) {
      const double* from = row(std::min(axis, rows_ - 1));
      for (Index i = 0; i < stored(); ++i) to[axis][i] = from[i];
    }
  }

  void list(const PositionRun& added, Index count) {
    for (Index axis = 0; axis < rows_; ++axis) {
      double* ids = row(axis);
      for (Index i = 0; !is_listed() && i < stored(); ++i)
        ids[i] = static_cast<double>(start_ + i + (i < gap_.begin ? 0 : gap_.size()));
      for (Index i = 0; i < count; ++i)
        ids[stored() + i] = added.real(i, std::min(axis, added.axes - 1));
      is_whole_ = is_whole_ && added.all_whole(count, std::min(axis, added.axes - 1));
    }
  }

  /// Takes `dropped` ids out after the first `kept`, by moving those few along the row.
  void slide(Index kept, Index dropped, bool closes_gap) {
    for (Index axis = 0; axis < rows_; ++axis) {
      double* ids = row(axis);
      const double rise = closes_gap ? ids[kept + dropped] - ids[kept] : 0;
      for (Index i = kept - 1; i >= 0; --i) ids[i + dropped] = ids[i] + rise;
    }
    first_ += dropped;
  }

  Index size_ = 0;
  Index axes_ = 1;
  Position start_ = 0;
  Index counted_ = 0;  // The first tokens, which count on from start_ on a single axis.
  Range gap_;
  Index expected_ = 0;
  bool is_whole_ = true;
  std::vector<double> ids_;  // [rows_][room_], in use from first_ on.
  Index rows_ = 0;
  Index room_ = 0;
  Index first_ = 0;
};

}  // namespace posenc::detail
