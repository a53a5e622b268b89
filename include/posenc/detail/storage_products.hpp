// The only leaves that depend on a call's storage types.
#pragma once

#include "posenc/detail/any_view.hpp"

namespace posenc::detail {

/// simd::score_stream and simd::weigh_stream for some storage type.
template <class S>
struct DecodeProducts {
  decltype(&simd::score_stream<S, S>) score = nullptr;
  decltype(&simd::weigh_stream<S, S>) weigh = nullptr;

  /// Set where rows are stored rotated. It takes queries to that basis, and outputs back.
  void (*change_basis)(Rows<S> rows, Index count, Index width) = nullptr;
};

/// The products that suit a call's storage types. They are chosen where those types are known, so
/// that a program compiles only the ones that it uses.
template <class S>
struct StorageProducts {
  template <class Q, class KeyValue, class Out>
  static StorageProducts choose() {
    using T = std::remove_const_t<KeyValue>;
    StorageProducts products{{&simd::score_stream<S, T>, &simd::weigh_stream<S, T>}, nullptr};
    if constexpr (std::same_as<T, Int8>) products.decode.change_basis = &simd::hadamard_rows<S>;
    if constexpr (std::same_as<S, float> && format_of<Q> == Format::bfloat16 &&
                  format_of<T> == Format::bfloat16 && format_of<Out> == Format::bfloat16) {
      products.prefill = simd::bfloat16_product<S>();
    }
    return products;
  }

  DecodeProducts<S> decode;
  Bfloat16Product<S> prefill;
};

}  // namespace posenc::detail
