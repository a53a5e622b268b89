// What the command line chooses, with the defaults of the documented run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace train_short {

// Models are evaluated at 1, 2, 4, ... up to this many times the training length.
inline constexpr std::ptrdiff_t longest_factor = 16;

// The shortest piece that holds a key, and the same again at a distance.
inline constexpr std::ptrdiff_t shortest_test = 32;

struct ModelSize {
  std::ptrdiff_t layers = 3;
  std::ptrdiff_t dim = 64;
  std::ptrdiff_t heads = 4;
};

enum class Experiment { perplexity, recall, finetune, cost };

struct FineTuning {
  std::ptrdiff_t factor = 8;  // its length over the training length
  double share = 0.05;        // of the training tokens
  double learning_rate = 0.002;
};

struct Settings {
  bool plants_keys() const {
    return experiment == Experiment::recall || experiment == Experiment::finetune;
  }

  // Recall is also tested inside the training length, where it must work for the rest to matter.
  std::vector<std::ptrdiff_t> eval_lengths() const {
    if (experiment == Experiment::cost) return {};
    std::vector<std::ptrdiff_t> lengths;
    for (const std::ptrdiff_t part : {length / 4, length / 2}) {
      if (plants_keys() && part >= shortest_test) lengths.push_back(part);
    }
    for (std::ptrdiff_t factor = 1; factor <= longest_factor; factor *= 2) {
      lengths.push_back(factor * length);
    }
    return lengths;
  }

  Experiment experiment = Experiment::perplexity;
  std::string text;
  std::string csv;
  std::vector<std::string> encodings;
  std::vector<std::string> also_doubled;
  std::vector<std::int64_t> seeds = {1};
  ModelSize size;
  std::ptrdiff_t length = 128;
  std::ptrdiff_t batch = 4;
  std::ptrdiff_t steps = 4000;
  std::ptrdiff_t eval_bytes = 65536;
  double learning_rate = 0.004;
  std::ptrdiff_t trials = 100;
  FineTuning tuning;
};

// Returns nothing after printing --help. Throws on a bad flag.
std::optional<Settings> parse_flags(int argc, char** argv, const std::vector<std::string>& names);

}  // namespace train_short
