// The only leaves that depend on a call's storage types.
#pragma once

#include "posenc/detail/any_view.hpp"

namespace posenc::detail {

/// The products that suit a call's storage types. They are chosen where those types are known, so
/// that a program compiles only the ones that it uses.
template <class S>
struct StorageProducts {
  template <class Q, class KeyValue, class Out>
  static StorageProducts of_tensors() {
    using T = std::remove_const_t<KeyValue>;
    return {.score_stream = &simd::score_stream<S, T>,
            .weigh_stream = &simd::weigh_stream<S, T>,
            .int16 = int16_by_default<Q, T, Out>()};
  }

  template <class Q, class T, class Out>
  static StorageProducts of_cache() {
    return {.score_slots = &simd::score_slots<S, T>,
            .weigh_slots = &simd::weigh_slots<S, T>,
            .int16 = int16_by_default<Q, T, Out>()};
  }

  template <class... Types>
  static const Int16Loops<S>* int16_by_default() {
    if constexpr (std::same_as<S, float> && ((format_of<Types> == Format::bfloat16) && ...))
      return simd::int16_loops<S>();
    return nullptr;
  }

  decltype(&simd::score_stream<S, S>) score_stream = nullptr;
  decltype(&simd::weigh_stream<S, S>) weigh_stream = nullptr;
  decltype(&simd::score_slots<S, S>) score_slots = nullptr;
  decltype(&simd::weigh_slots<S, S>) weigh_slots = nullptr;
  const Int16Loops<S>* int16 = nullptr;
};

}  // namespace posenc::detail
