// Two-dimensional RoPE for image patches (Qwen2-VL's vision tower). The first half of the pairs
// turns by axis 0 and the second by axis 1, and the frequencies base^(-4m / dim) restart for each.
//
//   auto rope = axial_rope<float>(80, Pairing::halves);
//   options.key_positions = Positions::ids(rows_then_columns, {.axes = 2});
#pragma once

#include "posenc/encodings/rope.hpp"

namespace posenc {

struct AxialRopeOptions {
  double base = 1e4;
};

template <ComputeScalar S>
Rope<S> axial_rope(Index rotary_dim, Pairing pairing, AxialRopeOptions options = {}) {
  require(rotary_dim > 0 && rotary_dim % 4 == 0, "axial_rope: the rotary width is ", rotary_dim,
          ", but must be a positive multiple of 4");
  const auto restarting = [](Index dim, double axis_base) {
    const std::vector<double> one_axis = plain_frequencies(dim / 2, axis_base).values;
    Frequencies both{.values = one_axis};
    both.values.insert(both.values.end(), one_axis.begin(), one_axis.end());
    return both;
  };
  RopeAxes axes = RopeAxes::sectioned({rotary_dim / 4, rotary_dim / 4});
  axes.allows_single = false;
  return Rope<S>(rotary_dim, pairing, {.base = options.base, .scaling = restarting, .axes = axes});
}

}  // namespace posenc
