// A table of the ratios that this machine measures, and the program that prints it.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "benchmarks/common/timing.hpp"
#include "benchmarks/common/workload.hpp"

namespace bench {

/// The ratio that each round gave, and the two medians behind it.
struct Measurement {
  Samples ratios;
  double numerator = 0;
  double denominator = 0;
  const char* unit = "ms";
};

inline Measurement ratio_of(const Samples& numerator, const Samples& denominator) {
  Measurement result{{}, 1e3 * median(numerator), 1e3 * median(denominator)};
  for (std::size_t i = 0; i < numerator.size(); ++i) {
    result.ratios.push_back(numerator[i] / denominator[i]);
  }
  return result;
}

/// How long and how large a run is.
struct Run {
  Effort effort;
  Index shrink = 1;  ///< Divides every length.

  pe::Shape shape(Index heads, Index tokens, Index dim = 128) const {
    return {.heads = heads, .tokens = tokens / shrink, .dim = dim};
  }

  Measurement time_ratio(const Call& numerator, const Call& denominator) const {
    const std::vector<Samples> times = interleave({numerator, denominator}, effort);
    return ratio_of(times[0], times[1]);
  }
};

inline std::string name_of(const pe::Shape& shape) {
  return std::to_string(shape.batch) + "x" + std::to_string(shape.heads) + "x" +
         std::to_string(shape.tokens) + "x" + std::to_string(shape.dim);
}

struct Row {
  std::string name;
  std::string ratio;
  std::function<Measurement(const Run&)> measure;
};

inline void print_row(const Row& row, const Measurement& result) {
  std::printf("| %s | %s | %.3f ", row.name.c_str(), row.ratio.c_str(), median(result.ratios));
  std::printf("| %.2f–%.2f | %zu | %.4g / %.4g %s |\n", quantile(result.ratios, 0.25),
              quantile(result.ratios, 0.75), result.ratios.size(), result.numerator,
              result.denominator, result.unit);
  std::fflush(stdout);
}

inline int print_table(const std::vector<Row>& rows, int argc, char** argv) {
  Run run;
  std::vector<std::string> parts;
  bool smoke = false;
  CLI::App app("Measures what each choice costs, and prints a Markdown table.");
  const auto names_a_row = [&rows](const std::string& part) {
    std::string names;
    for (const Row& row : rows) names += "\n  " + row.name;
    const bool found = names.find(part) != std::string::npos;
    return found ? "" : "no row's name contains '" + part + "'. The rows are:" + names;
  };
  app.add_option("rows", parts, "Only the rows whose names contain one of these")
      ->check(names_a_row);
  app.add_option("--rounds", run.effort.rounds, "The fewest rounds for a row")
      ->check(CLI::Range(1, 100000))
      ->capture_default_str();
  app.add_option("--seconds", run.effort.seconds, "The least time for a row")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  app.add_flag("--smoke", smoke, "One round at 1/32 of each length, to see that all runs");
  CLI11_PARSE(app, argc, argv);
  if (smoke) run = {.effort = {.rounds = 1, .seconds = 0}, .shrink = 32};

  std::printf("Instructions: %s.%s\n\n", std::string(pe::active_instruction_set()).c_str(),
              smoke ? " A smoke run: its figures mean nothing." : "");
  std::puts("| Row | Ratio | Median | Quartiles | Rounds | From |");
  std::puts("|---|---|---|---|---|---|");
  for (const Row& row : rows) {
    const auto in_name = [&row](const std::string& part) {
      return row.name.find(part) != std::string::npos;
    };
    if (parts.empty() || std::ranges::any_of(parts, in_name)) print_row(row, row.measure(run));
  }
  return 0;
}

}  // namespace bench
