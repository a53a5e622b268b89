// Proportional RoPE (Gemma 4): the fastest fraction of the pairs rotate and the rest stand still.
// Unlike a partial rotary width, pairs and frequencies are those of the whole head, so give Rope
// the head's full width.
#pragma once

#include "posenc/encodings/scaling.hpp"

namespace posenc::scaling {

struct Proportional {
  /// Required: the share of pairs that rotate, above 0 and at most 1.
  double fraction = 0;
  /// Positive. It divides the frequencies, as in Linear.
  double factor = 1;

  Frequencies operator()(Index rotary_dim, double base) const {
    constexpr const char* call = "scaling::Proportional";
    require(fraction > 0 && fraction <= 1, call, ": fraction is ", fraction,
            "; set it above 0 and at most 1");
    require_positive("scaling::Proportional: factor", factor);
    const auto rotating = static_cast<Index>(fraction * static_cast<double>(rotary_dim) / 2);
    return detail::adjusted_frequencies(call, rotary_dim, base, [&](Index pair, long double plain) {
      return pair < rotating ? plain / factor : 0.0L;
    });
  }
};

}  // namespace posenc::scaling
