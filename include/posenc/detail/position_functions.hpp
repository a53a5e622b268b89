// Calls an encoding's function of a position. One that takes a Position must never be given a real
// number, which C++ would cut to a whole one without a word.
#pragma once

#include <functional>

#include "posenc/core/positions.hpp"

namespace posenc::detail {

/// Whether the parameter after `Before` is a double. Braces forbid narrowing and deduction.
template <class Function, class... Before>
concept TakesReal = requires(Function& function, double real, Before... before) {
  function(before..., {real});
};

/// function(position), or function(position, axis) if it takes both.
template <class Function>
double at_position(Function& function, const PositionRun& run, Index token, Index axis = 0) {
  if constexpr (std::same_as<const Function, const std::identity>) {
    return run.real(token, axis);
  } else if constexpr (TakesReal<Function>) {
    return static_cast<double>(function(run.real(token, axis)));
  } else if constexpr (std::is_invocable_v<Function&, Position>) {
    return static_cast<double>(function(run.at(token, axis)));
  } else if constexpr (requires(double real) { function({real}, axis); }) {
    return static_cast<double>(function(run.real(token, axis), axis));
  } else {
    return static_cast<double>(function(run.at(token, axis), axis));
  }
}

}  // namespace posenc::detail
