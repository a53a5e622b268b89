// One model, and the rows of CSV that each experiment measures on it.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <sstream>
#include <string>

#include "corpus.hpp"
#include "encodings.hpp"
#include "perplexity.hpp"
#include "recall.hpp"
#include "settings.hpp"
#include "tasks.hpp"
#include "training.hpp"

namespace train_short {

// One model to train.
struct Run {
  Setup setup(Index eval_length) const {
    return {.dim = recipe.size.dim,
            .heads = recipe.size.heads,
            .layers = recipe.size.layers,
            .length = length,
            .reach = std::max<Index>(length / recipe.reach_divisor, 4),
            .factor = std::max(1.0, static_cast<double>(eval_length) / length)};
  }

  Index tuning_tokens() const {
    return std::max<Index>(recipe.batch / recipe.tuning.factor, 1) * recipe.tuning.factor * length;
  }

  Index tuning_steps() const {
    const auto trained_on = static_cast<double>(recipe.steps * recipe.batch * length);
    return std::max<Index>(std::llround(recipe.tuning.share * trained_on / tuning_tokens()), 1);
  }

  // Those of the fine-tunings too.
  Index steps() const {
    if (recipe.experiment != Experiment::finetune) return recipe.steps;
    return recipe.steps +
           std::ranges::count_if(candidates(), &Candidate::is_fine_tuned) * tuning_steps();
  }

  std::string name;
  Index length = 0;
  std::int64_t seed = 0;
  std::string variant;
  Recipe recipe;  // with the variant's change
};

inline std::string columns_of(Experiment experiment) {
  if (experiment == Experiment::tasks)
    return "task,encoding,train_length,eval_length,accuracy,seed,chance,final_loss,variant,"
           "parameters";
  return "encoding,train_length,eval_length,perplexity,seed,first_loss,final_loss,"
         "tokens_per_second,peak_memory_mib,distance,recall,tuned_tokens,late_perplexity,variant,"
         "parameters";
}

// A cell is empty where the encoding cannot run, or the experiment does not take that measure.
inline std::ostream& operator<<(std::ostream& out, const std::optional<double>& cell) {
  return cell ? out << *cell : out;
}

class TrainedModel {
 public:
  // Trains it. Every argument is borrowed. The tasks have no corpus.
  TrainedModel(const Run& run, const Corpus* corpus, const std::function<void()>& after_step)
      : run_(run),
        recipe_(run.recipe),
        corpus_(corpus),
        after_step_(after_step),
        trained_(*std::ranges::find(candidates(), run.name, &Candidate::name)),
        encoding_(trained_.make(run.setup(run.length))),
        random_(run.seed),
        model_(recipe_.size, encoding_.token_data(), random_,
               trained_.layers(run.setup(run.length))),
        record_(train(model_, encoding_, trained_.tables,
                      sampler(recipe_.batch * recipe_.length, run.length),
                      schedule(recipe_.steps, recipe_.learning_rate), after_step)) {}

  // The rows of this encoding, and of those that borrow its model.
  std::string rows() && {
    if (recipe_.experiment == Experiment::cost) {
      add_text_row(run_.name, run_.length, {}, record_, 0);
      return rows_.str();
    }
    for (const Candidate& candidate : candidates()) {
      if (candidate.trained_as != run_.name) continue;
      model_.set_window(candidate.layers(run_.setup(run_.length)).window);
      const auto encoding_at = [&](Index length) {
        return &candidate == &trained_ ? encoding_ : candidate.make(run_.setup(length));
      };
      if (recipe_.experiment == Experiment::tasks) {
        measure_tasks(candidate, encoding_at);
      } else if (recipe_.experiment != Experiment::finetune) {
        measure_text(model_, candidate, encoding_at, record_);
      } else if (candidate.is_fine_tuned) {
        fine_tune(candidate);
      }
    }
    return rows_.str();
  }

 private:
  using EncodingAt = std::function<Encoding(Index length)>;

  struct TextMeasures {
    std::optional<double> perplexity, late_perplexity, recall;
  };

  Schedule schedule(Index steps, double rate) const {
    return {steps, rate, recipe_.table_power, recipe_.experiment == Experiment::tasks};
  }

  Sampler sampler(Index tokens, Index length) const {
    if (recipe_.experiment == Experiment::tasks)
      return {tokens, length, draw_tasks(recipe_.tasks), random_};
    return {tokens, length, draw_text(corpus_->training(), recipe_.plants_keys()), random_};
  }

  bool runs_at(const Candidate& candidate, Index length) const {
    return length <= run_.length || candidate.extrapolates;
  }

  // The scaling is set for the length of the fine-tuning, and stays so at every other length.
  void fine_tune(const Candidate& candidate) {
    const FineTuning& tuning = recipe_.tuning;
    const Index length = tuning.factor * run_.length;
    Encoding encoding = candidate.make(run_.setup(length));
    const auto fixed = [&](Index) { return encoding; };
    measure_text(model_, candidate, fixed, record_);

    const Index tokens = run_.tuning_tokens(), steps = run_.tuning_steps();
    Model<float> tuned = model_;
    const TrainingRecord record = train(tuned, encoding, trained_.tables, sampler(tokens, length),
                                        schedule(steps, tuning.learning_rate), after_step_);
    measure_text(tuned, candidate, fixed, record, steps * tokens);
  }

  void measure_text(Model<float>& model, const Candidate& candidate, const EncodingAt& encoding_at,
                    const TrainingRecord& record, Index tuned_tokens = 0) {
    for (const Index length : recipe_.eval_lengths()) {
      if (length < run_.length && !recipe_.plants_keys()) continue;
      TextMeasures found;
      if (runs_at(candidate, length)) {
        const Encoding encoding = encoding_at(length);
        if (length >= run_.length) {
          const auto [mean, late] =
              perplexity(model, encoding, corpus_->bytes(), corpus_->scored(), length);
          found = {mean, late, {}};
        }
        if (recipe_.plants_keys())
          found.recall = recall(model, encoding, corpus_->held_out(), length, recipe_.trials);
      }
      add_text_row(candidate.name, length, found, record, tuned_tokens);
    }
  }

  void add_text_row(const std::string& name, Index length, const TextMeasures& found,
                    const TrainingRecord& record, Index tuned_tokens) {
    const auto distance =
        recipe_.plants_keys() ? std::to_string(test_distance(length)) : std::string();
    add_row(name, run_.length, length, found.perplexity, run_.seed, record.first_loss,
            record.final_loss, std::llround(record.tokens_per_second), record.peak_memory_mib,
            distance, found.recall, tuned_tokens, found.late_perplexity);
  }

  void measure_tasks(const Candidate& candidate, const EncodingAt& encoding_at) {
    for (const std::string& name : recipe_.tasks) {
      const Task& task = find_task(name);
      for (const Index length : recipe_.eval_lengths()) {
        std::optional<double> share;
        if (runs_at(candidate, length))
          share = accuracy(model_, encoding_at(length), task, length, recipe_.trials, run_.seed);
        add_row(name, candidate.name, run_.length, length, share, run_.seed, task.chance(length),
                record_.final_loss);
      }
    }
  }

  void add_row(const auto&... cells) {
    ((rows_ << cells << ','), ...);
    rows_ << run_.variant << ',' << record_.parameters << '\n';
  }

  const Run& run_;
  const Recipe& recipe_;
  const Corpus* corpus_;
  const std::function<void()>& after_step_;
  const Candidate& trained_;
  Encoding encoding_;
  Random random_;
  Model<float> model_;
  TrainingRecord record_;
  std::ostringstream rows_;
};

}  // namespace train_short
