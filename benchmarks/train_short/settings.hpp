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

struct ModelSize {
  std::ptrdiff_t layers = 3;
  std::ptrdiff_t dim = 64;
  std::ptrdiff_t heads = 4;
};

struct Settings {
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
};

// Returns nothing after printing --help. Throws on a bad flag.
std::optional<Settings> parse_flags(int argc, char** argv, const std::vector<std::string>& names);

}  // namespace train_short
