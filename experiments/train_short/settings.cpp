// The flags of `extrapolation`, and the checks that need neither the text nor a model.
#include "settings.hpp"

#include <CLI/CLI.hpp>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>
#include <stdexcept>

namespace train_short {
namespace {

void check(bool condition, const std::string& message) {
  if (!condition) throw std::invalid_argument(message);
}

bool has_repeats(const auto& list) {
  return std::set(list.begin(), list.end()).size() != list.size();
}

// CLI11 would read 010 as octal.
std::string without_leading_zeros(std::string number) {
  while (number.size() > 1 && number.front() == '0') number.erase(0, 1);
  return number;
}

// Sets the defaults that depend on the experiment, and refuses flags that it would ignore.
void fit_to_experiment(const CLI::App& app, Settings& settings) {
  const bool tunes = settings.experiment == Experiment::finetune;
  if (tunes && app.count("--encodings") == 0) settings.encodings = {"rope"};
  if (settings.experiment == Experiment::cost) {
    if (app.count("--steps") == 0) settings.steps = 10;
    if (app.count("--seed") == 0) {
      settings.seeds.resize(100);
      std::iota(settings.seeds.begin(), settings.seeds.end(), 1);
    }
  }
  check(settings.plants_keys() || app.count("--trials") == 0,
        "--trials is for recall and finetune");
  for (const std::string flag : {"--tune-factor", "--tune-share", "--tune-rate"}) {
    check(tunes || app.count(flag) == 0, flag + " is for finetune");
  }
}

void check_together(const Settings& settings) {
  check(settings.size.dim % settings.size.heads == 0, "--dim " + std::to_string(settings.size.dim) +
                                                          " is not a multiple of --heads " +
                                                          std::to_string(settings.size.heads));
  check(settings.also_doubled.empty() || settings.batch % 2 == 0,
        "--also-doubled halves the batch, so --batch must be even");
  check(settings.eval_bytes >= longest_factor * settings.length,
        "--eval-bytes must hold the longest piece, of " +
            std::to_string(longest_factor * settings.length) + " bytes");
  check(settings.learning_rate > 0 && settings.learning_rate <= 1,
        "--learning-rate must be above 0 and at most 1");
  check(!has_repeats(settings.encodings), "--encodings names an encoding twice");
  check(!has_repeats(settings.also_doubled), "--also-doubled names an encoding twice");
  check(!has_repeats(settings.seeds), "--seed names a seed twice");

  check(!settings.plants_keys() || settings.length >= shortest_test,
        "keys need a --length of at least " + std::to_string(shortest_test));
  if (settings.experiment == Experiment::finetune) {
    check(settings.encodings == std::vector<std::string>{"rope"} && settings.also_doubled.empty(),
          "finetune trains the rope model alone, so leave out --encodings and --also-doubled");
    check(settings.tuning.share > 0 && settings.tuning.share <= 1,
          "--tune-share must be above 0 and at most 1");
    check(settings.tuning.learning_rate > 0 && settings.tuning.learning_rate <= 1,
          "--tune-rate must be above 0 and at most 1");
  }

  std::error_code either_is_missing;
  check(!std::filesystem::equivalent(settings.text, settings.csv, either_is_missing),
        "--csv would overwrite the text, " + settings.text);
}

}  // namespace

std::optional<Settings> parse_flags(int argc, char** argv, const std::vector<std::string>& names) {
  Settings settings;
  settings.text = POSENC_DEFAULT_TEXT;
  settings.encodings = names;

  // As a positional argument, it would take the blame for a mistyped flag's value.
  const std::map<std::string, Experiment> experiments = {{"perplexity", Experiment::perplexity},
                                                         {"recall", Experiment::recall},
                                                         {"finetune", Experiment::finetune},
                                                         {"cost", Experiment::cost}};
  const int skipped = argc > 1 && experiments.contains(argv[1]) ? 1 : 0;
  if (skipped == 1) settings.experiment = experiments.at(argv[1]);

  CLI::App app(
      "Trains one byte-level transformer for each encoding on pieces of L bytes, then measures\n"
      "perplexity on held-out text in pieces of 1, 2, 4, 8 and 16 times L.\n"
      "A first word chooses the experiment:\n"
      "  perplexity  just that\n"
      "  recall      also plants keys in the text, and tests whether they are repeated\n"
      "  finetune    the same for RoPE's scalings, before and after fine-tuning\n"
      "  cost        times 10 steps of each model, for each of 100 seeds");
  const auto add_count = [&](const char* flag, std::ptrdiff_t& value, int least, int most,
                             const char* help) {
    app.add_option(flag, value, help)
        ->transform(without_leading_zeros)
        ->check(CLI::Range(least, most))
        ->capture_default_str();
  };
  const auto add_names = [&](const char* flag, std::vector<std::string>& value, const char* help) {
    app.add_option(flag, value, help)->delimiter(',')->check(CLI::IsMember(names));
  };
  const auto* text = app.add_option(
      "--text", settings.text, "The text; its end is held out (default: the King James Bible)");
  app.add_option("--csv", settings.csv, "Also write the results to this file");
  add_names("--encodings", settings.encodings, "Which to train, with commas (default: all)");
  add_names("--also-doubled", settings.also_doubled, "Also train these at 2L, on half the batch");
  app.add_option("--seed", settings.seeds, "One seed, or several with commas")
      ->delimiter(',')
      ->transform(without_leading_zeros)
      ->check(CLI::Range(0, 1 << 30))
      ->capture_default_str();
  add_count("--length", settings.length, 8, 4096, "The training length L, in bytes");
  add_count("--steps", settings.steps, 1, 100'000'000, "Training steps for each model");
  add_count("--batch", settings.batch, 1, 1024, "Pieces in each step");
  add_count("--layers", settings.size.layers, 1, 48, "Transformer layers");
  add_count("--dim", settings.size.dim, 4, 2048, "The model's width");
  add_count("--heads", settings.size.heads, 1, 128, "Attention heads");
  add_count("--eval-bytes", settings.eval_bytes, 1, 1 << 30, "The most text to hold out");
  app.add_option("--learning-rate", settings.learning_rate, "Adam's peak rate")
      ->capture_default_str();
  add_count("--trials", settings.trials, 1, 100'000, "recall, finetune: keys at each distance");
  add_count("--tune-factor", settings.tuning.factor, 2, longest_factor,
            "finetune: its length over L");
  app.add_option("--tune-share", settings.tuning.share,
                 "finetune: its share of the training tokens")
      ->capture_default_str();
  app.add_option("--tune-rate", settings.tuning.learning_rate, "finetune: Adam's peak rate")
      ->capture_default_str();

  try {
    app.parse(argc - skipped, argv + skipped);
  } catch (const CLI::CallForHelp& help) {
    app.exit(help);
    return std::nullopt;
  }
  check(skipped == 1, "name an experiment first: perplexity, recall, finetune or cost");
  fit_to_experiment(app, settings);
  check_together(settings);
  check(text->count() > 0 || std::filesystem::exists(settings.text),
        "the default text is not installed: run scripts/extrapolation, or pass --text FILE");
  return settings;
}

}  // namespace train_short
