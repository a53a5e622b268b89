// Flat arrays that a call borrows from its caller. A temporary container does not compile.
#pragma once

#include <span>

#include "posenc/core/types.hpp"

namespace posenc {
namespace detail {

template <class R>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<R&>()))>;

/// Contiguous elements of one of the listed types, which outlive the expression that names them.
template <class R, class... Elements>
concept BorrowedArray = std::ranges::contiguous_range<R> && std::ranges::borrowed_range<R> &&
    (std::is_convertible_v<ElementOf<R> (*)[], Elements (*)[]> || ...);

}  // namespace detail

/// A vector, array or span of either of two element types, or nothing.
template <class Narrow, class Wide>
class Borrowed {
 public:
  Borrowed() = default;

  template <detail::BorrowedArray<Narrow, Wide> R>
  Borrowed(R&& values)  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : size_(static_cast<Index>(std::size(values))), given_(true) {
    if constexpr (detail::BorrowedArray<R, Narrow>) {
      narrow_ = std::data(values);
    } else {
      wide_ = std::data(values);
    }
  }

  explicit operator bool() const { return given_; }
  Index size() const { return size_; }
  std::remove_const_t<Wide> operator[](Index i) const { return narrow_ ? narrow_[i] : wide_[i]; }

  void set(Index i, Wide value) const {
    if (narrow_) {
      narrow_[i] = static_cast<Narrow>(value);
    } else {
      wide_[i] = value;
    }
  }

  std::span<const std::byte> bytes() const {
    const auto size = static_cast<std::size_t>(size_);
    return narrow_ ? std::as_bytes(std::span(narrow_, size))
                   : std::as_bytes(std::span(wide_, size));
  }

 private:
  Narrow* narrow_ = nullptr;
  Wide* wide_ = nullptr;
  Index size_ = 0;
  bool given_ = false;
};

using Reals = Borrowed<float, double>;
using ConstReals = Borrowed<const float, const double>;
using Integers = Borrowed<const std::int32_t, const std::int64_t>;

}  // namespace posenc
