// Which position each token has.
//
//   Positions::starting_at(100)           100, 101, ... in every sequence of the batch
//   Positions::ids(ids, {.batch = 2})     the caller's own, laid out as [batch][axis][token]
//
// Ids may be real numbers, such as seconds, for the encodings that declare Stage::real_positions.
#pragma once

#include <algorithm>
#include <cmath>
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

/// For a number within +-2^62.
inline bool is_whole(double number) {
  return static_cast<double>(static_cast<Position>(number)) == number;
}

[[noreturn]] POSENC_RARE inline void refuse_fraction(double position) {
  fail("a hook reads the position ", position, " as a whole number; with Stage::real_positions, ",
       "take positions as doubles");
}

/// The positions of consecutive tokens of one sequence.
struct PositionRun {
  Position start = 0;
  Position step = 1;

  // Either of these overrides start and step.
  const Position* ids = nullptr;
  const double* reals = nullptr;

  Index axis_stride = 0;  // 0 where one position serves every axis.
  Index axes = 1;
  Range gap = {};  // Tokens that a cache has freed, and that the ids leave out. No tile spans them.
  bool surely_whole = true;

  bool is_listed() const { return ids || reals; }

  /// Refuses a position that is not whole.
  Position at(Index token, Index axis = 0) const {
    if (!is_listed()) return start + step * token;
    const Index i = axis * axis_stride + id_of(token);
    if (ids) return ids[i];
    if (!surely_whole && !is_whole(reals[i])) refuse_fraction(reals[i]);
    return static_cast<Position>(reals[i]);
  }

  double real(Index token, Index axis = 0) const {
    if (!is_listed()) return static_cast<double>(start + step * token);
    const Index i = axis * axis_stride + id_of(token);
    return ids ? static_cast<double>(ids[i]) : reals[i];
  }

  Index id_of(Index token) const {
    return gap.end == 0 ? token : token - std::clamp<Index>(token - gap.begin, 0, gap.size());
  }

  EIGEN_DONT_INLINE PositionRun from(Index token) const {
    PositionRun rest = *this;
    rest.start += step * token;
    if (ids) rest.ids += id_of(token);
    if (reals) rest.reals += id_of(token);
    const bool has_gap = gap.end > 0 && token < gap.end;
    rest.gap = has_gap ? Range{std::max<Index>(gap.begin - token, 0), gap.end - token} : Range{};
    return rest;
  }

  /// The smallest interval that holds the positions of these tokens. There must be at least one.
  Interval bounds(Range tokens, Index axis = 0) const {
    if (!is_listed()) return {start + step * tokens.begin, start + step * (tokens.end - 1)};
    return listed_bounds(axis * axis_stride + id_of(tokens.begin),
                         axis * axis_stride + id_of(tokens.end - 1));
  }

  /// Whether the first `count` positions are whole, and rise by one each.
  bool consecutive(Index count, Index axis = 0) const {
    return is_listed() ? counts_up(count, axis) : step == 1;
  }

  /// Whether the first `count` positions are whole.
  bool all_whole(Index count, Index axis = 0) const {
    for (Index token = 0; !surely_whole && token < count; ++token) {
      if (!is_whole(real(token, axis))) return false;
    }
    return true;
  }

 private:
  template <class T>
  static std::array<T, 2> extremes(const T* first, const T* last) {
    T least = *first, most = least;
    // From both ends at once, which halves the chain of comparisons.
    for (; first < last; ++first, --last) {
      least = std::min(least, std::min(first[1], *last));
      most = std::max(most, std::max(first[1], *last));
    }
    return {least, most};
  }

  EIGEN_DONT_INLINE Interval listed_bounds(Index first, Index last) const {
    if (ids) {
      const auto [least, most] = extremes(ids + first, ids + last);
      return {least, most};
    }
    const auto [least, most] = extremes(reals + first, reals + last);
    return {static_cast<Position>(std::floor(least)), static_cast<Position>(std::ceil(most))};
  }

  EIGEN_DONT_INLINE bool counts_up(Index count, Index axis) const {
    const auto in = [count](const auto* row) {
      Index i = 1;
      while (i < count && row[i] - row[i - 1] == 1) ++i;
      return i >= count;
    };
    if (ids) return in(ids + axis * axis_stride);
    return in(reals + axis * axis_stride) && all_whole(count, axis);
  }
};

/// What a Positions holds.
struct PositionSource {
  bool given = false;
  bool listed = false;
  Position start = 0;
  Position step = 1;
  const Position* ids = nullptr;
  const double* reals = nullptr;
  bool surely_whole = true;
  IdLayout layout = {};
  Index tokens = 0;
  Index row_stride = 0;  // From one axis, or sequence, to the next.

  /// Positions as [batch][axis][token], in rows that have room for `row_stride` tokens.
  static PositionSource of_reals(const double* reals, IdLayout layout, Index tokens,
                                 Index row_stride) {
    return {.given = true,
            .listed = true,
            .reals = reals,
            .surely_whole = false,
            .layout = layout,
            .tokens = tokens,
            .row_stride = row_stride};
  }

  /// The positions of the sequence that is stored from `first_token` of row `batch`.
  PositionRun run(Index batch, Index first_token = 0) const {
    if (!listed) return {start, step};
    const Index first = (layout.batch == 1 ? 0 : batch * layout.axes) * row_stride + first_token;
    return {.ids = ids ? ids + first : nullptr,
            .reals = reals ? reals + first : nullptr,
            .axis_stride = layout.axes == 1 ? 0 : row_stride,
            .axes = layout.axes,
            .surely_whole = surely_whole};
  }

  void require_fit(const char* call, const char* name, Index batch, Index token_count) const {
    require(!listed || (tokens == token_count && (layout.batch == 1 || layout.batch == batch)),
            call, ": ", name, " has ids for ", layout.batch, " x ", tokens,
            " tokens, but there are ", batch, " x ", token_count);
  }
};

/// A Positions as one call reads it. The kernels take 64-bit numbers, so narrower ones are widened.
class CallPositions : public PositionSource {
 public:
  CallPositions(const PositionSource& source, std::span<const std::int32_t> narrow_ids = {},
                std::span<const float> narrow_reals = {})
      : PositionSource(source) {
    if (!narrow_ids.empty() || !narrow_reals.empty()) widen(narrow_ids, narrow_reals);
  }

  CallPositions(const CallPositions&) = delete;

 private:
  EIGEN_DONT_INLINE void widen(std::span<const std::int32_t> narrow_ids,
                               std::span<const float> narrow_reals) {
    widened_ = std::vector<double>(narrow_ids.size() + narrow_reals.size());
    double* to = widened_.data();
    reals = to;
    for (const std::int32_t id : narrow_ids) *to++ = id;
    for (const float real : narrow_reals) *to++ = real;
  }

  std::vector<double> widened_;
};

/// The smallest interval that holds all the positions added to it, each checked for range.
class PositionBounds {
 public:
  EIGEN_DONT_INLINE void add(const char* call, const PositionRun& run, Index count, Index axes) {
    if (!run.surely_whole) inspect(call, run, count);
    for (Index axis = 0; count > 0 && axis < axes; ++axis) {
      const Interval part = run.bounds({0, count}, axis);
      for (const Position position : {part.min, part.max}) require_in_range(call, position);
      all_ = hull(all_, part);
      by_axis_[axis] = axis < axes_ ? hull(by_axis_[axis], part) : part;
      axes_ = std::max(axes_, axis + 1);
    }
    if (all_.min < 0 && run.axes > 1) find_mixed_signs(run, count);
  }

  /// One of the positions that are not whole, if there are any.
  std::optional<double> fraction() const { return fraction_; }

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

  template <class Number>
  static void require_in_range(const char* call, Number position) {
    require(position >= -max_position && position <= max_position, call, ": the position ",
            position, " is outside the allowed range of +-2^32");
  }

 private:
  POSENC_RARE void inspect(const char* call, const PositionRun& run, Index count) {
    for (Index axis = 0; axis < run.axes; ++axis) {
      for (Index token = 0; token < count; ++token) {
        const double position = run.real(token, axis);
        require(std::isfinite(position), call, ": a position is ", position,
                ", but must be finite");
        require_in_range(call, position);
        if (!fraction_ && !is_whole(position)) fraction_ = position;
      }
    }
  }

  POSENC_RARE void find_mixed_signs(const PositionRun& run, Index count) {
    for (Index axis = 1; axis < run.axes; ++axis) {
      for (Index token = 0; token < count; ++token)
        has_mixed_signs_ |= (run.real(token) < 0) != (run.real(token, axis) < 0);
    }
  }

  std::optional<double> fraction_;
  Interval all_{max_position, -max_position};
  Interval by_axis_[max_axes];
  Index axes_ = 0;
  bool has_mixed_signs_ = false;
};

template <class R>
concept BorrowedIds =
    BorrowedArray<R, const std::int32_t, const Position, const float, const double>;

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

  /// Real positions are given as `ids`.
  template <std::floating_point Real>
  static Positions starting_at(Real) = delete;

  /// Borrows a vector, array or span of batch x axes x tokens ids, each within +-2^32. They are
  /// integers of 32 or 64 bits, floats or doubles.
  template <detail::BorrowedIds R>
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
    positions.source_ = detail::PositionSource::of_reals(nullptr, layout, tokens, tokens);
    positions.source_.surely_whole = std::integral<detail::ElementOf<R>>;
    if constexpr (detail::BorrowedArray<R, const Position>) {
      positions.source_.ids = std::data(ids);
    } else if constexpr (detail::BorrowedArray<R, const double>) {
      positions.source_.reals = std::data(ids);
    } else if constexpr (detail::BorrowedArray<R, const float>) {
      positions.narrow_reals_ = {std::data(ids), static_cast<std::size_t>(size)};
    } else {
      positions.narrow_ids_ = {std::data(ids), static_cast<std::size_t>(size)};
    }
    return positions;
  }

  /// Ids must have one of those four types, and as they are borrowed, a temporary would dangle.
  template <class R>
  requires(!detail::BorrowedIds<R>) static Positions ids(R&& temporary, IdLayout = {}) = delete;

 private:
  friend detail::CallPositions source_of(const Positions& self) {
    return {self.source_, self.narrow_ids_, self.narrow_reals_};
  }

  detail::PositionSource source_;
  std::span<const std::int32_t> narrow_ids_;
  std::span<const float> narrow_reals_;
};

}  // namespace posenc
