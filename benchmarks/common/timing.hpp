// Timing on a noisy machine. Contenders take turns, round after round, so that a slow spell hits
// them alike; a figure is then the median of the ratios that the rounds gave.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <vector>

namespace bench {

using Call = std::function<void()>;
using Samples = std::vector<double>;

inline double seconds(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double quantile(Samples samples, double share) {
  std::sort(samples.begin(), samples.end());
  const double place = share * static_cast<double>(samples.size() - 1);
  const double below = std::floor(place);
  return std::lerp(samples[static_cast<std::size_t>(below)],
                   samples[static_cast<std::size_t>(std::ceil(place))], place - below);
}

inline double median(const Samples& samples) { return quantile(samples, 0.5); }

/// Rounds go on until both limits are reached.
struct Effort {
  std::size_t rounds = 5;
  double seconds = 3;
};

/// The seconds that each call took in each round, after one untimed call that faults in its pages.
/// The order reverses every round, so that no call always inherits the same state of the caches.
inline std::vector<Samples> interleave(const std::vector<Call>& calls, Effort effort) {
  for (const Call& call : calls) call();
  std::vector<Samples> times(calls.size());
  std::vector<std::size_t> order(calls.size());
  std::iota(order.begin(), order.end(), 0);
  for (double spent = 0; times[0].size() < effort.rounds || spent < effort.seconds;) {
    for (const std::size_t i : order) spent += times[i].emplace_back(seconds(calls[i]));
    std::reverse(order.begin(), order.end());
  }
  return times;
}

}  // namespace bench
