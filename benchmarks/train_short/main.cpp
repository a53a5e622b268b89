// "Train short, test long" (Press, Smith and Lewis 2022) on a small byte-level transformer.
// docs/extrapolation.md has the method and the results.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <vector>

#include "corpus.hpp"
#include "encodings.hpp"
#include "results.hpp"
#include "settings.hpp"
#include "training.hpp"

namespace train_short {
namespace {

// One model to train.
struct Run {
  std::string name;
  Index length = 0;
  std::int64_t seed = 0;
};

// Seeds are outermost, so that a drift in the machine's speed reaches all encodings alike.
std::vector<Run> plan(const Settings& settings) {
  std::vector<Run> runs;
  for (const std::int64_t seed : settings.seeds) {
    for (const auto& name : settings.encodings) runs.push_back({name, settings.length, seed});
    for (const auto& name : settings.also_doubled)
      runs.push_back({name, 2 * settings.length, seed});
  }
  return runs;
}

Setup setup_for(const Run& run, const ModelSize& size, Index eval_length) {
  return {size.dim, size.heads, run.length, static_cast<double>(eval_length) / run.length};
}

// An encoding may refuse the model's size. Learn that now, not after others have trained.
void check_encodings(const Run& run, const ModelSize& size) {
  for (const Candidate& candidate : candidates()) {
    if (candidate.trained_as != run.name) continue;
    try {
      candidate.make(setup_for(run, size, run.length));
    } catch (const pe::Error& error) {
      pe::require(false, candidate.name, " does not fit --dim ", size.dim, " with --heads ",
                  size.heads, ": ", error.what());
    }
  }
}

void train_and_evaluate(const Run& run, const std::string& label, const Settings& settings,
                        const Corpus& corpus, ResultWriter& writer) {
  Random random(run.seed);
  Model<float> model(settings.size, random);
  const Candidate& trained = *std::ranges::find(candidates(), run.name, &Candidate::name);
  Encoding encoding = trained.make(setup_for(run, settings.size, run.length));
  const Sampler sampler(corpus.training(), settings.batch * settings.length, run.length, random);
  support::Progress progress(label, settings.steps);
  const TrainingRecord record = train(model, encoding, sampler, settings, progress);

  const Index longest = longest_factor * settings.length;
  for (const Candidate& candidate : candidates()) {
    if (candidate.trained_as != run.name) continue;
    Result result{candidate.name, run.length, run.seed, record, {}};
    for (Index length = run.length; length <= longest; length *= 2) {
      result.points.push_back({length, std::nullopt});
      if (length > run.length && !candidate.extrapolates) continue;
      const Encoding used =
          &candidate == &trained ? encoding : candidate.make(setup_for(run, settings.size, length));
      result.points.back().perplexity = perplexity(model, used, corpus.held_out(), length, longest);
    }
    writer.write(result);
  }
}

int exit_status_of(const auto& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return EXIT_FAILURE;
  }
}

// A process's peak memory never falls, so each model gets a process of its own.
bool succeeds_in_child(const auto& work) {
  const pid_t child = fork();
  pe::require(child >= 0, "cannot start a process: ", std::strerror(errno));
  if (child == 0) std::_Exit(exit_status_of([&] { return work(), EXIT_SUCCESS; }));
  int status = 0;
  waitpid(child, &status, 0);
  pe::require(!WIFSIGNALED(status), "training was stopped: ", strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status) == EXIT_SUCCESS;
}

int run_experiment(int argc, char** argv) {
  std::vector<std::string> names;
  for (const Candidate& candidate : candidates()) {
    if (candidate.trained_as == candidate.name) names.push_back(candidate.name);
  }
  const std::optional<Settings> settings = parse_flags(argc, argv, names);
  if (!settings) return EXIT_SUCCESS;
  const std::vector<Run> runs = plan(*settings);
  for (const Run& run : runs) check_encodings(run, settings->size);
  const Corpus corpus(*settings);
  ResultWriter writer(*settings);

  Eigen::setNbThreads(1);  // a step is too small to share among threads
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const std::string label =
        std::to_string(i + 1) + "/" + std::to_string(runs.size()) + " " + runs[i].name;
    if (!succeeds_in_child(
            [&] { train_and_evaluate(runs[i], label, *settings, corpus, writer); })) {
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace train_short

int main(int argc, char** argv) {
  return train_short::exit_status_of([&] { return train_short::run_experiment(argc, argv); });
}
