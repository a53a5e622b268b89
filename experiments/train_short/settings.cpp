// The flags of `extrapolation`, and the checks that need neither the text nor a model.
#include "settings.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>
#include <sstream>
#include <stdexcept>
#include <thread>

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
void fit_to_experiment(const CLI::App& app, const std::string& name, const Choices& choices,
                       Settings& settings) {
  Recipe& recipe = settings.recipe;
  const auto by_default = [&]<class T>(const char* flag, T& value, std::type_identity_t<T> usual) {
    if (app.count(flag) == 0) value = std::move(usual);
  };
  const auto only_for = [&](std::initializer_list<std::string> flags, bool apply,
                            const char* whom) {
    for (const std::string& flag : flags)
      check(apply || app.count(flag) == 0, flag + " is for " + whom);
  };
  if (name == "tasks") {
    by_default("--tasks", recipe.tasks, choices.tasks);
    by_default("--length", recipe.length, 32);
    by_default("--batch", recipe.batch, 16);
    by_default("--learning-rate", recipe.learning_rate, 0.002);
    by_default("--trials", recipe.trials, 200);
  } else if (name == "ablation") {
    by_default("--encodings", settings.encodings, {"t5"});
    by_default("--variants", settings.variants, choices.variants);
  } else if (name == "finetune") {
    by_default("--encodings", settings.encodings, {"rope"});
  } else if (name == "cost") {
    std::vector<std::int64_t> hundred(100);
    std::iota(hundred.begin(), hundred.end(), 1);
    by_default("--seed", settings.seeds, hundred);
    by_default("--steps", recipe.steps, 10);
    by_default("--jobs", settings.jobs, 1);
  }
  if (recipe.size.layers == 1) {
    if (app.count("--encodings") == 0) std::erase(settings.encodings, "hybrid");
    for (const auto& names : {settings.encodings, settings.also_doubled})
      check(std::ranges::count(names, "hybrid") == 0, "hybrid needs --layers of 2 or more");
  }
  only_for({"--trials"}, name == "tasks" || recipe.plants_keys(), "tasks, recall and finetune");
  only_for({"--tune-factor", "--tune-share", "--tune-rate"}, name == "finetune", "finetune");
  only_for({"--tasks"}, name == "tasks", "tasks");
  only_for({"--text", "--eval-bytes"}, name != "tasks", "the experiments on text");
}

void check_together(const Settings& settings) {
  const Recipe& recipe = settings.recipe;
  const bool reads_text = recipe.experiment != Experiment::tasks;
  check(recipe.size.dim % recipe.size.heads == 0, "--dim " + std::to_string(recipe.size.dim) +
                                                      " is not a multiple of --heads " +
                                                      std::to_string(recipe.size.heads));
  check(settings.also_doubled.empty() || recipe.batch % 2 == 0,
        "--also-doubled halves the batch, so --batch must be even");
  check(!reads_text || recipe.eval_bytes >= longest_factor * recipe.length,
        "--eval-bytes must hold the longest piece, of " +
            std::to_string(longest_factor * recipe.length) + " bytes");
  check(recipe.learning_rate > 0 && recipe.learning_rate <= 1,
        "--learning-rate must be above 0 and at most 1");
  check(!has_repeats(settings.encodings), "--encodings names an encoding twice");
  check(!has_repeats(settings.also_doubled), "--also-doubled names an encoding twice");
  check(!has_repeats(settings.variants), "--variants names a variant twice");
  check(!has_repeats(recipe.tasks), "--tasks names a task twice");
  check(!has_repeats(settings.seeds), "--seed names a seed twice");

  check(!recipe.plants_keys() || recipe.length >= shortest_test,
        "keys need a --length of at least " + std::to_string(shortest_test));
  check(reads_text || recipe.length >= shortest_test,
        "the tasks need a --length of at least " + std::to_string(shortest_test));
  if (recipe.experiment == Experiment::finetune) {
    check(settings.encodings == std::vector<std::string>{"rope"} && settings.also_doubled.empty(),
          "finetune trains the rope model alone, so leave out --encodings and --also-doubled");
    check(recipe.tuning.share > 0 && recipe.tuning.share <= 1,
          "--tune-share must be above 0 and at most 1");
    check(recipe.tuning.learning_rate > 0 && recipe.tuning.learning_rate <= 1,
          "--tune-rate must be above 0 and at most 1");
  }

  std::error_code either_is_missing;
  check(!std::filesystem::equivalent(settings.text, settings.csv, either_is_missing),
        "--csv would overwrite the text, " + settings.text);
}

}  // namespace

std::string Recipe::description() const {
  std::ostringstream text;
  const auto add = [&](const auto&... values) { ((text << std::hexfloat << values << ' '), ...); };
  add(static_cast<int>(experiment), size.layers, size.dim, size.heads, size.vocabulary, length,
      batch, steps, eval_bytes, learning_rate, table_power, reach_divisor, trials, tuning.factor,
      tuning.share, tuning.learning_rate);
  for (const std::string& task : tasks) add(task);
  return text.str();
}

std::optional<Settings> parse_flags(int argc, char** argv, const Choices& choices) {
  Settings settings;
  Recipe& recipe = settings.recipe;
  settings.jobs = std::max(std::thread::hardware_concurrency(), 1U);
  settings.text = POSENC_DEFAULT_TEXT;
  settings.encodings = choices.encodings;

  // As a positional argument, it would take the blame for a mistyped flag's value.
  const std::map<std::string, Experiment> experiments = {
      {"perplexity", Experiment::perplexity}, {"ablation", Experiment::perplexity},
      {"tasks", Experiment::tasks},           {"recall", Experiment::recall},
      {"finetune", Experiment::finetune},     {"cost", Experiment::cost}};
  const std::string name = argc > 1 ? argv[1] : "";
  const int skipped = experiments.contains(name) ? 1 : 0;
  if (skipped == 1) recipe.experiment = experiments.at(name);

  CLI::App app(
      "Trains one small transformer for each encoding on pieces of L tokens, and tests it on\n"
      "longer ones. A first word chooses the experiment:\n"
      "  tasks       whole answers to tasks that need positions, up to 8 L\n"
      "  perplexity  perplexity on held-out text, up to 16 L\n"
      "  ablation    the same for T5, under each variant of the recipe\n"
      "  recall      perplexity, and whether one key that is planted in the text is repeated\n"
      "  finetune    the same for RoPE's scalings, before and after fine-tuning\n"
      "  cost        times 10 steps of each model, for each of 100 seeds");
  const auto add_count = [&](const char* flag, std::ptrdiff_t& value, int least, int most,
                             const char* help) {
    app.add_option(flag, value, help)
        ->transform(without_leading_zeros)
        ->check(CLI::Range(least, most))
        ->capture_default_str();
  };
  const auto add_names = [&](const char* flag, std::vector<std::string>& value,
                             const std::vector<std::string>& names, const char* help) {
    app.add_option(flag, value, help)->delimiter(',')->check(CLI::IsMember(names));
  };
  const auto* text = app.add_option(
      "--text", settings.text, "The text; its end is held out (default: the King James Bible)");
  app.add_option("--csv", settings.csv, "The file for the results, and to go on from");
  add_names("--encodings", settings.encodings, choices.encodings,
            "Which to train, with commas (default: all)");
  add_names("--also-doubled", settings.also_doubled, choices.encodings,
            "Also train these at 2L, on half the batch");
  add_names("--variants", settings.variants, choices.variants,
            "Changes to the recipe (default: base, which is none)");
  add_names("--tasks", recipe.tasks, choices.tasks,
            "tasks: which to train on and test (default: all)");
  add_count("--jobs", settings.jobs, 1, 1024, "Models to train at once");
  app.add_option("--seed", settings.seeds, "One seed, or several with commas")
      ->delimiter(',')
      ->transform(without_leading_zeros)
      ->check(CLI::Range(0, 1 << 30))
      ->capture_default_str();
  add_count("--length", recipe.length, 8, 4096, "The training length L (tasks: 32)");
  add_count("--steps", recipe.steps, 1, 100'000'000, "Training steps for each model");
  add_count("--batch", recipe.batch, 1, 1024, "Pieces in each step (tasks: 16)");
  add_count("--layers", recipe.size.layers, 1, 48, "Transformer layers");
  add_count("--dim", recipe.size.dim, 4, 2048, "The model's width");
  add_count("--heads", recipe.size.heads, 1, 128, "Attention heads");
  add_count("--eval-bytes", recipe.eval_bytes, 1, 1 << 30, "The most text to hold out");
  app.add_option("--learning-rate", recipe.learning_rate, "Adam's peak rate (tasks: 0.002)")
      ->capture_default_str();
  add_count("--trials", recipe.trials, 1, 100'000,
            "tasks, recall, finetune: tests at each length (tasks: 200)");
  add_count("--tune-factor", recipe.tuning.factor, 2, longest_factor,
            "finetune: its length over L");
  app.add_option("--tune-share", recipe.tuning.share, "finetune: its share of the training tokens")
      ->capture_default_str();
  app.add_option("--tune-rate", recipe.tuning.learning_rate, "finetune: Adam's peak rate")
      ->capture_default_str();

  try {
    app.parse(argc - skipped, argv + skipped);
  } catch (const CLI::CallForHelp& help) {
    app.exit(help);
    return std::nullopt;
  }
  check(skipped == 1,
        "name an experiment first: tasks, perplexity, ablation, recall, finetune or cost");
  fit_to_experiment(app, name, choices, settings);
  check_together(settings);
  check(!settings.csv.empty(), "name a file for the results with --csv");
  check(name == "tasks" || text->count() > 0 || std::filesystem::exists(settings.text),
        "the default text is not installed: run scripts/extrapolation, or pass --text FILE");
  return settings;
}

}  // namespace train_short
