// "Train short, test long" (Press, Smith and Lewis 2022) on a small byte-level transformer.
// README.md has the method, and docs/extrapolation.md the results.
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
#include "trained_model.hpp"

namespace train_short {
namespace {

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

// An encoding may refuse the model's size. Learn that now, not after others have trained.
void check_encodings(const Run& run, const ModelSize& size) {
  for (const Candidate& candidate : candidates()) {
    if (candidate.trained_as != run.name) continue;
    try {
      candidate.make(run.setup(size, run.length));
    } catch (const pe::Error& error) {
      pe::require(false, candidate.name, " does not fit --dim ", size.dim, " with --heads ",
                  size.heads, ": ", error.what());
    }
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
            [&] { TrainedModel(runs[i], label, *settings, corpus).report(writer); })) {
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
