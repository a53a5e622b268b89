// Prints, as JSON, the library's output that draw.py turns into pictures.
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "posenc/posenc.hpp"

namespace {

namespace pe = posenc;
using Json = nlohmann::ordered_json;
using Matrix = pe::RowMatrix<double>;
using pe::Index;

Json rows_of(const Matrix& matrix) {
  Json rows = Json::array();
  for (const auto& row : matrix.rowwise()) rows.push_back(std::vector(row.begin(), row.end()));
  return rows;
}

Json sinusoidal_table(pe::SinusoidalLayout layout) {
  Matrix table = Matrix::Zero(100, 64);
  pe::embed(pe::view(table), pe::Sinusoidal<double>(table.cols(), {.layout = layout}));
  return rows_of(table);
}

Json t5_buckets(pe::T5Direction direction) {
  const pe::T5Buckets buckets(32, direction, {.max_distance = 128});
  Json points = Json::array();
  for (pe::Position distance = -160; distance <= 160; ++distance) {
    points.push_back({distance, buckets(distance)});
  }
  return points;
}

/// With queries and keys of zero, a score is its bias.
Json alibi_bias() {
  constexpr Index heads = 8, tokens = 48;
  const Matrix zeros = Matrix::Zero(tokens, heads);
  Matrix scores(heads * tokens, tokens);
  const auto input = pe::view(zeros, heads);
  pe::attention_weights(
      input, input,
      pe::head_major(scores.data(), {.heads = heads, .tokens = tokens, .dim = tokens}),
      pe::Alibi<double>(heads), {.mask = pe::Mask::causal()}, {.scores = true});
  Json by_head = Json::array();
  for (Index head = 0; head < heads; ++head)
    by_head.push_back(rows_of(scores.middleRows(head * tokens, tokens)));  // Masked keys are null.
  return by_head;
}

Json rope_frequencies() {
  namespace scaling = pe::scaling;
  constexpr double factor = 8;
  constexpr pe::Position trained = 2048;
  // LongRoPE is left out: its factors are found by a search for each model.
  const std::vector<std::pair<std::string, pe::Scaling>> scalings = {
      {"Plain", pe::plain_frequencies},
      {"Linear", scaling::Linear{.factor = factor}},
      {"Ntk", scaling::Ntk{.factor = factor}},
      {"DynamicNtk, 4096 tokens",
       scaling::DynamicNtk{.factor = factor, .trained_length = trained, .tokens = 4096}},
      {"Yarn", scaling::Yarn{.factor = factor, .trained_length = trained}},
      {"Llama3", scaling::Llama3{.factor = factor, .trained_length = trained}},
      {"Truncated", scaling::Truncated{.trained_length = trained}},
      {"Power", scaling::Power{}},
      {"Proportional, 0.25", scaling::Proportional{.fraction = 0.25}},
  };
  Json curves;
  for (const auto& [name, chosen] : scalings) {
    curves[name] =
        pe::Rope<double>(128, pe::Pairing::halves, {.scaling = chosen}).frequencies().values;
  }
  return curves;
}

}  // namespace

int main() {
  Json data;
  data["sinusoidal"]["interleaved"] = sinusoidal_table(pe::SinusoidalLayout::interleaved);
  data["sinusoidal"]["concatenated"] = sinusoidal_table(pe::SinusoidalLayout::concatenated);
  data["t5_buckets"]["causal"] = t5_buckets(pe::T5Direction::causal);
  data["t5_buckets"]["bidirectional"] = t5_buckets(pe::T5Direction::bidirectional);
  data["alibi_bias"] = alibi_bias();
  data["rope_frequencies"] = rope_frequencies();
  std::cout << data << '\n';
}
