// Fills the parts of results that belong to no sequence.
#pragma once

#include "posenc/detail/call/layout.hpp"

namespace posenc::detail {

/// Zeroes the rows of a tensor that follow a padded sequence.
inline void clear_padding(const AnyView& tensor, const Extent& extent) {
  for (Index head = 0; extent.count < extent.room && head < tensor.shape().heads; ++head) {
    tensor.set_zero({extent.batch, head, extent.first + extent.count}, extent.room - extent.count);
  }
}

inline void clear_query_padding(const CallLayout& call, const AnyView& out) {
  for (Index index = 0; index < call.sequences; ++index) {
    const Sequence sequence = call.sequence(index);
    clear_padding(out, sequence.queries);
    for (Index head = 0; call.options.log_sum_exp && head < call.heads; ++head) {
      for (Index query = sequence.queries.count; query < sequence.queries.room; ++query) {
        call.options.log_sum_exp.set(call.row_of(sequence.query_place(head, query)),
                                     -infinity<double>);
      }
    }
  }
}

}  // namespace posenc::detail
