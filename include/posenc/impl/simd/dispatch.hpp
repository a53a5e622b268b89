// Defines each leaf as a call to its copy in the active tier.
#pragma once

#include "posenc/impl/simd/tiers.hpp"

namespace posenc::detail::simd {

template <class From, class To>
void convert_rows(Rows<const From> from, Rows<To> to, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER(convert_rows(from, to, count, width));
}

template <class S>
S dot(const S* a, const S* b, Index count) {
  POSENC_ON_ACTIVE_TIER(dot(a, b, count));
}

template <class S>
void scale_rows(Rows<S> rows, Index count, Index width, S factor) {
  POSENC_ON_ACTIVE_TIER(scale_rows(rows, count, width, factor));
}

template <class S>
void add_rows(Rows<S> to, Rows<const S> from, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER(add_rows(to, from, count, width));
}

template <class S>
void add_column_sums(S* to, Rows<const S> from, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER(add_column_sums(to, from, count, width));
}

template <class S>
S largest_of(const S* values, Index count, S least) {
  POSENC_ON_ACTIVE_TIER(largest_of(values, count, least));
}

template <class S>
bool all_finite(Rows<const S> rows, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER(all_finite(rows, count, width));
}

template <class S>
Index first_outside(const S* values, Index count, S least, S limit) {
  POSENC_ON_ACTIVE_TIER(first_outside(values, count, least, limit));
}

template <class S>
void bound_norms(Rows<const S> rows, Index count, Index width, S* norms) {
  POSENC_ON_ACTIVE_TIER(bound_norms(rows, count, width, norms));
}

template <class S>
void hide_unflagged(Rows<S> scores, Rows<const unsigned char> flags, Index count, Index keys) {
  POSENC_ON_ACTIVE_TIER(hide_unflagged(scores, flags, count, keys));
}

template <class S>
void multiply(const Product<S>& product, Index rows, Index lanes) {
  POSENC_ON_ACTIVE_TIER(multiply(product, rows, lanes));
}

template <class S>
void transpose(Rows<const S> from, Rows<S> to, Index rows, Index columns, Rows<const S> factors) {
  POSENC_ON_ACTIVE_TIER(transpose(from, to, rows, columns, factors));
}

template <class S>
void copy_band(Rows<const S> from, Rows<S> to, const Band& band) {
  POSENC_ON_ACTIVE_TIER(change_band<false>(from, to, band));
}

template <class S>
void hide_band(Rows<S> scores, const Band& band) {
  POSENC_ON_ACTIVE_TIER(change_band<true, S>({}, scores, band));
}

template <bool gathers, class S>
void transfer_slots(Rows<S> by_pair, Rows<S> by_slot, const PlaceRuns& rows, const PlaceRuns& lanes,
                    const RowMap& map) {
  POSENC_ON_ACTIVE_TIER(SlotTransfer<S, gathers>::run(by_pair, by_slot, rows, lanes, map));
}

template <class S>
void add_by_difference(Rows<S> scores, const Places& places, const S* values, Position least) {
  POSENC_ON_ACTIVE_TIER(add_by_difference(scores, places, values, least));
}

template <class S>
void add_by_line(Rows<S> scores, Index rows, Index lanes, SplitNumbers<S> of_row,
                 SplitNumbers<S> of_lane) {
  POSENC_ON_ACTIVE_TIER(add_by_line(scores, rows, lanes, of_row, of_lane));
}

template <class S>
void add_key_products(Rows<S> scores, Index rows, Index lanes, Rows<const S> keys, const S* vector,
                      Index width, S factor) {
  POSENC_ON_ACTIVE_TIER(add_key_products(scores, rows, lanes, keys, vector, width, factor));
}

template <class S>
void add_or_hide(Rows<S> scores, Rows<const S> bias, Index rows, Index lanes) {
  POSENC_ON_ACTIVE_TIER(add_or_hide(scores, bias, rows, lanes));
}

template <class S>
void drop(Rows<S> weights, Index rows, Index lanes, const DropPattern& pattern) {
  POSENC_ON_ACTIVE_TIER(drop(weights, rows, lanes, pattern));
}

template <class S>
void exponentiate_lanes(Rows<S> scores, Index keys, Index lanes, SoftmaxLanes<S> state) {
  POSENC_ON_ACTIVE_TIER(exponentiate_lanes(scores, keys, lanes, state));
}

template <class S>
S exponentiate_row(S* scores, Index keys, S maximum) {
  POSENC_ON_ACTIVE_TIER(exponentiate_row(scores, keys, maximum));
}

template <class S>
void scale_columns(Rows<S> rows, Index count, Index width, const S* factors) {
  POSENC_ON_ACTIVE_TIER(scale_columns(rows, count, width, factors));
}

template <class S>
void differentiate_softmax(Rows<S> scores, Rows<S> d_scores, Index keys, Index lanes,
                           const S* log_sums, const S* deltas, S* sums) {
  POSENC_ON_ACTIVE_TIER(
      differentiate_softmax(scores, d_scores, keys, lanes, log_sums, deltas, sums));
}

template <class S>
void apply_softcap(double softcap, Rows<S> scores, Index rows, Index width) {
  POSENC_ON_ACTIVE_TIER(apply_softcap(softcap, scores, rows, width));
}

template <class S>
void differentiate_softcap(double softcap, Rows<const S> capped, Rows<S> d_scores, Index rows,
                           Index width) {
  POSENC_ON_ACTIVE_TIER(differentiate_softcap(softcap, capped, d_scores, rows, width));
}

template <class S, class T>
void score_stream(const Stream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                  S* scratch) {
  POSENC_ON_ACTIVE_TIER(score_stream<S, T>(keys, queries, rows, scores, scratch));
}

template <class S, class T>
void weigh_stream(const Stream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
  POSENC_ON_ACTIVE_TIER(weigh_stream<S, T>(values, weights, rows, sums));
}

template <class S>
void hadamard_rows(Rows<S> rows, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER(hadamard_rows(rows, count, width));
}

template <class S, std::same_as<Int8> T>
void read_coded(Rows<const std::byte> from, Rows<S> to, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER(read_int8(from, to, count, width));
}

template <class S, std::same_as<Int8> T>
void write_coded(Rows<S> from, Rows<std::byte> to, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER(write_int8(from, to, count, width));
}

template <class S>
void evaluate_waves(const WaveTable<S>& table, Index first, const double* position,
                    WaveBlock<S>& block) {
  POSENC_ON_ACTIVE_TIER(evaluate_waves(table, first, position, block));
}

template <class S>
void rotate(const WaveTable<S>& table, const Rotation<S>& rotation) {
  POSENC_ON_ACTIVE_TIER(rotate(table, rotation));
}

template <class S>
void rotate_given(const GivenRotation<S>& rotation) {
  POSENC_ON_ACTIVE_TIER(rotate_given(rotation));
}

template <std::same_as<float> S>
Bfloat16Product<S> bfloat16_product() {
#if POSENC_HIGHEST_TIER >= 3
  if (active_tier() == Tier::avx512_bfloat16) return &avx512_bfloat16::Bfloat16Step<S>::run;
#endif
  return nullptr;
}

}  // namespace posenc::detail::simd
