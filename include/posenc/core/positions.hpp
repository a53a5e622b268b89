// Which position each token has.
//
//   Positions::starting_at(100)           100, 101, ... in every sequence of the batch
//   Positions::ids(ids, {.batch = 2})     the caller's own, laid out as [batch][axis][token]
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "posenc/core/borrowed.hpp"
#include "posenc/core/error.hpp"

namespace posenc {

struct IdLayout {
  /// The call's batch, or 1 for ids that serve every sequence.
  Index batch = 1;
  /// 1 to 8. Above 1 for M-RoPE, axial RoPE and grids.
  Index axes = 1;
};

namespace detail {

inline constexpr Index max_axes = 8;

/// The positions of consecutive tokens of one sequence.
struct PositionRun {
  Position start = 0;
  Position step = 1;
  const Position* ids = nullptr;  // Overrides start and step.
  Index axis_stride = 0;          // 0 where one position serves every axis.
  Index axes = 1;
  Range gap = {};  // Tokens that a cache has freed, and that the ids leave out. No tile spans them.

  Position at(Index token, Index axis = 0) const {
    return ids ? ids[axis * axis_stride + id_of(token)] : start + step * token;
  }

  Index id_of(Index token) const {
    return gap.end == 0 ? token : token - std::clamp<Index>(token - gap.begin, 0, gap.size());
  }

  /// One past a token's greatest position on any axis.
  Position after(Index token) const {
    Position last = at(token);
    for (Index axis = 1; axis < axes; ++axis) last = std::max(last, at(token, axis));
    return last + 1;
  }

  PositionRun from(Index token) const {
    PositionRun rest{start + step * token, step, ids ? ids + id_of(token) : nullptr, axis_stride,
                     axes};
    if (gap.end > 0 && token < gap.end)
      rest.gap = {std::max<Index>(gap.begin - token, 0), gap.end - token};
    return rest;
  }

  /// The least and greatest position of these tokens, of which there must be at least one.
  Interval bounds(Range tokens, Index axis = 0) const {
    if (!ids) return {at(tokens.begin), at(tokens.end - 1)};
    const Position* row = ids + axis * axis_stride;
    Position least = row[id_of(tokens.begin)], most = least;
    // From both ends at once, which halves the chain of comparisons.
    for (Index i = id_of(tokens.begin), j = id_of(tokens.end - 1); i <= j; ++i, --j) {
      least = std::min(least, std::min(row[i], row[j]));
      most = std::max(most, std::max(row[i], row[j]));
    }
    return {least, most};
  }

  /// Whether the first `count` positions rise by one each.
  bool consecutive(Index count, Index axis = 0) const {
    if (!ids) return step == 1;
    const Position* row = ids + axis * axis_stride;
    for (Index i = 1; i < count; ++i) {
      if (row[i] != row[0] + i) return false;
    }
    return true;
  }
};

/// What a Positions holds.
struct PositionSource {
  bool given = false;
  bool listed = false;
  Position start = 0;
  Position step = 1;
  const Position* ids = nullptr;
  IdLayout layout = {};
  Index tokens = 0;
  Index row_stride = 0;  // From one axis, or sequence, to the next.

  /// Ids as [batch][axis][token], in rows that have room for `row_stride` tokens.
  static PositionSource of_ids(const Position* ids, IdLayout layout, Index tokens,
                               Index row_stride) {
    return {.given = true,
            .listed = true,
            .ids = ids,
            .layout = layout,
            .tokens = tokens,
            .row_stride = row_stride};
  }

  /// The positions of the sequence that is stored from `first_token` of row `batch`.
  PositionRun run(Index batch, Index first_token = 0) const {
    if (!listed) return {start, step};
    const Index row = layout.batch == 1 ? 0 : batch * layout.axes;
    return {.ids = ids + row * row_stride + first_token,
            .axis_stride = layout.axes == 1 ? 0 : row_stride,
            .axes = layout.axes};
  }

  void require_fit(const char* call, const char* name, Index batch, Index token_count) const {
    require(!listed || (tokens == token_count && (layout.batch == 1 || layout.batch == batch)),
            call, ": ", name, " has ids for ", layout.batch, " x ", tokens,
            " tokens, but there are ", batch, " x ", token_count);
  }
};

/// A Positions as one call reads it. The kernels take 64-bit ids, so narrower ones are widened.
class CallPositions : public PositionSource {
 public:
  CallPositions(const PositionSource& source, std::span<const std::int32_t> narrow_ids = {})
      : PositionSource(source), widened_(narrow_ids.begin(), narrow_ids.end()) {
    if (!widened_.empty()) ids = widened_.data();
  }

  CallPositions(const CallPositions&) = delete;

 private:
  std::vector<Position> widened_;
};

/// The smallest interval that holds all the positions added to it, each checked for range.
class PositionBounds {
 public:
  EIGEN_DONT_INLINE void add(const char* call, const PositionRun& run, Index count, Index axes) {
    for (Index axis = 0; count > 0 && axis < axes; ++axis) {
      const Interval part = run.bounds({0, count}, axis);
      for (const Position position : {part.min, part.max}) require_in_range(call, position);
      all_ = hull(all_, part);
      by_axis_[axis] = axis < axes_ ? hull(by_axis_[axis], part) : part;
      axes_ = std::max(axes_, axis + 1);
    }
    if (all_.min < 0 && run.axes > 1) find_mixed_signs(run, count);
  }

  /// Whether a token is negative on some of its axes, and not on others.
  bool has_mixed_signs() const { return has_mixed_signs_; }

  std::optional<Interval> all() const {
    if (all_.min > all_.max) return std::nullopt;
    return all_;
  }

  std::optional<Interval> on_axis(Index axis) const {
    return axis >= 0 && axis < axes_ ? by_axis_[axis] : all();
  }

  static Interval hull(Interval a, Interval b) {
    return {std::min(a.min, b.min), std::max(a.max, b.max)};
  }

  static void require_in_range(const char* call, Position position) {
    require(position >= -max_position && position <= max_position, call, ": the position ",
            position, " is outside the allowed range of +-2^32");
  }

 private:
  void find_mixed_signs(const PositionRun& run, Index count) {
    for (Index axis = 1; axis < run.axes; ++axis) {
      for (Index token = 0; token < count; ++token)
        has_mixed_signs_ |= (run.at(token) < 0) != (run.at(token, axis) < 0);
    }
  }

  Interval all_{max_position, -max_position};
  Interval by_axis_[max_axes];
  Index axes_ = 0;
  bool has_mixed_signs_ = false;
};

}  // namespace detail

class Positions {
 public:
  /// The call's default: keys count from 0, and queries take the positions of the last keys.
  Positions() = default;

  /// Counts from `first` in each sequence. Every position must be within +-2^32.
  static Positions starting_at(Position first) {
    detail::PositionBounds::require_in_range("Positions::starting_at", first);
    Positions positions;
    positions.source_.given = true;
    positions.source_.start = first;
    return positions;
  }

  /// Borrows a vector, array or span of batch x axes x tokens ids of 32 or 64 bits, each within
  /// +-2^32.
  template <detail::BorrowedArray<const std::int32_t, const Position> R>
  static Positions ids(R&& ids, IdLayout layout = {}) {
    const auto size = static_cast<Index>(std::size(ids));
    require(layout.batch > 0 && layout.axes > 0 && size % layout.batch == 0 &&
                size / layout.batch % layout.axes == 0,
            "Positions::ids: ", size, " ids do not divide into a batch of ", layout.batch, " with ",
            layout.axes, " axes");
    require(layout.axes <= detail::max_axes, "Positions::ids: there are ", layout.axes,
            " axes, but a position has at most ", detail::max_axes);
    const Index tokens = size / layout.batch / layout.axes;
    Positions positions;
    positions.source_ = detail::PositionSource::of_ids(nullptr, layout, tokens, tokens);
    if constexpr (detail::BorrowedArray<R, const Position>) {
      positions.source_.ids = std::data(ids);
    } else {
      positions.narrow_ids_ = {std::data(ids), static_cast<std::size_t>(size)};
    }
    return positions;
  }

  /// Ids must be std::int32_t or std::int64_t, and as they are borrowed, a temporary would dangle.
  template <class R>
  requires(!detail::BorrowedArray<R, const std::int32_t, const Position>) static Positions
      ids(R&& temporary, IdLayout = {}) = delete;

 private:
  friend detail::CallPositions source_of(const Positions& self) {
    return {self.source_, self.narrow_ids_};
  }

  detail::PositionSource source_;
  std::span<const std::int32_t> narrow_ids_;
};

}  // namespace posenc
