// "Train short, test long" (Press, Smith and Lewis 2022) on a small transformer.
// README.md has the method, and docs/extrapolation.md the results.
#include <cstdio>
#include <fstream>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "corpus.hpp"
#include "encodings.hpp"
#include "experiments/support/progress.hpp"
#include "result_file.hpp"
#include "settings.hpp"
#include "tasks.hpp"
#include "trained_model.hpp"
#include "variants.hpp"
#include "workers.hpp"

namespace train_short {
namespace {

Choices choices() {
  Choices names;
  for (const Candidate& candidate : candidates()) {
    if (candidate.trained_as == candidate.name) names.encodings.push_back(candidate.name);
  }
  for (const Variant& variant : variants()) names.variants.push_back(variant.name);
  for (const Task& task : tasks()) names.tasks.push_back(task.name);
  return names;
}

// Seeds are outermost, so that a drift in the machine's speed reaches all encodings alike.
std::vector<Run> plan(const Settings& settings) {
  std::vector<Run> runs;
  for (const std::int64_t seed : settings.seeds) {
    for (const std::string& variant : settings.variants) {
      Recipe recipe = settings.recipe;
      if (recipe.experiment == Experiment::tasks) recipe.size.vocabulary = task_vocabulary;
      std::ranges::find(variants(), variant, &Variant::name)->change(recipe);
      for (const auto& name : settings.encodings)
        runs.push_back({name, recipe.length, seed, variant, recipe});
      for (const auto& name : settings.also_doubled)
        runs.push_back({name, 2 * recipe.length, seed, variant, recipe});
    }
  }
  return runs;
}

// An encoding may refuse the model's size. Learn that now, not after others have trained.
void check_encodings(const Run& run) {
  for (const Candidate& candidate : candidates()) {
    if (candidate.trained_as != run.name) continue;
    try {
      candidate.make(run.setup(run.length));
    } catch (const pe::Error& error) {
      pe::require(false, candidate.name, " does not fit --dim ", run.recipe.size.dim,
                  " with --heads ", run.recipe.size.heads, ": ", error.what());
    }
  }
}

// What every model of this run depends on. The program's own bytes are part of it, so that the rows
// of an encoding that has been edited since are not taken for its results.
std::string circumstances(const char* program, const Settings& settings, const Corpus* corpus) {
  std::ostringstream bytes, all;
  pe::require((bytes << std::ifstream(program, std::ios::binary).rdbuf()).good(), "cannot read ",
              program, ": start the program by its path");
  all << std::hash<std::string>()(bytes.str()) << ' ' << (corpus != nullptr ? corpus->hash() : 0);
  // Times can be compared only with those that were taken beside them.
  if (settings.recipe.experiment == Experiment::cost) {
    all << ' ' << settings.jobs;
    for (const auto& names : {settings.encodings, settings.also_doubled, settings.variants}) {
      for (const std::string& name : names) all << ' ' << name;
    }
  }
  return all.str();
}

std::string fingerprint(const Run& run, const std::string& shared) {
  std::ostringstream all, digits;
  all << shared << ' ' << run.name << ' ' << run.length << ' ' << run.seed << ' ' << run.variant
      << ' ' << run.recipe.description();
  digits << std::hex << std::hash<std::string>()(all.str());
  return digits.str();
}

// A step's work, roughly, so that the progress bar moves evenly over models of several sizes.
Index step_cost(const Run& run) {
  return run.recipe.size.layers * run.recipe.size.dim * run.recipe.size.dim;
}

void train_missing_models(const std::vector<Run>& runs, const Corpus* corpus, Index jobs,
                          ResultFile& file) {
  const std::vector<std::size_t> missing = file.missing();
  std::size_t done = runs.size() - missing.size();
  if (done > 0) std::fprintf(stderr, "The file has %zu of the %zu models\n", done, runs.size());

  Index total = 0;
  for (const std::size_t i : missing) total += (runs[i].steps() + 1) * step_cost(runs[i]);
  support::Progress progress("training", total);
  const auto advance = [&](std::size_t i) {
    progress.advance(step_cost(runs[i]),
                     std::to_string(done) + " of " + std::to_string(runs.size()) + " models done");
  };
  Eigen::setNbThreads(1);  // a step is too small to share among threads
  Workers workers(
      jobs,
      [&](std::size_t i, const Tick& tick) { return TrainedModel(runs[i], corpus, tick).rows(); },
      advance,
      [&](std::size_t i, const std::string& rows) {
        file.add(i, rows);
        ++done;
        advance(i);
      });
  workers.run(missing);
  file.write_in_order();
}

void run_experiment(int argc, char** argv) {
  const std::optional<Settings> settings = parse_flags(argc, argv, choices());
  if (!settings) return;
  const Experiment experiment = settings->recipe.experiment;
  const std::vector<Run> runs = plan(*settings);
  for (const Run& run : runs) check_encodings(run);
  std::optional<Corpus> corpus;
  if (experiment != Experiment::tasks) corpus.emplace(settings->text, settings->recipe);

  const Corpus* text = corpus ? &*corpus : nullptr;
  const std::string shared = circumstances(argv[0], *settings, text);
  std::vector<std::string> fingerprints;
  fingerprints.reserve(runs.size());
  for (const Run& run : runs) fingerprints.push_back(fingerprint(run, shared));
  // Only times differ from one run to the next.
  ResultFile file(settings->csv, columns_of(experiment), fingerprints,
                  /*repeats_a_finished_run=*/experiment == Experiment::cost);
  train_missing_models(runs, text, settings->jobs, file);
}

}  // namespace
}  // namespace train_short

int main(int argc, char** argv) {
  return train_short::exit_status_of([&] { train_short::run_experiment(argc, argv); });
}
