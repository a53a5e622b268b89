// A piece of a piecewise linear bias. A network with one hidden layer of ReLUs is a sum of these.
#pragma once

#include "posenc/detail/function_ref.hpp"
#include "posenc/detail/rows.hpp"

namespace posenc {

/// height * max(0, slope * x + offset)
struct Ramp {
  double slope = 0;
  double offset = 0;
  double height = 0;
};

namespace detail {

/// A sum of ramps of x = terms[the pair's diagonal] * factors[its query].
struct RampTile {
  Index queries;
  Index keys;
  const double* terms;
  const double* factors;
  Index count;
  FunctionRef<Ramp(Index)> ramp;
};

// Like the leaves, these two are compiled only where a hook calls them, or in posenc::compiled.

/// `room` holds the terms and the factors as S, padded. Returns whether the bias is finite.
template <class S>
bool add_ramps(const RampTile& tile, S* room, PairMatrix<S> scores);

/// Sets the gradients of the terms, adds to those of the factors, and visits those of the ramps.
template <class S>
void differentiate_ramps(const RampTile& tile, Rows<const S> d_scores, double* d_terms,
                         double* d_factors, FunctionRef<void(Index, const Ramp&)> visit);

}  // namespace detail
}  // namespace posenc
