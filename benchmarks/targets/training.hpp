// Forward plus backward against forward alone, at 8 heads x 2048 tokens x 64. The backward pass has
// five products to the forward's two, so the arithmetic alone gives 3.5.
#pragma once

#include <string>
#include <vector>

#include "benchmarks/targets/table.hpp"

namespace bench {

/// `make` builds the encoding for a shape.
template <class Make>
Row training(const std::string& name, Make make) {
  const auto measure = [make](const Run& run) {
    Prefill work(run.shape(8, 2048, 64));
    auto encoding = make(work.shape);
    Tensor<float> d_out(work.shape, 5), d_q = d_out, d_k = d_out, d_v = d_out;
    pe::TableGradients<float> d_tables(encoding);
    const pe::Gradients<float> gradients{
        .q = d_q.view(), .k = d_k.view(), .v = d_v.view(), .tables = &d_tables};
    std::vector<float> log_sum_exp(static_cast<std::size_t>(work.shape.heads * work.shape.tokens));
    work.options.log_sum_exp = log_sum_exp;

    const Call forward = work.attention(encoding, work.options);
    const Call both = [&] {
      forward();
      pe::attention_backward(work.q.view(), work.k.view(), work.v.view(), work.out.view(),
                             d_out.view(), gradients, encoding, work.options);
    };
    return run.time_ratio(both, forward);
  };
  return {"train/" + name, "time with backward / without", at_most(3.7), measure};
}

}  // namespace bench
