// RoPE in which each axis of a position has a ladder of frequencies of its own. An axis with d
// channels rotates its pair m by position x base^(-2m / d), and the axes' pairs follow one another.
//
//   auto qwen2_vl = axial_rope<float>(80, Pairing::halves);  // Rows and columns of patches.
//   auto flux = axial_rope<float>({16, 56, 56}, Pairing::adjacent);
//   options.key_positions = Positions::ids(ids, {.axes = 3});
#pragma once

#include "posenc/encodings/rope.hpp"

namespace posenc {

struct AxialRopeOptions {
  /// Positive and finite.
  double base = 1e4;
};

namespace detail {

inline Scaling ladders(const std::vector<Index>& widths) {
  return [widths](Index /*rotary_dim*/, double base) {
    Frequencies all;
    for (const Index width : widths) {
      for (const double value : plain_frequencies(width, base).values) all.values.push_back(value);
    }
    return all;
  };
}

inline RopeAxes axes_of_widths(std::vector<Index> widths) {
  for (Index& width : widths) {
    require(width > 0 && width % 2 == 0, "axial_rope: an axis has ", width,
            " channels, but needs a positive even number");
    width /= 2;
  }
  RopeAxes axes = RopeAxes::sectioned(widths);
  axes.allows_single = false;
  return axes;
}

}  // namespace detail

/// `widths` has the channels of each of 1 to 8 axes. Each is even, and together they are at most
/// the head's width. Wan gives height and width 2 * (dim / 6) each, and time, which is first, the
/// rest.
template <ComputeScalar S>
Rope<S> axial_rope(const std::vector<Index>& widths, Pairing pairing,
                   AxialRopeOptions options = {}) {
  const RopeAxes axes = detail::axes_of_widths(widths);
  return Rope<S>(2 * std::ssize(axes.of_pair), pairing,
                 {.base = options.base, .scaling = detail::ladders(widths), .axes = axes});
}

/// Keeps a list of one width from being taken for the number below.
template <ComputeScalar S>
Rope<S> axial_rope(std::initializer_list<Index> widths, Pairing pairing,
                   AxialRopeOptions options = {}) {
  return axial_rope<S>(std::vector(widths), pairing, options);
}

/// For two axes that share `rotary_dim` equally. It is a positive multiple of 4.
template <ComputeScalar S>
Rope<S> axial_rope(Index rotary_dim, Pairing pairing, AxialRopeOptions options = {}) {
  require(rotary_dim > 0 && rotary_dim % 4 == 0, "axial_rope: the rotary width is ", rotary_dim,
          ", but must be a positive multiple of 4");
  return axial_rope<S>({rotary_dim / 2, rotary_dim / 2}, pairing, options);
}

}  // namespace posenc
