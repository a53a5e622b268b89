// The boundary of all vector code. A leaf is a loop over pointers and counts: it sees no encoding,
// mask or lambda, and its callers see no vector width. S is float or double.
#pragma once

#include <cmath>

#include "posenc/detail/simd/operands.hpp"

#ifndef POSENC_COMPILED
#include "posenc/detail/simd/dispatch.hpp"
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

// Tiles in scratch memory. These may read and write up to the end of a padded row.

/// B and C have `lanes` columns.
template <class S>
void multiply(const Product<S>& product, Index rows, Index lanes);

/// The counts of both rows and columns must be padded.
template <class S>
void transpose(Rows<const S> from, Rows<S> to, Index rows, Index columns);

/// Turns scores[key][lane] into weights, and takes them into the softmax of each lane.
template <class S>
void exponentiate_lanes(Rows<S> scores, Index keys, Index lanes, SoftmaxLanes<S> state);

/// Turns each score into e^(score - maximum), and returns their sum.
template <class S>
S exponentiate_row(S* scores, Index keys, S maximum);

/// rows[row][lane] *= factors[lane]
template <class S>
void scale_lanes(Rows<S> rows, Index count, Index lanes, const S* factors);

/// Turns scores into weights P, and dP into P (dP - delta). A hidden pair gets zeros even if its dP
/// is NaN.
template <class S>
void differentiate_softmax(Rows<S> scores, Rows<S> d_scores, Index keys, Index lanes,
                           const S* log_sums, const S* deltas);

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

/// scores[row][key] = <queries[row], key>
template <class S, class T>
void score_stream(const Stream& keys, Rows<const S> queries, Index rows, Rows<S> scores);

/// sums[row] += the sum of weights[row][key] * value
template <class S, class T>
void weigh_stream(const Stream& values, Rows<const S> weights, Index rows, Rows<S> sums);

// Sinusoids.

/// Fills a block with the waves from `first` on, at a position that has a value for each axis.
template <class S>
void evaluate_waves(const WaveTable& table, Index first, const double* position, S amplitude,
                    WaveBlock<S>& block);

template <class S>
void rotate(const WaveTable& table, const Rotation<S>& rotation);

// Shorthands.

template <class S>
void scale_row(S* row, Index width, S factor) {
  scale_rows<S>({row}, 1, width, factor);
}

template <class S>
void add_row(S* to, const S* from, Index width) {
  add_rows<S>({to}, {from}, 1, width);
}

/// The Euclidean length, or a little more where squares underflow. NaN gives infinity, so that it
/// can be compared.
template <class S>
S norm_bound(const S* row, Index width) {
  const S lost = static_cast<S>(width) * std::numeric_limits<S>::min();
  const S norm = std::sqrt(dot(row, row, width) + lost);
  return std::isnan(norm) ? infinity<S> : norm;
}

}  // namespace posenc::detail::simd
