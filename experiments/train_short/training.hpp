// The training loop.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <limits>

#include "adam.hpp"
#include "model.hpp"
#include "sampler.hpp"

namespace train_short {

struct TrainingRecord {
  double first_loss = 0;         // of the untrained model, in nats a token
  double final_loss = 0;         // the mean over the last twentieth of the steps
  double tokens_per_second = 0;  // of CPU time
  double peak_memory_mib = 0;    // resident, of the whole process
  Index parameters = 0;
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

struct Schedule {
  // Up in a line over the first twentieth of the steps, then down in a line to zero.
  float rate(Index step) const {
    const double up = static_cast<double>(step + 1) / (0.05 * static_cast<double>(steps));
    const double down = static_cast<double>(steps - step) / (0.95 * static_cast<double>(steps));
    return static_cast<float>(peak_rate * std::min({up, down, 1.0}));
  }

  // Looking up an earlier token takes two heads that work together. On long pieces, many models
  // never find that pair, as attention starts out spread over too many keys.
  Index length_divisor(Index step) const {
    if (!starts_short || step >= steps / 4) return 1;
    return step < steps / 8 ? 4 : 2;
  }

  Index steps = 0;
  double peak_rate = 0;
  double table_power = 1;  // as in Recipe
  bool starts_short = false;
};

// How an encoding's tables learn.
struct TableTraining {
  bool are_lookups = true;  // or else coefficients, which learn as slowly as weights
  float floor = std::numeric_limits<float>::lowest();  // what entries are clamped to
};

// Trains the model, and the encoding's tables with it.
TrainingRecord train(Model<float>& model, auto& encoding, TableTraining rule, Sampler sampler,
                     const Schedule& schedule, const std::function<void()>& after_step) {
  Adam adam;
  model.for_each_layer_parameter([&](Parameter<float>& p) { adam.add(p.value, p.gradient); });
  // Entries of lookup tables are about sqrt(dim) times the size of weights, and so are their steps.
  const auto table_factor = static_cast<float>(std::sqrt(model.byte_table().value.cols()));
  adam.add(model.byte_table().value, model.byte_table().gradient, table_factor);
  pe::TableGradients<float> d_tables(encoding);
  const auto tables = pe::tables(encoding);
  const auto own_factor =
      static_cast<float>(std::pow(table_factor, rule.are_lookups ? schedule.table_power : 0));
  for (std::size_t i = 0; i < tables.size(); ++i)
    adam.add(tables[i]->values(), d_tables[i], own_factor);

  TrainingRecord record;
  record.parameters = adam.parameters();
  const Index final_steps = std::max<Index>(schedule.steps / 20, 1);
  const std::clock_t start = std::clock();
  for (Index step = 0; step < schedule.steps; ++step) {
    const Batch batch = sampler.next(schedule.length_divisor(step));
    const double loss = model.forward(batch, encoding);
    pe::require(std::isfinite(loss), "the loss is ", loss, " at step ", step,
                "; lower --learning-rate or --tune-rate");
    model.backward(batch, encoding, d_tables);
    adam.step(schedule.rate(step));
    for (pe::Table<float>* table : tables) table->values() = table->values().cwiseMax(rule.floor);

    if (step == 0) record.first_loss = loss;
    if (step >= schedule.steps - final_steps) record.final_loss += loss / final_steps;
    after_step();
  }
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  record.tokens_per_second = schedule.steps * sampler.tokens() / seconds;
  record.peak_memory_mib = peak_memory_mib();
  return record;
}

}  // namespace train_short
