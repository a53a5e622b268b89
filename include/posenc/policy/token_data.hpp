// The data that an encoding takes with each call: some numbers for each token and head, such as
// a gate that the model computes from the token.
//
//   TokenData token_data() const { return {.query_width = 1}; }
#pragma once

#include <limits>

#include "posenc/core/types.hpp"

namespace posenc {

struct TokenData {
  /// The numbers in a row of AttentionOptions::query_data, 0 to 2^20.
  Index query_width = 0;

  /// The numbers in a row of AttentionOptions::key_data, 0 to 2^20. A cache keeps them with its
  /// keys.
  Index key_width = 0;

  /// Key data outside these is refused.
  double key_min = -std::numeric_limits<double>::infinity();
  double key_max = std::numeric_limits<double>::infinity();

  /// Gives hooks running sums in place of the key data, in double: each token's data added to that
  /// of all earlier tokens of its sequence. The data must then be within +-1e25, and each query's
  /// own key must be among the keys.
  bool summed = false;

  /// Lets the transforms of queries and keys read the data. A key is transformed once for all the
  /// query heads that share it, so key data then has a row for each KV head, and not for each query
  /// head.
  bool for_transforms = false;
};

/// The least and greatest of some numbers.
struct DataRange {
  double min = 0;
  double max = 0;
};

}  // namespace posenc
