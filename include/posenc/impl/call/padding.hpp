// Fills the parts of results that belong to no sequence.
#pragma once

#include "posenc/impl/call/layout.hpp"

namespace posenc::detail {

inline void clear_padding(const AnyView& tensor, const Sequences& sequences) {
  const Shape& shape = tensor.shape();
  for (Index batch = 0; batch < shape.batch; ++batch) {
    const Extent padding = layout_of(sequences).padding(shape, batch);
    if (padding.count == 0) continue;
    for (Index head = 0; head < shape.heads; ++head)
      tensor.set_zero({batch, head, padding.first}, padding.count);
  }
}

/// Gives padding queries an output of zero, and a log-sum-exp of minus infinity.
inline void clear_query_padding(const CallLayout& call, const AnyView& out) {
  const AttentionOptions& options = call.options;
  clear_padding(out, options.query_sequences);
  if (!options.log_sum_exp) return;
  for (Index batch = 0; batch < out.shape().batch; ++batch) {
    const Extent padding = layout_of(options.query_sequences).padding(out.shape(), batch);
    for (Index head = 0; head < call.heads; ++head) {
      const Index first = call.row_of({batch, head, padding.first});
      for (Index i = 0; i < padding.count; ++i)
        options.log_sum_exp.set(first + i, -infinity<double>);
    }
  }
}

}  // namespace posenc::detail
