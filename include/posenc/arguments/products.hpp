// What prefill multiplies in.
#pragma once

#include "posenc/detail/leaves.hpp"

namespace posenc {

/// By default, 16-bit integers where q, k, v and out are all bfloat16, and else floats.
class Products {
 public:
  Products() = default;

  /// The compute type, whatever the tensors are stored in.
  static Products floats() { return Products(nullptr); }

  /// 16-bit integers, where the processor gains from them and the compute type is float. They are
  /// usually more accurate than tensors of half. Only a program that calls this compiles them.
  template <std::same_as<float> S = float>
  static Products int16() {
    return Products(detail::simd::int16_loops<S>());
  }

 private:
  explicit Products(const detail::Int16Loops<float>* loops) : loops_(loops), is_set_(true) {}

  template <class S>
  friend const detail::Int16Loops<S>* loops_of(const Products& self,
                                               const detail::Int16Loops<S>* by_default) {
    if constexpr (std::same_as<S, float>) return self.is_set_ ? self.loops_ : by_default;
    return nullptr;
  }

  friend bool may_be_int16(const Products& self, bool by_default) {
    return self.is_set_ ? self.loops_ != nullptr : by_default;
  }

  const detail::Int16Loops<float>* loops_ = nullptr;
  bool is_set_ = false;
};

}  // namespace posenc
