// The forward pass together with the backward pass.
#pragma once

#include <string>

#include "benchmarks/common/encodings.hpp"
#include "benchmarks/ratios/table.hpp"

namespace bench {

/// At width 64. The backward pass has five products to the forward's two, so the arithmetic alone
/// gives 3.5.
inline Row training(const std::string& encoding) {
  const auto measure = [=](const Run& run) {
    Prefill work(run.shape(8, 2048, 64));
    const Calls calls = bind(encoding, work);
    return run.time_ratio(calls.training, calls.attention);
  };
  return {"train/" + encoding, "time with backward / without", measure};
}

inline Row training_cost(const std::string& encoding) {
  const auto measure = [=](const Run& run) {
    Prefill work(run.shape(8, 2048));
    return run.time_ratio(bind(encoding, work).training, bind("none", work).training);
  };
  return {"train_cost/" + encoding, "time with backward / no encoding's", measure};
}

}  // namespace bench
