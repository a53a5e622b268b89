// Which keys a query may see. Masks go by index in the sequence, never by position. The last
// query and the last key are the same token, unless AttentionOptions::diagonal says otherwise.
// Where a call's mask does not say how far ahead or how far back a query sees, the encoding's does.
//
//   options.mask = Mask::causal() & Mask::padding(is_real_token);
//   options.mask = Mask::sliding(1024).with_blocks(images);
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "posenc/core/borrowed.hpp"
#include "posenc/core/view.hpp"

namespace posenc {

/// Consecutive tokens that see each other, such as an image's or a prefix's.
struct MaskBlock {
  /// The sequence's number in the call.
  Index sequence = 0;
  /// The index of the block's first token among that sequence's keys.
  Index first = 0;
  /// The block must end at or before the last key.
  Index tokens = 0;
};

namespace detail {

using Flag = unsigned char;

template <class T>
concept FlagLike = std::integral<T>;

struct MaskParts {
  static constexpr Index unlimited = 4 * max_elements;

  // How far from its own key a query sees, with no exception.
  Index left = unlimited;
  Index right = unlimited;

  // How far back it sees, except for the first keys.
  Index usual_left = unlimited;
  Index first = 0;

  // How far ahead it sees, except within its block.
  Index usual_right = unlimited;
  std::optional<std::span<const MaskBlock>> blocks = {};

  Index chunk = 0;
  std::optional<std::span<const Flag>> padding = {};
  std::optional<View<const Flag>> boolean = {};

  // The size of one flag. The padding's size counts flags, but the boolean strides count bytes.
  Index padding_bytes = 1;
  Index boolean_bytes = 1;

  // Whether the limits on that side were stated, even as none.
  bool sets_behind = false;
  bool sets_ahead = false;

  /// Whether it matters which key is a query's own.
  bool has_limits() const { return std::min({behind(), right, usual_right}) < unlimited; }

  /// The most keys just before its own that a query sees.
  Index behind() const { return std::min({left, usual_left, chunk > 0 ? chunk - 1 : unlimited}); }
};

}  // namespace detail

class Mask {
 public:
  /// Hides only what the encoding needs hidden.
  Mask() = default;

  /// Hides nothing, whatever the encoding needs. So `Mask::none() & mask` is that mask alone.
  static Mask none() { return band(unlimited, unlimited); }

  /// The token's own key, and all before it.
  static Mask causal() { return Mask({.right = 0, .sets_ahead = true}); }

  /// The last `keys` keys, the token's own included. At least 1.
  static Mask sliding(Index keys) {
    require(keys > 0, "Mask::sliding: the window is ", keys,
            " keys, but must be at least 1, as it counts the token's own");
    return band(keys - 1, 0);
  }

  /// The token's own key, `left` before it and `right` after it. Both are 0 or more.
  static Mask band(Index left, Index right) {
    require(left >= 0 && right >= 0, "Mask::band: the reach is ", left, " and ", right,
            ", but must not be negative");
    return Mask({.left = std::min(left, unlimited),
                 .right = std::min(right, unlimited),
                 .sets_behind = true,
                 .sets_ahead = true});
  }

  /// The keys of the token's own chunk of `tokens`, which is at least 1. Chunks count from the
  /// first key that is not padding.
  static Mask chunks(Index tokens) {
    require(tokens > 0, "Mask::chunks: a chunk has ", tokens, " tokens, but needs at least 1");
    return Mask({.chunk = std::min(tokens, unlimited)});
  }

  /// Borrows bools or integers laid out as [batch][key]. Zero hides a key. A std::vector<bool> has
  /// no array to borrow.
  template <class R>
  requires detail::BorrowedArray<R, const detail::ElementOf<R>> &&
      detail::FlagLike<detail::ElementOf<R>>
  static Mask padding(R&& visible) {
    return Mask({.padding = std::span(as_flags(std::data(visible)),
                                      static_cast<std::size_t>(std::size(visible))),
                 .padding_bytes = sizeof(detail::ElementOf<R>)});
  }

  /// Borrows bools or integers of shape {batch or 1, heads or 1, queries or 1, keys}. Zero hides a
  /// pair.
  template <detail::FlagLike T>
  static Mask boolean(const View<T>& visible) {
    constexpr Index bytes = sizeof(T);
    // With a stride of 0, the one row of an axis serves every index.
    const auto step = [](Index extent, Index stride) { return extent > 1 ? stride * bytes : 0; };
    const Shape& shape = visible.shape();
    const Strides& strides = visible.strides();
    return Mask({.boolean = View(as_flags(visible.data()), shape,
                                 {step(shape.batch, strides.batch), step(shape.heads, strides.head),
                                  step(shape.tokens, strides.token)}),
                 .boolean_bytes = bytes});
  }

  /// The same mask, but its window does not hide the first `keys` keys: attention sinks. They count
  /// from the first key that is not padding.
  [[nodiscard]] Mask with_first(Index keys) const {
    require(keys >= 0, "Mask::with_first: the number of keys is ", keys,
            ", but must not be negative");
    require(parts_.first == 0, "Mask::with_first: the mask has its first keys already");
    if (keys == 0) return *this;
    require_no_chunks("Mask::with_first");
    Mask mask = *this;
    mask.parts_.first = std::min(keys, unlimited);
    mask.parts_.usual_left = std::exchange(mask.parts_.left, unlimited);
    return mask;
  }

  /// The same mask, but a token also sees the later keys of its block. Borrows the blocks, which
  /// are in order and do not overlap.
  template <detail::BorrowedArray<const MaskBlock> R>
  [[nodiscard]] Mask with_blocks(R&& blocks) const {
    require(!parts_.blocks, "Mask::with_blocks: the mask has its blocks already");
    require_no_chunks("Mask::with_blocks");
    Mask mask = *this;
    mask.parts_.blocks.emplace(std::data(blocks), static_cast<std::size_t>(std::size(blocks)));
    mask.parts_.usual_right = std::exchange(mask.parts_.right, unlimited);
    return mask;
  }

  /// A key is seen only if both masks allow it.
  friend Mask operator&(const Mask& a, const Mask& b) {
    const detail::MaskParts& x = a.parts_;
    const detail::MaskParts& y = b.parts_;
    require(!(x.padding && y.padding) && !(x.boolean && y.boolean),
            "Mask: at most one padding mask and one boolean mask can be combined");
    require(!(x.first && y.first) && !(x.blocks && y.blocks) && !(x.chunk && y.chunk),
            "Mask: of two that are combined, only one can have first keys, blocks or chunks");
    return Mask({.left = std::min(x.left, y.left),
                 .right = std::min(x.right, y.right),
                 .usual_left = std::min(x.usual_left, y.usual_left),
                 .first = x.first + y.first,
                 .usual_right = std::min(x.usual_right, y.usual_right),
                 .blocks = x.blocks ? x.blocks : y.blocks,
                 .chunk = x.chunk + y.chunk,
                 .padding = x.padding ? x.padding : y.padding,
                 .boolean = x.boolean ? x.boolean : y.boolean,
                 .padding_bytes = std::max(x.padding_bytes, y.padding_bytes),
                 .boolean_bytes = std::max(x.boolean_bytes, y.boolean_bytes),
                 .sets_behind = x.sets_behind || y.sets_behind,
                 .sets_ahead = x.sets_ahead || y.sets_ahead});
  }

  Mask& operator&=(const Mask& other) { return *this = *this & other; }

 private:
  static constexpr Index unlimited = detail::MaskParts::unlimited;

  explicit Mask(const detail::MaskParts& parts) : parts_(parts) {}

  void require_no_chunks(const char* call) const {
    require(parts_.chunk == 0, call, ": nothing reaches across the edge of a chunk; add ",
            "Mask::chunks afterwards with &, or use Mask::boolean");
  }

  static const detail::Flag* as_flags(const void* data) {
    return static_cast<const detail::Flag*>(data);
  }

  friend const detail::MaskParts& parts_of(const Mask& mask) { return mask.parts_; }

  detail::MaskParts parts_;
};

}  // namespace posenc
