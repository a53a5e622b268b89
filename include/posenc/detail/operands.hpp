// What the larger leaf loops are given: pointers, strides and counts, but never a vector.
#pragma once

#include <algorithm>
#include <span>

#include "posenc/core/positions.hpp"
#include "posenc/detail/blocks.hpp"
#include "posenc/detail/lookahead.hpp"
#include "posenc/detail/rows.hpp"

namespace posenc::detail {

/// C[row][lane] = sum over steps of A[row][step] * B[step][lane], plus what `keep` says of old C.
template <class S>
struct Product {
  Rows<S> c;
  const S* a = nullptr;
  Index a_row_stride = 0;
  Index a_step_stride = 0;
  Rows<const S> b;
  Index steps = 0;
  bool accumulate = false;
  const S* keep = nullptr;     // If set, a factor for each lane of the old C.
  Lookahead* ahead = nullptr;  // If set, what to prefetch meanwhile.

  // In a product of integers, what 1 stands for in each row of A, if set, and in each lane of B.
  const S* row_units = nullptr;
  const S* lane_units = nullptr;
};

/// A matrix of 16-bit integers, two to a word of S, with what 1 stands for in each key or query.
template <class S>
struct Int16Rows {
  Rows<S> words;
  S* units = nullptr;
};

/// Prefill's products in 16-bit integers, which simd/loops/int16.hpp describes.
template <class S>
struct Int16Loops {
  using Pack = void(Rows<const S> from, Index count, Index width, Int16Rows<S> to);

  Pack* pack_keys;
  Pack* pack_values;   // Two keys share a row of words, or four share two.
  Pack* pack_queries;  // They lie in lanes, and `to` does too.

  /// Does the product that is given in S, whose A are these keys and whose B are these queries.
  /// `spare` is as large as C, and has its stride.
  void (*score)(const Product<S>&, Int16Rows<S> keys, Int16Rows<S> queries, Index count,
                Index lanes, S* spare);

  /// The same with values from key `first` on. It may leave some to a product in S, and then
  /// returns true, with only their weights in `spare`, which is as large as B and has its stride.
  bool (*weigh)(const Product<S>&, Int16Rows<S> values, Index first, Index width, Index lanes,
                S* spare);
};

/// The online softmax of some queries, with one lane for each.
template <class S>
struct SoftmaxLanes {
  S* maxima = nullptr;
  S* sums = nullptr;  // Of e^(score - maximum).
  S* keep = nullptr;  // The factor by which the latest maximum shrank all that came before.

  SoftmaxLanes from(Index lane) const { return {maxima + lane, sums + lane, keep + lane}; }
};

/// Where a key's score or weight lies in its row. In the order of the keys, each step touches four
/// places in every row, which is more than the processor's prefetcher can tell from the stream.
enum class ScoreOrder { as_keys, as_read };

/// Where some of the caller's keys or values lie. A list serves plain tensors and pages alike.
using RowList = std::span<const std::byte* const>;

/// Keys or values in any storage type.
struct Stream {
  RowList rows;
  Index width = 0;
  RowList next = {};  // Those that will be read after them.
  ScoreOrder order = ScoreOrder::as_keys;
};

/// The entries of a matrix whose column, less their row, is among some offsets.
struct Band {
  Index rows = 0;
  Index columns = 0;
  Range offsets;

  /// The pairs of a grid whose key's number, less their query's, is among the offsets.
  template <class S>
  static Band of(PairMatrix<S> grid, Index queries, Index keys, Range offsets) {
    if (grid.key_stride == 1) return {queries, keys, offsets};
    return {keys, queries, {1 - offsets.end, 1 - offsets.begin}};
  }
};

/// Which row of a table each distance selects. Scratch has a slot for each row that is in use.
struct RowMap {
  Interval distances;  // Those beyond are clipped to these.

  /// One for each distance, and negative for no row. Without them, the rows count up.
  const std::int32_t* rows = nullptr;

  Index first = 0;  // The rows in use.
  Index count = 0;

  bool is_sorted = false;  // Up or down, and with a row for every distance.

  /// The slot after the rows stands for no row.
  Index slot_count() const { return rows ? count + 1 : count; }

  POSENC_INLINE Index slot_of(Position distance) const {
    return slot_at(std::clamp(distance, distances.min, distances.max) - distances.min);
  }

  /// That of the distance with this number.
  POSENC_INLINE Index slot_at(Index i) const {
    return !rows ? i : rows[i] < 0 ? count : rows[i] - first;
  }

  /// Whether all these distances are clipped to one.
  bool clips(Interval some) const {
    return some.max <= distances.min || some.min >= distances.max || distances.min == distances.max;
  }

  /// Without the rows that these distances never select.
  RowMap within(Interval some) const {
    const Interval kept{std::clamp(some.min, distances.min, distances.max),
                        std::clamp(some.max, distances.min, distances.max)};
    const Index skipped = kept.min - distances.min, size = kept.max - kept.min + 1;
    if (!rows) return {kept, nullptr, first + skipped, size};
    if (is_sorted) {
      const auto [least, most] = std::minmax(rows[skipped], rows[skipped + size - 1]);
      return {kept, rows + skipped, least, most - least + 1, true};
    }
    Index begin = first + count, end = first;
    for (const Index row : std::span(rows + skipped, static_cast<std::size_t>(size))) {
      if (row >= 0) begin = std::min(begin, row);
      end = std::max(end, row + 1);
    }
    return {kept, rows + skipped, std::min(begin, end), std::max<Index>(end - begin, 0)};
  }
};

/// A tile whose rows and lanes each have a place: a position, or any other whole number.
struct Places {
  Index rows = 0;
  Index lanes = 0;
  const Position* of_row = nullptr;
  const Position* of_lane = nullptr;
};

/// Consecutive tokens whose places rise by one each, fall by one each, or stay.
struct PlaceRun {
  Range tokens;
  Position first;
  Position step;
};

/// The places of a tile's queries or keys: their positions on one axis, times a sign.
class PlaceRuns {
 public:
  static constexpr Index capacity = 96;  // In tokens.

  PlaceRuns(const PositionRun& positions, Index count, Index axis, Position sign = 1)
      : tokens(count) {
    const Index first = axis * positions.axis_stride;
    if (positions.ids) add_all(positions.ids + first, sign);
    if (positions.reals) add_all(positions.reals + first, sign);
    if (!positions.is_listed()) add({{0, count}, sign * positions.start, sign * positions.step});
  }

  std::span<const PlaceRun> all() const { return {runs_, count_}; }

  void list(Position* places) const {
    for (const PlaceRun& run : all()) {
      for (Index i = 0; i < run.tokens.size(); ++i) *places++ = run.first + run.step * i;
    }
  }

  Index tokens;
  Interval bounds{max_position, -max_position};

 private:
  /// They are whole, even if they are held as doubles.
  template <class T>
  void add_all(const T* ids, Position sign) {
    for (Index begin = 0, end = 0; begin < tokens; begin = end) {
      const bool rises = begin + 1 < tokens && ids[begin + 1] != ids[begin];
      for (end = begin + 1; end < tokens && ids[end] == ids[end - 1] + static_cast<T>(rises);)
        ++end;
      add({{begin, end}, sign * static_cast<Position>(ids[begin]), rises ? sign : 0});
    }
  }

  void add(const PlaceRun& run) {
    const Position last = run.first + run.step * (run.tokens.size() - 1);
    bounds = PositionBounds::hull(bounds, {std::min(run.first, last), std::max(run.first, last)});
    runs_[count_++] = run;
  }

  std::size_t count_ = 0;
  union {  // So that they are not cleared first.
    PlaceRun runs_[capacity];
  };
};

/// Numbers in more precision than S has, each as the sum of two.
template <class S>
struct SplitNumbers {
  const S* high = nullptr;
  const S* low = nullptr;
};

/// A tile's numbers x = of_diagonal[row][lane] * its query's factor, and a function of them that is
/// linear between some knots: constant + slope * x + the sum of bend * max(x, knot).
template <class S>
struct Polyline {
  static constexpr Index capacity = 32;

  Rows<const S> of_diagonal;
  const S* factors = nullptr;
  bool queries_are_lanes = true;
  Index rows = 0;
  Index lanes = 0;

  S constant = 0;
  S slope = 0;
  Index count = 0;
  S knots[capacity] = {};
  S bends[capacity] = {};
};

/// Sums over a tile with the queries in its lanes, of the gradient g with respect to a polyline.
template <class S>
struct PolylineSums {
  // These are added to: the gradients with respect to the two factors of x.
  Rows<S> of_diagonal;
  S* of_query = nullptr;

  // These are set: for each knot the sums of g and g x beyond it, and then those over all pairs.
  S plain[Polyline<S>::capacity + 1] = {};
  S times_x[Polyline<S>::capacity + 1] = {};
};

/// The counts of some queries, with one lane for each, as they go back through a tile's keys.
template <class S>
struct CountLanes {
  Index keys = 0;
  Index lanes = 0;
  Rows<S> gates;
  Rows<const S> by_slot;
  S last = 0;  // The last row.
  S slope = 1;

  // A count is the sum of these. The third is only written.
  S* rows = nullptr;
  S* fractions = nullptr;
  S* lost = nullptr;
};

/// MurmurHash3's finaliser: each bit of the result depends on every bit of the word.
POSENC_INLINE std::uint32_t scrambled(std::uint32_t word) {
  word = (word ^ word >> 16) * 0x85EBCA6B;
  word = (word ^ word >> 13) * 0xC2B2AE35;
  return word ^ word >> 16;
}

/// A random word for each of some consecutive tokens.
struct RandomWords {
  std::uint64_t seed = 0;
  Index first = 0;

  POSENC_INLINE std::uint32_t operator[](Index i) const {
    return scrambled(static_cast<std::uint32_t>(first + i) ^ static_cast<std::uint32_t>(seed)) +
           static_cast<std::uint32_t>(seed >> 32);
  }
};

/// A pair is dropped if the scrambled sum of its two words is below the threshold.
struct DropPattern {
  RandomWords of_row;
  RandomWords of_lane;
  std::uint32_t threshold = 0;
  double factor = 1;  // For the pairs that stay.
};

inline constexpr Index waves_per_block = 64;

/// A position is split into a multiple of this and a remainder, whose waves come from a table.
inline constexpr Index wave_steps = 32;

template <class S>
struct alignas(cache_line) WaveBlock {
  S sine[waves_per_block];
  S cosine[waves_per_block];
};

/// Frequencies in turns per position, each the sum of a coarse part and the rest.
template <class S>
struct WaveTable {
  // [axis][wave], padded to whole blocks; zero where a wave reads another axis.
  Rows<const double> coarse;
  Rows<const double> rest;
  const WaveBlock<S>* steps = nullptr;  // [block][axis][remainder]
  Index axes = 1;
  Index waves = 0;
};

/// A few tokens to rotate in place, in all their heads.
template <class S>
struct Rotation {
  static constexpr Index max_tokens = wave_steps;

  Rows<S> rows;  // Head 0's tokens, from the first channel that rotates.
  Index heads = 1;
  Index head_stride = 0;
  Index tokens = 0;
  const double* positions = nullptr;  // [token][axis]
  double amplitude = 1;
  bool adjacent = false;  // Channel 2m pairs with 2m + 1, and else m with m + waves.
};

/// One token to rotate in place, in all its heads, by the caller's own sines and cosines.
template <class S>
struct GivenRotation {
  Rows<S> heads;  // From the first channel that rotates.
  Index head_count = 1;
  Index pairs = 0;
  Index half = pairs;  // From a pair's first channel to its second, unless they are adjacent.
  const S* cosines = nullptr;
  const S* sines = nullptr;
  S sign = 1;  // Of the sines.
  bool adjacent = false;
};

}  // namespace posenc::detail
