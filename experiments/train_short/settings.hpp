// What the command line chooses, with the defaults of the documented run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace train_short {

// Text is read in pieces of 1, 2, 4, ... up to this many times the training length.
inline constexpr std::ptrdiff_t longest_factor = 16;

// The shortest piece that holds a key and the same again at a distance, or whose quarter holds a
// stretch to count in.
inline constexpr std::ptrdiff_t shortest_test = 32;

struct ModelSize {
  std::ptrdiff_t layers = 3;
  std::ptrdiff_t dim = 64;
  std::ptrdiff_t heads = 4;
  std::ptrdiff_t vocabulary = 256;
};

enum class Experiment { perplexity, tasks, recall, finetune, cost };

struct FineTuning {
  std::ptrdiff_t factor = 8;  // its length over the training length
  double share = 0.05;        // of the training tokens
  double learning_rate = 0.002;
};

// Everything that a model's results depend on, other than its encoding, seed and text.
struct Recipe {
  bool plants_keys() const {
    return experiment == Experiment::recall || experiment == Experiment::finetune;
  }

  // Answers are also tested inside the training length, where they must be right for the rest to
  // matter.
  std::vector<std::ptrdiff_t> eval_lengths() const {
    if (experiment == Experiment::tasks)
      return {length / 2, length, 2 * length, 4 * length, 8 * length};
    std::vector<std::ptrdiff_t> lengths;
    for (const std::ptrdiff_t part : {length / 4, length / 2}) {
      if (plants_keys() && part >= shortest_test) lengths.push_back(part);
    }
    for (std::ptrdiff_t factor = 1; factor <= longest_factor; factor *= 2) {
      lengths.push_back(factor * length);
    }
    return lengths;
  }

  // Two recipes with the same description give the same results.
  std::string description() const;

  Experiment experiment = Experiment::perplexity;
  ModelSize size;
  std::ptrdiff_t length = 128;
  std::ptrdiff_t batch = 4;
  std::ptrdiff_t steps = 4000;
  std::ptrdiff_t eval_bytes = 65536;
  double learning_rate = 0.004;
  double table_power = 1;  // an encoding's lookup tables learn at the rate times sqrt(dim) to this
  std::ptrdiff_t reach_divisor = 4;  // the training length over `Setup::reach`
  std::ptrdiff_t trials = 100;
  std::vector<std::string> tasks;
  FineTuning tuning;
};

struct Settings {
  Recipe recipe;
  std::string text;
  std::string csv;
  std::vector<std::string> encodings;
  std::vector<std::string> also_doubled;
  std::vector<std::string> variants = {"base"};
  std::vector<std::int64_t> seeds = {1};
  std::ptrdiff_t jobs = 1;
};

// What the flags that take names may choose from.
struct Choices {
  std::vector<std::string> encodings, variants, tasks;
};

// Returns nothing after printing --help. Throws on a bad flag.
std::optional<Settings> parse_flags(int argc, char** argv, const Choices& choices);

}  // namespace train_short
