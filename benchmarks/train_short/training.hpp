// The training loop, and perplexity in non-overlapping pieces.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <vector>

#include "adam.hpp"
#include "model.hpp"
#include "settings.hpp"
#include "support/progress.hpp"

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
  Sampler(Bytes text, Index tokens, Index length, Random random)
      : text_(text), length_(length), random_(random), inputs_(tokens), targets_(tokens) {}

  Batch next() {
    for (Index at = 0; at < std::ssize(inputs_); at += length_) {
      const std::size_t start = random_() % (text_.size() - length_);
      std::copy_n(&text_[start], length_, &inputs_[at]);
      std::copy_n(&text_[start + 1], length_, &targets_[at]);
    }
    return {inputs_, targets_, length_};
  }

 private:
  Bytes text_;
  Index length_;
  Random random_;
  std::vector<std::uint8_t> inputs_, targets_;
};

// Up in a line over the first twentieth of the steps, then down in a line to zero.
inline float learning_rate(const Settings& settings, Index step) {
  const auto steps = static_cast<double>(settings.steps);
  const double up = static_cast<double>(step + 1) / (0.05 * steps);
  const double down = static_cast<double>(settings.steps - step) / (0.95 * steps);
  return static_cast<float>(settings.learning_rate * std::min({up, down, 1.0}));
}

// Trains the model, and the encoding's tables with it.
TrainingRecord train(Model<float>& model, auto& encoding, Sampler sampler, const Settings& settings,
                     support::Progress& progress) {
  Adam adam;
  model.for_each_layer_parameter([&](Parameter<float>& p) { adam.add(p.value, p.gradient); });
  // Entries of lookup tables are about sqrt(dim) times the size of weights, and so are their steps.
  const auto table_factor = static_cast<float>(std::sqrt(settings.size.dim));
  adam.add(model.byte_table().value, model.byte_table().gradient, table_factor);
  pe::TableGradients<float> d_tables(encoding);
  const auto tables = pe::tables(encoding);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    adam.add(tables[i]->values(), d_tables[i], table_factor);
  }

  TrainingRecord record;
  const Index final_steps = std::max<Index>(settings.steps / 20, 1);
  double recent_loss = 0;
  std::array<char, 32> note{};
  const std::clock_t start = std::clock();
  for (Index step = 0; step < settings.steps; ++step) {
    const Batch batch = sampler.next();
    const double loss = model.forward(batch, encoding);
    pe::require(std::isfinite(loss), "the loss is ", loss, " at step ", step,
                "; lower --learning-rate");
    model.backward(batch, encoding, d_tables);
    adam.step(learning_rate(settings, step));

    if (step == 0) record.first_loss = recent_loss = loss;
    if (step >= settings.steps - final_steps) record.final_loss += loss / final_steps;
    recent_loss += 0.05 * (loss - recent_loss);
    std::snprintf(note.data(), note.size(), "loss %.2f", recent_loss);
    progress.advance(1, note.data());
  }
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  record.tokens_per_second = settings.steps * settings.batch * settings.length / seconds;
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
