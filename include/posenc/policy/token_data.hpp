// The data that an encoding takes with each call: some numbers for each token and query head, such
// as a gate that the model computes from the token.
//
//   TokenData token_data() const { return {.query_width = 1}; }
#pragma once

#include <limits>

#include "posenc/core/types.hpp"

namespace posenc {

struct TokenData {
  /// The numbers in a row of AttentionOptions::query_data.
  Index query_width = 0;

  /// The numbers in a row of AttentionOptions::key_data. A cache keeps them with its keys.
  Index key_width = 0;

  /// Gives hooks each key's data added to that of all earlier tokens of its sequence, in double.
  /// The data must then be finite, and each query's own key must be among the keys.
  bool summed = false;

  /// Key data above this is refused.
  double max = std::numeric_limits<double>::infinity();
};

}  // namespace posenc
