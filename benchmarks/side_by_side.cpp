// Every encoding side by side: embed, then causal attention over 8 heads of width 128, on one
// thread. Takes Google Benchmark's flags, such as --benchmark_filter=/2048.
#include <benchmark/benchmark.h>

#include <string>

#include "benchmarks/common/encodings.hpp"
#include "benchmarks/common/yardsticks.hpp"

namespace bench {
namespace {

// Each iteration also times both yardsticks, next to the call that they are compared with.
void layer(benchmark::State& state, const NamedEncoding& encoding, Index tokens) {
  Prefill work({.heads = 8, .tokens = tokens, .dim = 128});
  const Calls calls = encoding.bind(work);
  const Call unencoded = bind("none", work).attention;
  calls.attention();  // Faults in the workspace.

  Samples rate, peak_share, cost, embed_time;
  for ([[maybe_unused]] auto iteration : state) {
    const double time = embed_time.emplace_back(seconds(calls.embed)) + seconds(calls.attention);
    state.PauseTiming();
    const double peak = fma_burst_flops() / seconds(fma_burst);
    peak_share.push_back(rate.emplace_back(work.flops() / time) / peak);
    cost.push_back(time / seconds(unencoded));
    state.ResumeTiming();
  }
  state.counters["GFLOP/s"] = median(rate) / 1e9;
  state.counters["%peak"] = 100 * median(peak_share);
  state.counters["x_none"] = median(cost);
  state.counters["embed_ms"] = std::round(1e5 * median(embed_time)) / 100;
  state.counters["extra_bytes"] = {static_cast<double>(calls.extra_bytes),
                                   benchmark::Counter::kDefaults, benchmark::Counter::kIs1024};
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::AddCustomContext("Instructions", std::string(posenc::active_instruction_set()));
  for (posenc::Index tokens = 512; tokens <= 8192; tokens *= 2) {
    for (const bench::NamedEncoding& encoding : bench::all_encodings()) {
      const std::string name = encoding.name + "/" + std::to_string(tokens);
      benchmark::RegisterBenchmark(name.c_str(), bench::layer, encoding, tokens)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
