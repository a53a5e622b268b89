// What an encoding needs of attention beside its own terms. A call takes from here whatever it
// leaves out. A Needs is an encoding itself, so any other can be given one:
//
//   Compose t5(T5Bias<float>(table, T5Direction::causal), Needs{.scale = 1});
#pragma once

#include <optional>

#include "posenc/core/mask.hpp"
#include "posenc/policy/stage.hpp"

namespace posenc {

struct Needs {
  static constexpr Stage stages =
      Stage::needs | Stage::axes | Stage::real_positions | Stage::backward;

  /// Of causal masks, windows, bands, chunks and first keys. It borrows no flags or blocks.
  Mask mask = {};
  std::optional<double> scale = {};
  std::optional<double> softcap = {};

  /// Refuses a call without AttentionOptions::sinks.
  bool sinks = false;

  Needs needs(Index /*dim*/) const { return *this; }
};

namespace detail {

/// Numbers that differ by more than rounding leave NaN, so the call must then give its own.
inline void join_need(std::optional<double>& whole, const std::optional<double>& part) {
  if (!part) return;
  const bool agree = !whole || *whole == *part || std::abs(*whole / *part - 1) < 1e-7;
  whole = agree ? *part : std::numeric_limits<double>::quiet_NaN();
}

inline void join_needs(Needs& whole, const Needs& part) {
  whole.mask &= part.mask;
  join_need(whole.scale, part.scale);
  join_need(whole.softcap, part.softcap);
  whole.sinks = whole.sinks || part.sinks;
}

}  // namespace detail
}  // namespace posenc
