// What one core can do at best: multiply-adds on registers, and a plain read of memory. Both use
// the vectors that posenc's kernels use.
#pragma once

#include <span>
#include <vector>

#include "benchmarks/common/timing.hpp"

namespace bench {

/// Does fma_burst_flops() operations in some 15 milliseconds.
void fma_burst();
double fma_burst_flops();

/// Several ways to read the same memory, since the fastest differs among machines.
std::vector<Call> plain_reads(std::span<const float> memory);

}  // namespace bench
