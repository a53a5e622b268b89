// Adds a sum of ramps to a tile. Over the narrow range that x has in a tile, most ramps are zero or
// straight, and those fold into one line. So only the few that bend there cost anything for a pair.
#pragma once

#include <algorithm>
#include <cmath>
#include <tuple>

#include "posenc/detail/lanes.hpp"
#include "posenc/policy/ramp.hpp"

namespace posenc::detail {

template <class S>
class FoldedRamps {
 public:
  /// The room's padding is cleared, so that lanes past the tile's end stay finite.
  FoldedRamps(const RampTile& tile, bool queries_are_lanes, S* room) : tile_(tile) {
    const Index diagonals = tile.queries + tile.keys - 1;
    S *terms = room + padded<S>(tile.queries), *end = terms + diagonals + line_values<S>;
    std::fill(room, end, S{0});
    for (Index i = 0; i < tile.queries; ++i) room[i] = static_cast<S>(tile.factors[i]);
    // Each row of scores takes a window of the diagonals, one before that of the row before it.
    for (Index i = 0; i < diagonals; ++i)
      terms[queries_are_lanes ? i : diagonals - 1 - i] = static_cast<S>(tile.terms[i]);
    const Index rows = queries_are_lanes ? tile.keys : tile.queries;
    line.of_diagonal = {terms + rows - 1, -1};
    line.factors = room;
    line.queries_are_lanes = queries_are_lanes;
    line.rows = rows;
    line.lanes = diagonals + 1 - rows;
    is_finite = simd::all_finite<S>({room}, 1, end - room);

    const auto [least_term, most_term] = std::minmax_element(tile.terms, tile.terms + diagonals);
    const auto [least, most] = std::minmax_element(tile.factors, tile.factors + tile.queries);
    const auto corners = {*least_term * *least, *least_term * *most, *most_term * *least,
                          *most_term * *most};
    low_ = std::min(corners);
    high_ = std::max(corners);
  }

  bool is_straight(const Ramp& ramp) const { return at(ramp, low_) > 0 && at(ramp, high_) > 0; }

  /// Folds the next ramps into `line`, for as long as it has room for their knots. Returns false
  /// once none are left.
  bool next() {
    if (folded_ >= tile_.count) return false;
    double constant = 0, slope = 0;
    for (line.count = 0; folded_ < tile_.count && line.count < line.capacity; ++folded_) {
      const Ramp ramp = tile_.ramp(folded_);
      if (at(ramp, low_) <= 0 && at(ramp, high_) <= 0) continue;
      const bool bends = !is_straight(ramp);
      // A falling ramp is its own line, plus a rising one that cancels that beyond the knot.
      if (!bends || ramp.slope < 0) {
        constant += ramp.height * ramp.offset;
        slope += ramp.height * ramp.slope;
      }
      if (!bends) continue;
      bent[line.count] = folded_;
      const S knot = line.knots[line.count] = static_cast<S>(-ramp.offset / ramp.slope);
      const S bend = line.bends[line.count++] = static_cast<S>(ramp.height * std::abs(ramp.slope));
      constant -= double{bend} * knot;
    }
    line.constant = static_cast<S>(constant);
    line.slope = static_cast<S>(slope);
    is_finite = is_finite && std::isfinite(line.constant) && std::isfinite(line.slope);
    return true;
  }

  Polyline<S> line;
  Index bent[std::size_t{Polyline<S>::capacity}] = {};  // The ramp that each knot belongs to.
  bool is_finite = true;

 private:
  static double at(const Ramp& ramp, double x) { return ramp.slope * x + ramp.offset; }

  const RampTile& tile_;
  double low_ = 0;
  double high_ = 0;
  Index folded_ = 0;
};

template <class S>
bool add_ramps(const RampTile& tile, S* room, PairMatrix<S> scores) {
  FoldedRamps<S> ramps(tile, scores.key_stride != 1, room);
  while (ramps.next()) simd::add_polyline(scores.rows(), ramps.line);
  return ramps.is_finite;
}

template <class S>
void differentiate_ramps(const RampTile& tile, Rows<const S> d_scores, double* d_terms,
                         double* d_factors, FunctionRef<void(Index, const Ramp&)> visit) {
  constexpr std::size_t most = tile_queries + tile_keys + line_values<S>;
  S room[most + tile_queries], of_diagonal[most] = {}, of_query[tile_queries] = {};
  FoldedRamps<S> ramps(tile, true, room);
  PolylineSums<S> sums{.of_diagonal = {of_diagonal + tile.keys - 1, -1}, .of_query = of_query};
  // These are the sums of g and of g x over the pairs where the ramp is not zero.
  const auto report = [&](Index i, const Ramp& ramp, double plain, double times_x) {
    visit(i, {.slope = ramp.height * times_x,
              .offset = ramp.height * plain,
              .height = ramp.slope * times_x + ramp.offset * plain});
  };
  double all = 0, all_times_x = 0;
  while (ramps.next()) {
    simd::differentiate_polyline(d_scores, ramps.line, sums);
    all = sums.plain[ramps.line.count];
    all_times_x = sums.times_x[ramps.line.count];
    for (Index k = 0; k < ramps.line.count; ++k) {
      const Ramp ramp = tile.ramp(ramps.bent[k]);
      const bool falls = ramp.slope < 0;
      report(ramps.bent[k], ramp, falls ? all - sums.plain[k] : sums.plain[k],
             falls ? all_times_x - sums.times_x[k] : sums.times_x[k]);
    }
  }
  for (Index i = 0; i < tile.count; ++i) {
    if (const Ramp ramp = tile.ramp(i); ramps.is_straight(ramp)) report(i, ramp, all, all_times_x);
  }
  std::copy_n(of_diagonal, tile.queries + tile.keys - 1, d_terms);
  for (Index i = 0; i < tile.queries; ++i) d_factors[i] += of_query[i];
}

}  // namespace posenc::detail
