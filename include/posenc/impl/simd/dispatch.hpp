// Defines each leaf as a call to its copy in the active tier.
#pragma once

#include "posenc/detail/leaves.hpp"
#include "posenc/impl/simd/tiers.hpp"

namespace posenc::detail::simd {

/// Loops in double stop at AVX2, which saves a third of their compile time.
template <class... Types>
inline constexpr bool lacks_double = (!std::same_as<Types, double> && ...);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define POSENC_LEAF(Result, name, parameters, arguments)       \
  template <class S>                                           \
  Result name parameters {                                     \
    POSENC_ON_ACTIVE_TIER(lacks_double<S>, name<S> arguments); \
  }
// NOLINTEND(bugprone-macro-parentheses)
#include "posenc/detail/leaf_list.hpp"

template <class From, class To>
void convert_rows(Rows<const From> from, Rows<To> to, Index count, Index width) {
  POSENC_ON_ACTIVE_TIER((lacks_double<From, To>), convert_rows(from, to, count, width));
}

template <class S, class T>
void score_stream(const Stream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                  S* scratch) {
  POSENC_ON_ACTIVE_TIER(lacks_double<S>, score_stream<S, T>(keys, queries, rows, scores, scratch));
}

template <class S, class T>
void weigh_stream(const Stream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
  POSENC_ON_ACTIVE_TIER(lacks_double<S>, weigh_stream<S, T>(values, weights, rows, sums));
}

template <class S, class T>
void score_slots(const SlotStream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                 S* scratch) {
  POSENC_ON_ACTIVE_TIER(lacks_double<S>, score_slots<S, T>(keys, queries, rows, scores, scratch));
}

template <class S, class T>
void weigh_slots(const SlotStream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
  POSENC_ON_ACTIVE_TIER(lacks_double<S>, weigh_slots<S, T>(values, weights, rows, sums));
}

template <std::same_as<float> S>
const Int16Loops<S>* int16_loops() {
  POSENC_ON_ACTIVE_TIER(true, int16_loops<S>());
}

}  // namespace posenc::detail::simd
