// The yardsticks, compiled beside each tier of posenc's leaf loops.
#include "benchmarks/common/yardsticks.hpp"

#include <benchmark/benchmark.h>

#include <array>

#include "posenc/impl/simd/tiers.hpp"

namespace bench {

struct Yardsticks {
  void (*fma_burst)();
  double fma_burst_flops;
  std::array<void (*)(const float*, posenc::Index), 8> reads;
};

}  // namespace bench

#define POSENC_TIER_LOOPS "benchmarks/common/yardstick_loops.hpp"
#include "posenc/impl/simd/for_each_tier.hpp"

namespace bench {
namespace {

const Yardsticks& active() {
  using namespace posenc::detail;  // NOLINT(google-build-using-namespace)
  POSENC_ON_ACTIVE_TIER(true, yardsticks);
}

}  // namespace

void fma_burst() { active().fma_burst(); }

double fma_burst_flops() { return active().fma_burst_flops; }

std::vector<Call> plain_reads(std::span<const float> memory) {
  std::vector<Call> calls;
  for (const auto read : active().reads) {
    calls.emplace_back([read, memory] { read(memory.data(), std::ssize(memory)); });
  }
  return calls;
}

}  // namespace bench
