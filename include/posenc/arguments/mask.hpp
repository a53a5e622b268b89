// Which keys a query may see. Masks go by index in the sequence, never by position. The last
// query meets the last key, unless AttentionOptions::diagonal moves that.
//
//   options.mask = Mask::causal() & Mask::padding(is_real_token);
#pragma once

#include <algorithm>
#include <optional>

#include "posenc/core/borrowed.hpp"
#include "posenc/core/view.hpp"

namespace posenc {
namespace detail {

using Flag = unsigned char;

template <class T>
concept FlagLike = std::integral<T> && sizeof(T) == 1;

struct MaskParts {
  static constexpr Index unlimited = 4 * max_elements;

  Index left = unlimited;
  Index right = unlimited;
  std::optional<std::span<const Flag>> padding = {};
  std::optional<View<const Flag>> boolean = {};
};

}  // namespace detail

class Mask {
 public:
  /// Hides nothing.
  Mask() = default;
  static Mask none() { return {}; }

  static Mask causal() { return Mask({.right = 0}); }

  /// The last `keys` keys, the token's own included.
  static Mask sliding(Index keys) {
    require(keys > 0, "Mask::sliding: the window is ", keys,
            " keys, but must be at least 1, as it counts the token's own");
    return band(keys - 1, 0);
  }

  /// The token's own key, `left` before it and `right` after it.
  static Mask band(Index left, Index right) {
    require(left >= 0 && right >= 0, "Mask::band: the reach is ", left, " and ", right,
            ", but must not be negative");
    constexpr Index unlimited = detail::MaskParts::unlimited;
    return Mask({.left = std::min(left, unlimited), .right = std::min(right, unlimited)});
  }

  /// Borrows bools or bytes laid out as [batch][key]. Zero hides a key. A std::vector<bool> holds
  /// no bytes.
  template <class R>
  requires detail::BorrowedArray<R, const detail::ElementOf<R>> &&
      detail::FlagLike<detail::ElementOf<R>>
  static Mask padding(R&& visible) {
    return Mask({.padding = std::span(as_flags(std::data(visible)),
                                      static_cast<std::size_t>(std::size(visible)))});
  }

  /// Borrows bools or bytes of shape {batch or 1, heads or 1, queries, keys}. Zero hides a pair.
  template <detail::FlagLike T>
  static Mask boolean(const View<T>& visible) {
    return Mask({.boolean = View(as_flags(visible.data()), visible.shape(), visible.strides())});
  }

  /// A key is seen only if both masks allow it.
  friend Mask operator&(const Mask& a, const Mask& b) {
    const detail::MaskParts& x = a.parts_;
    const detail::MaskParts& y = b.parts_;
    require(!(x.padding && y.padding) && !(x.boolean && y.boolean),
            "Mask: at most one padding mask and one boolean mask can be combined");
    return Mask({std::min(x.left, y.left), std::min(x.right, y.right),
                 x.padding ? x.padding : y.padding, x.boolean ? x.boolean : y.boolean});
  }

 private:
  explicit Mask(const detail::MaskParts& parts) : parts_(parts) {}

  static const detail::Flag* as_flags(const void* data) {
    return static_cast<const detail::Flag*>(data);
  }

  friend const detail::MaskParts& parts_of(const Mask& mask) { return mask.parts_; }

  detail::MaskParts parts_;
};

}  // namespace posenc
