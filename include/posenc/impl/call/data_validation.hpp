// Refuses data for each token that is not what the encoding asks for.
#pragma once

#include "posenc/arguments/any_tensor.hpp"
#include "posenc/impl/call/overlap.hpp"
#include "posenc/policy/token_data.hpp"

namespace posenc::detail {

/// `needed` has the width that the encoding asks for.
EIGEN_DONT_INLINE inline void validate_data_shape(const char* call, const char* name,
                                                  const AnyTensor& given, const Shape& needed) {
  require(needed.dim >= 0 && needed.dim <= max_dim, call, ": the encoding gives ", name,
          " a width of ", needed.dim, ", but that must be in 0 to ", max_dim);
  require(given || needed.dim == 0, call, ": the encoding needs ", name, " of shape ", needed);
  if (!given) return;
  require(needed.dim > 0, call, ": ", name, " is set, but the encoding reads none");
  require_same_shape(call, name, view_of(given).shape(), needed);
}

/// For some tokens of one row of the batch.
EIGEN_DONT_INLINE inline void validate_key_data(const char* call, const TokenData& wanted,
                                                const AnyView& data, Index batch, Range tokens) {
  if (!wanted.summed && wanted.key_min == -infinity<double> && wanted.key_max == infinity<double>)
    return;
  // Within this, no sum can overflow a float.
  const double largest = wanted.summed ? 1e25 : infinity<double>;
  const double least = std::max(wanted.key_min, -largest), most = std::min(wanted.key_max, largest);
  constexpr Index block = 512;
  double values[block];
  for (Index head = 0; head < data.shape().heads; ++head) {
    for (Index column = 0; column < data.shape().dim; column += block) {
      const Index width = std::min(block, data.shape().dim - column);
      for (Index token = tokens.begin; token < tokens.end; token += block / width) {
        const Index count = std::min(block / width, tokens.end - token);
        data.columns({column, column + width})
            .read({batch, head, token}, count, Rows<double>{values, width});
        for (Index i = 0; i < count * width; ++i) {
          if (values[i] >= least && values[i] <= most) continue;
          fail(call, ": key_data is ", values[i], " at token ", token + i / width, " of head ",
               head, " in row ", batch, ", but the encoding needs numbers in ", least, " to ",
               most);
        }
      }
    }
  }
}

}  // namespace posenc::detail
