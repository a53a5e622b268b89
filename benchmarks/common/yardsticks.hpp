// What one core can do at best: multiply-adds on registers, and a plain read of memory. Both use
// the vectors that Eigen, and so posenc, was compiled for.
#pragma once

#include <benchmark/benchmark.h>

#include <Eigen/Core>
#include <cstddef>
#include <span>
#include <vector>

#include "benchmarks/common/timing.hpp"

namespace bench {

using Packet = Eigen::internal::packet_traits<float>::type;
inline constexpr std::size_t lanes = sizeof(Packet) / sizeof(float);

/// Makes the compiler compute a result that nothing reads.
inline void keep(Packet result) {
  float sum = Eigen::internal::predux(result);
  benchmark::DoNotOptimize(sum);
}

// More chains than latency times units (8 on x86, 16 on wide Arm cores), yet all in registers.
inline constexpr int fma_chains = EIGEN_ARCH_DEFAULT_NUMBER_OF_REGISTERS >= 32 ? 24 : 12;
inline constexpr int fma_steps = 1 << 21;
inline constexpr double fma_burst_flops = 2.0 * lanes * fma_chains * fma_steps;

/// Does fma_burst_flops operations in some 15 milliseconds.
[[gnu::noinline]] inline void fma_burst() {
  using Eigen::internal::pset1;
  volatile float unknown = 0.5F;  // Keeps the compiler from folding the loop.
  const Packet half = pset1<Packet>(static_cast<float>(unknown));
  Packet chains[fma_chains];
  for (Packet& chain : chains) chain = pset1<Packet>(static_cast<float>(unknown));
  for (int step = 0; step < fma_steps; ++step) {
#pragma GCC unroll 24
    for (int i = 0; i < fma_chains; ++i) chains[i] = Eigen::internal::pmadd(chains[i], half, half);
  }
#pragma GCC unroll 24
  for (int i = 0; i < fma_chains; ++i) keep(chains[i]);
}

/// Reads memory as `streams` stretches side by side, prefetching `ahead` floats in front unless
/// that is 0. Its size is a whole multiple of `streams` cache lines.
template <std::size_t streams, std::size_t ahead>
void read(std::span<const float> memory) {
  using Eigen::internal::ploadu, Eigen::internal::pxor;
  constexpr std::size_t line = 64 / sizeof(float);
  const std::size_t length = memory.size() / streams;
  Packet seen[streams] = {};
  for (std::size_t at = 0; at < length; at += line) {
#pragma GCC unroll 8
    for (std::size_t stream = 0; stream < streams; ++stream) {
      const float* from = memory.data() + stream * length + at;
      if (ahead > 0 && at + ahead < length) __builtin_prefetch(from + ahead);
      for (std::size_t i = 0; i < line; i += lanes) {
        seen[stream] = pxor(seen[stream], ploadu<Packet>(from + i));
      }
    }
  }
  for (const Packet& packet : seen) keep(packet);
}

/// Several ways to read the same memory, since the fastest differs among machines.
inline std::vector<Call> plain_reads(std::span<const float> memory) {
  std::vector<Call> calls;
  for (const auto way : {read<1, 0>, read<2, 0>, read<4, 0>, read<8, 0>, read<1, 1024>,
                         read<2, 512>, read<4, 256>, read<8, 128>}) {
    calls.emplace_back([way, memory] { way(memory); });
  }
  return calls;
}

}  // namespace bench
