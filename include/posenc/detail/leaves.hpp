// The boundary of all vector code. A leaf is a loop over pointers and counts: it sees no encoding,
// mask or lambda, and its callers see no vector width. S is float or double.
#pragma once

#include "posenc/detail/operands.hpp"

namespace posenc::detail::simd {

#define POSENC_LEAF(Result, name, parameters, arguments) \
  template <class S>                                     \
  Result name parameters;
#include "posenc/detail/leaf_list.hpp"

// These also depend on a storage type.

/// Rounds to the nearest. One of the two types is float or double.
template <class From, class To>
void convert_rows(Rows<const From> from, Rows<To> to, Index count, Index width);

/// Null where the processor gains nothing from them.
template <std::same_as<float> S>
const Int16Loops<S>* int16_loops();

/// scores[row][key] = <queries[row], key>. Both have room for a multiple of 4 rows, at least 8, and
/// `scratch` for as many values as the queries. A row of scores has room for 3 more than the keys.
template <class S, class T>
void score_stream(const Stream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                  S* scratch);

/// sums[row] += the sum of weights[row][key] * value
template <class S, class T>
void weigh_stream(const Stream& values, Rows<const S> weights, Index rows, Rows<S> sums);

/// The same two over a cache. A row of scores or weights has room for 15 more than the keys, and
/// `scratch` for as many values as the queries and for `group_keys` more in each row.
template <class S, class T>
void score_slots(const SlotStream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                 S* scratch);

template <class S, class T>
void weigh_slots(const SlotStream& values, Rows<const S> weights, Index rows, Rows<S> sums);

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
