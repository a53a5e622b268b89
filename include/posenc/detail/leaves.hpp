// The boundary of all vector code. A leaf is a loop over pointers and counts: it sees no encoding,
// mask or lambda, and its callers see no vector width. S is float or double.
#pragma once

#include "posenc/detail/operands.hpp"

#ifndef POSENC_COMPILED
#include "posenc/impl/simd/dispatch.hpp"
#endif

namespace posenc::detail::simd {

// Rows of any length and alignment.

/// Rounds to the nearest. One of the two types is float or double.
template <class From, class To>
void convert_rows(Rows<const From> from, Rows<To> to, Index count, Index width);

template <class S>
S dot(const S* a, const S* b, Index count);

template <class S>
void scale_rows(Rows<S> rows, Index count, Index width, S factor);

/// rows[row][column] *= factors[column]
template <class S>
void scale_columns(Rows<S> rows, Index count, Index width, const S* factors);

/// Row by row, in order. A stride may be zero or negative, and the rows of `to` may overlap.
template <class S>
void add_rows(Rows<S> to, Rows<const S> from, Index count, Index width);

/// to[column] += the sum of from[row][column]
template <class S>
void add_column_sums(S* to, Rows<const S> from, Index count, Index width);

/// At least `least`. NaN is passed over.
template <class S>
S largest_of(const S* values, Index count, S least);

template <class S>
bool all_finite(Rows<const S> rows, Index count, Index width);

/// The index of the first value that is neither zero nor of a size from `least` to below `limit`,
/// or else the count. NaN is passed over.
template <class S>
Index first_outside(const S* values, Index count, S least, S limit);

/// Each row's Euclidean length, or a little more where squares underflow. NaN gives infinity, so
/// that it can be compared.
template <class S>
void bound_norms(Rows<const S> rows, Index count, Index width, S* norms);

/// Sets scores[row][key] to minus infinity where flags[row][key] is zero.
template <class S>
void hide_unflagged(Rows<S> scores, Rows<const unsigned char> flags, Index count, Index keys);

// Tiles in scratch memory. These may read and write up to the end of a padded row.

/// B and C have `lanes` columns.
template <class S>
void multiply(const Product<S>& product, Index rows, Index lanes);

/// to[column][row] = from[row][column] * *factors[column], with both counts padded.
template <class S>
void transpose(Rows<const S> from, Rows<S> to, Index rows, Index columns, Rows<const S> factors);

template <class S>
void copy_band(Rows<const S> from, Rows<S> to, const Band& band);

/// Sets a band to minus infinity.
template <class S>
void hide_band(Rows<S> scores, const Band& band);

/// With `gathers`, by_pair[row][lane] += by_slot[slot][lane], where the row's place less the lane's
/// selects the slot; else the reverse.
template <bool gathers, class S>
void transfer_slots(Rows<S> by_pair, Rows<S> by_slot, const PlaceRuns& rows, const PlaceRuns& lanes,
                    const RowMap& map);

/// scores[row][lane] += values[the lane's place less the row's, less `least`]. It may read a cache
/// line beyond each end of the values.
template <class S>
void add_by_difference(Rows<S> scores, const Places& places, const S* values, Position least);

/// scores[row][lane] += of_row[row] + of_lane[lane], where large terms may cancel.
template <class S>
void add_by_line(Rows<S> scores, Index rows, Index lanes, SplitNumbers<S> of_row,
                 SplitNumbers<S> of_lane);

/// scores[row][lane] += factor * <keys[row], vector>
template <class S>
void add_key_products(Rows<S> scores, Index rows, Index lanes, Rows<const S> keys, const S* vector,
                      Index width, S factor);

/// Adds a bias. Where that is minus infinity, so is the sum, even from a NaN.
template <class S>
void add_or_hide(Rows<S> scores, Rows<const S> bias, Index rows, Index lanes);

template <class S>
void drop(Rows<S> weights, Index rows, Index lanes, const DropPattern& pattern);

/// Turns scores[key][lane] into weights, and takes them into the softmax of each lane.
template <class S>
void exponentiate_lanes(Rows<S> scores, Index keys, Index lanes, SoftmaxLanes<S> state);

/// Turns each score into e^(score - maximum), and returns their sum.
template <class S>
S exponentiate_row(S* scores, Index keys, S maximum);

/// Turns scores into weights P, and dP into P (dP - delta). A hidden pair gets zeros even if its dP
/// is NaN. Adds each lane's P to its sum. No weight exceeds e^(1/16), whatever its log-sum-exp.
template <class S>
void differentiate_softmax(Rows<S> scores, Rows<S> d_scores, Index keys, Index lanes,
                           const S* log_sums, const S* deltas, S* sums);

/// score = softcap * tanh(score / softcap)
template <class S>
void apply_softcap(double softcap, Rows<S> scores, Index rows, Index width);

/// Takes the gradients with respect to capped scores back to the products.
template <class S>
void differentiate_softcap(double softcap, Rows<const S> capped, Rows<S> d_scores, Index rows,
                           Index width);

/// Null unless the processor has the instruction.
template <std::same_as<float> S>
Bfloat16Product<S> bfloat16_product();

// Decoding, from keys and values that are stored as T.

/// scores[row][key] = <queries[row], key>. Both have room for a multiple of 4 rows, at least 8, and
/// `scratch` for as many values as the queries. A row of scores has room for 3 more than the keys.
template <class S, class T>
void score_stream(const Stream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                  S* scratch);

/// sums[row] += the sum of weights[row][key] * value
template <class S, class T>
void weigh_stream(const Stream& values, Rows<const S> weights, Index rows, Rows<S> sums);

// Int8, which loops/int8.hpp describes. Its products above work in the rotated basis.

template <class S>
void hadamard_rows(Rows<S> rows, Index count, Index width);

template <class S, std::same_as<Int8> T>
void read_coded(Rows<const std::byte> from, Rows<S> to, Index count, Index width);

/// Leaves `from` rotated. A row that is not finite, or too large for a float, reads back as NaN.
template <class S, std::same_as<Int8> T>
void write_coded(Rows<S> from, Rows<std::byte> to, Index count, Index width);

// Sinusoids.

/// Fills a block with the waves from `first` on, at a position that has a value for each axis.
/// It does not read the table's steps.
template <class S>
void evaluate_waves(const WaveTable<S>& table, Index first, const double* position,
                    WaveBlock<S>& block);

template <class S>
void rotate(const WaveTable<S>& table, const Rotation<S>& rotation);

template <class S>
void rotate_given(const GivenRotation<S>& rotation);

// Shorthands.

template <class S>
void scale_row(S* row, Index width, S factor) {
  scale_rows<S>({row}, 1, width, factor);
}

template <class S>
void add_row(S* to, const S* from, Index width) {
  add_rows<S>({to}, {from}, 1, width);
}

}  // namespace posenc::detail::simd
