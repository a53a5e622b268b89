// Forward plus backward against forward alone, at 8 heads x 2048 tokens x 64. The backward pass has
// five products to the forward's two, so the arithmetic alone gives 3.5.
#pragma once

#include <string>

#include "benchmarks/ratios/table.hpp"

namespace bench {

/// `make` builds the encoding for a shape.
template <class Make>
Row training(const std::string& name, Make make) {
  const auto measure = [make](const Run& run) {
    const pe::Shape shape = run.shape(8, 2048, 64);
    Training work(shape, make(shape));
    const Call both = [&] {
      work.forward();
      work.backward();
    };
    return run.time_ratio(both, work.forward);
  };
  return {"train/" + name, "time with backward / without", measure};
}

}  // namespace bench
