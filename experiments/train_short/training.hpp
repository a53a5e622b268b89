// The training loop, and perplexity in non-overlapping pieces.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <limits>
#include <string>
#include <vector>

#include "adam.hpp"
#include "experiments/support/progress.hpp"
#include "model.hpp"
#include "recall.hpp"

namespace train_short {

struct TrainingRecord {
  double first_loss = 0;         // of the untrained model, in nats a byte
  double final_loss = 0;         // the mean over the last twentieth of the steps
  double tokens_per_second = 0;  // of CPU time
  double peak_memory_mib = 0;    // resident, of the whole process
};

inline double peak_memory_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return static_cast<double>(usage.ru_maxrss) / (1024 * 1024);
#else
  return static_cast<double>(usage.ru_maxrss) / 1024;
#endif
}

// Draws pieces from anywhere in the text. The order depends on the seed and the sizes alone.
class Sampler {
 public:
  Sampler(Bytes text, Index tokens, Index length, bool plants_keys, Random random)
      : text_(text),
        plants_keys_(plants_keys),
        random_(random),
        piece_(length + 1),
        inputs_(tokens),
        targets_(tokens) {}

  Batch next() {
    const Index length = std::ssize(piece_) - 1;
    weights_.assign(inputs_.size(), 1);
    for (Index at = 0; at < tokens(); at += length) {
      std::copy_n(&text_[random_() % (text_.size() - length)], piece_.size(), piece_.begin());
      if (plants_keys_) {
        std::fill_n(&weights_[at + plant_key_anywhere(piece_, random_)], key_size, answer_weight);
      }
      std::copy_n(piece_.begin(), length, &inputs_[at]);
      std::copy_n(piece_.begin() + 1, length, &targets_[at]);
    }
    return {inputs_, targets_, length, weights_};
  }

  Index tokens() const { return std::ssize(inputs_); }

 private:
  Bytes text_;
  bool plants_keys_;
  Random random_;
  std::vector<std::uint8_t> piece_, inputs_, targets_, weights_;
};

struct Schedule {
  // Up in a line over the first twentieth of the steps, then down in a line to zero.
  float rate(Index step) const {
    const double up = static_cast<double>(step + 1) / (0.05 * static_cast<double>(steps));
    const double down = static_cast<double>(steps - step) / (0.95 * static_cast<double>(steps));
    return static_cast<float>(peak_rate * std::min({up, down, 1.0}));
  }

  Index steps = 0;
  double peak_rate = 0;
};

// How an encoding's tables learn.
struct TableTraining {
  bool are_lookups = true;  // or else coefficients, which learn as slowly as weights
  float floor = std::numeric_limits<float>::lowest();  // what entries are clamped to
};

// Trains the model, and the encoding's tables with it.
TrainingRecord train(Model<float>& model, auto& encoding, TableTraining rule, Sampler sampler,
                     const Schedule& schedule, const std::string& label) {
  Adam adam;
  model.for_each_layer_parameter([&](Parameter<float>& p) { adam.add(p.value, p.gradient); });
  // Entries of lookup tables are about sqrt(dim) times the size of weights, and so are their steps.
  const auto table_factor = static_cast<float>(std::sqrt(model.byte_table().value.cols()));
  adam.add(model.byte_table().value, model.byte_table().gradient, table_factor);
  pe::TableGradients<float> d_tables(encoding);
  const auto tables = pe::tables(encoding);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    adam.add(tables[i]->values(), d_tables[i], rule.are_lookups ? table_factor : 1);
  }

  TrainingRecord record;
  support::Progress progress(label, schedule.steps);
  const Index final_steps = std::max<Index>(schedule.steps / 20, 1);
  double recent_loss = 0;
  std::array<char, 32> note{};
  const std::clock_t start = std::clock();
  for (Index step = 0; step < schedule.steps; ++step) {
    const Batch batch = sampler.next();
    const double loss = model.forward(batch, encoding);
    pe::require(std::isfinite(loss), "the loss is ", loss, " at step ", step,
                "; lower --learning-rate or --tune-rate");
    model.backward(batch, encoding, d_tables);
    adam.step(schedule.rate(step));
    for (pe::Table<float>* table : tables) table->values() = table->values().cwiseMax(rule.floor);

    if (step == 0) record.first_loss = recent_loss = loss;
    if (step >= schedule.steps - final_steps) record.final_loss += loss / final_steps;
    recent_loss += 0.05 * (loss - recent_loss);
    std::snprintf(note.data(), note.size(), "loss %.2f", recent_loss);
    progress.advance(1, note.data());
  }
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  record.tokens_per_second = schedule.steps * sampler.tokens() / seconds;
  record.peak_memory_mib = peak_memory_mib();
  return record;
}

// Scores every byte of the text but its first, in independent pieces of `length`, `chunk` bytes at
// a time. The length must divide the chunk, and the chunk the count of scored bytes.
template <class S>
double perplexity(Model<S>& model, const auto& encoding, Bytes text, Index length, Index chunk) {
  const Index chunks = (std::ssize(text) - 1) / chunk;
  double total = 0;
  for (Index at = 0; at < chunks * chunk; at += chunk) {
    total +=
        model.forward({text.subspan(at, chunk), text.subspan(at + 1, chunk), length}, encoding);
  }
  return std::exp(total / static_cast<double>(chunks));
}

}  // namespace train_short
