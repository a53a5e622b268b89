// Writes results as they come: a table on standard output and, if one is asked for, a CSV file.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "training.hpp"

namespace train_short {

// One model under one encoding.
struct Result {
  // A measure is missing where the encoding cannot run, or the experiment does not take it.
  struct Point {
    Index length = 0;
    std::optional<double> perplexity = {};
    std::optional<double> recall = {};
  };

  std::string encoding;
  Index train_length = 0;
  std::int64_t seed = 0;
  TrainingRecord training;
  Index tuned_tokens = 0;
  std::vector<Point> points = {};
};

class ResultWriter {
 public:
  explicit ResultWriter(const Settings& settings)
      : path_(settings.csv),
        has_recall_(settings.plants_keys()),
        lengths_(settings.eval_lengths()) {
    if (!path_.empty()) {
      csv_.open(path_);
      csv_ << "encoding,train_length,eval_length,perplexity,seed,first_loss,final_loss,"
              "tokens_per_second,peak_memory_mib,distance,recall,tuned_tokens\n";
      flush_csv();
    }
    std::printf("%-15s %4s %6s %9s %6s  perplexity at:", "encoding", "seed", "length", "tokens/s",
                "MiB");
    for (const Index length : lengths_) std::printf(" %8td", length);
    end_line();
  }

  void write(const Result& result) {
    print(result);
    if (path_.empty()) return;
    const TrainingRecord& training = result.training;
    for (const Result::Point& point : result.points) {
      csv_ << result.encoding << ',' << result.train_length << ',' << point.length << ',';
      if (point.perplexity) csv_ << *point.perplexity;
      csv_ << ',' << result.seed << ',' << training.first_loss << ',' << training.final_loss << ','
           << std::llround(training.tokens_per_second) << ',' << training.peak_memory_mib;
      csv_ << ',';
      if (has_recall_) csv_ << test_distance(point.length);
      csv_ << ',';
      if (point.recall) csv_ << *point.recall;
      csv_ << ',' << result.tuned_tokens << '\n';
    }
    flush_csv();
  }

 private:
  void print(const Result& result) const {
    std::printf("%-15s %4jd %6td %9.0f %6.1f %15s", result.encoding.c_str(),
                static_cast<std::intmax_t>(result.seed), result.train_length,
                result.training.tokens_per_second, result.training.peak_memory_mib,
                result.tuned_tokens > 0 ? "fine-tuned" : "");
    print_measure(result, &Result::Point::perplexity);
    if (!has_recall_) return;
    std::printf("%60s", "recall:");
    print_measure(result, &Result::Point::recall);
  }

  void print_measure(const Result& result, std::optional<double> Result::Point::*measure) const {
    for (const Index length : lengths_) {
      const auto point = std::ranges::find(result.points, length, &Result::Point::length);
      const auto value = point == result.points.end() ? std::nullopt : (*point).*measure;
      if (value) {
        std::printf(" %8.3f", *value);
      } else {
        std::printf(" %8s", "-");
      }
    }
    end_line();
  }

  static void end_line() {
    std::putchar('\n');
    std::fflush(stdout);
  }

  void flush_csv() {
    csv_.flush();
    pe::require(csv_.good(), "cannot write --csv ", path_, ": ", std::strerror(errno));
  }

  std::string path_;
  bool has_recall_;
  std::vector<Index> lengths_;
  std::ofstream csv_;
};

}  // namespace train_short
