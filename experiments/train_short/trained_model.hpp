// One model, from its training to what each experiment measures on it.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "corpus.hpp"
#include "encodings.hpp"
#include "recall.hpp"
#include "results.hpp"
#include "settings.hpp"
#include "training.hpp"

namespace train_short {

// One model to train.
struct Run {
  Setup setup(const ModelSize& size, Index eval_length) const {
    return {size.dim, size.heads, length, std::max(1.0, static_cast<double>(eval_length) / length)};
  }

  std::string name;
  Index length = 0;
  std::int64_t seed = 0;
};

class TrainedModel {
 public:
  // Trains it. Every argument is borrowed.
  TrainedModel(const Run& run, const std::string& label, const Settings& settings,
               const Corpus& corpus)
      : run_(run),
        label_(label),
        settings_(settings),
        corpus_(corpus),
        trained_(*std::ranges::find(candidates(), run.name, &Candidate::name)),
        encoding_(trained_.make(run.setup(settings.size, run.length))),
        random_(run.seed),
        model_(settings.size, encoding_.token_data(), random_),
        record_(train(model_, encoding_, trained_.tables,
                      sampler(settings.batch * settings.length, run.length),
                      {settings.steps, settings.learning_rate}, label)) {}

  void report(ResultWriter& writer) {
    if (settings_.experiment == Experiment::cost) {
      writer.write({run_.name, run_.length, run_.seed, record_, 0, {{run_.length}}});
      return;
    }
    for (const Candidate& candidate : candidates()) {
      if (candidate.trained_as != run_.name) continue;
      if (settings_.experiment != Experiment::finetune) {
        writer.write(measure(model_, candidate, [&](Index length) {
          return &candidate == &trained_ ? encoding_
                                         : candidate.make(run_.setup(settings_.size, length));
        }));
      } else if (candidate.is_fine_tuned) {
        fine_tune(candidate, writer);
      }
    }
  }

 private:
  Sampler sampler(Index tokens, Index length) const {
    return {corpus_.training(), tokens, length, settings_.plants_keys(), random_};
  }

  // The scaling is set for the length of the fine-tuning, and stays so at every other length.
  void fine_tune(const Candidate& candidate, ResultWriter& writer) {
    const FineTuning& tuning = settings_.tuning;
    const Index length = tuning.factor * run_.length;
    Encoding encoding = candidate.make(run_.setup(settings_.size, length));
    const auto fixed = [&](Index) { return encoding; };
    writer.write(measure(model_, candidate, fixed));

    const Index tokens = std::max<Index>(settings_.batch / tuning.factor, 1) * length;
    const auto trained_on = static_cast<double>(settings_.steps * settings_.batch * run_.length);
    const Index steps = std::max<Index>(std::llround(tuning.share * trained_on / tokens), 1);
    Model<float> tuned = model_;
    const TrainingRecord record =
        train(tuned, encoding, candidate.tables, sampler(tokens, length),
              {steps, tuning.learning_rate}, label_ + ": fine-tuning " + candidate.name);
    Result result = measure(tuned, candidate, fixed);
    result.training = record;
    result.tuned_tokens = steps * tokens;
    writer.write(result);
  }

  Result measure(Model<float>& model, const Candidate& candidate, const auto& encoding_at) const {
    Result result{candidate.name, run_.length, run_.seed, record_};
    const Index longest = longest_factor * settings_.length;
    for (const Index length : settings_.eval_lengths()) {
      if (length < run_.length && !settings_.plants_keys()) continue;
      Result::Point& point = result.points.emplace_back(Result::Point{length});
      if (length > run_.length && !candidate.extrapolates) continue;
      const Encoding encoding = encoding_at(length);
      if (length >= run_.length) {
        point.perplexity = perplexity(model, encoding, corpus_.held_out(), length, longest);
      }
      if (settings_.plants_keys()) {
        point.recall = recall(model, encoding, corpus_.held_out(), length, settings_.trials);
      }
    }
    return result;
  }

  const Run& run_;
  const std::string& label_;
  const Settings& settings_;
  const Corpus& corpus_;
  const Candidate& trained_;
  Encoding encoding_;
  Random random_;
  Model<float> model_;
  TrainingRecord record_;
};

}  // namespace train_short
