// Runs every encoding on tensors from real models, and prints its error and its speed.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>

#include "examples/demo/cases.hpp"

namespace {

double fastest_microseconds(demo::Trial<float>& trial) {
  using Clock = std::chrono::steady_clock;
  auto fastest = Clock::duration::max();
  for (int repeat = 0; repeat < 50; ++repeat) {
    const auto start = Clock::now();
    trial.run();
    fastest = std::min(fastest, Clock::now() - start);
  }
  return std::chrono::duration<double, std::micro>(fastest).count();
}

// Two products of 2 x dim operations for each query and each key that it sees.
double operations(const posenc::Shape& q, bool causal) {
  const posenc::Index pairs = causal ? q.tokens * (q.tokens + 1) / 2 : q.tokens * q.tokens;
  return static_cast<double>(4 * q.dim * q.heads * pairs);
}

bool print_row(const demo::Case<float>& entry) {
  demo::Trial<float> trial(entry);
  const double time = fastest_microseconds(trial);
  const bool right = trial.error() <= entry.tolerance;
  std::printf("%-25s%-19s%-14s%8.1e %-6s%7.0f", entry.name.c_str(), entry.recording.model,
              entry.source == demo::Source::formula ? "formula" : "transformers", trial.error(),
              right ? "ok" : "WRONG", time);
  if (!entry.embeds()) {
    std::printf("%9.1f", operations(trial.q().shape(), entry.recording.causal) / time / 1e3);
  }
  std::puts("");
  return right;
}

}  // namespace

int main() try {
  std::printf("%-25s%-19s%-14s%8s %-6s%7s%9s\n", "Encoding", "Tensors from", "Compared with",
              "Error", "", "Time/us", "GFLOP/s");
  bool all_right = true;
  for (const auto& entry : demo::all_cases<float>()) all_right &= print_row(entry);
  std::printf(
      "\nError: the largest difference, over the largest expected value. Whisper stores its\n"
      "sines in float16. \"formula\" is float64 PyTorch, where transformers lacks the encoding.\n"
      "\"seeded\" tensors are random, and went through the model's class or the formula.\n"
      "Time: the best of 50 calls on up to 257 tokens and 1 to 6 heads, in float, one thread, %s.\n"
      "scripts/bench measures long sequences.\n",
      std::string(posenc::active_instruction_set()).c_str());
  return all_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "demo: %s\n", error.what());
  return 1;
}
