// The CSV file of a run, which gains each model's rows as it finishes, and from which an
// interrupted run goes on.
//
// The last cell of a row, such as 5x90ab12cd34ef5678, has the count of its model's rows and then
// the model's fingerprint. So a model is done if that many rows end in its fingerprint.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <posenc/posenc.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace train_short {

class ResultFile {
 public:
  // Keeps the rows of those models that the file has in full. If it holds anything else, a copy of
  // it stays beside it.
  ResultFile(const std::string& path, const std::string& columns,
             std::vector<std::string> fingerprints, bool repeats_a_finished_run)
      : path_(std::filesystem::weakly_canonical(path)),
        header_(columns + ",fingerprint"),
        fingerprints_(std::move(fingerprints)),
        rows_(fingerprints_.size()) {
    const std::size_t lines = read_finished_models();
    if (repeats_a_finished_run && missing().empty()) rows_.assign(rows_.size(), {});
    std::size_t kept = 0;
    for (const std::string& rows : rows_) kept += count_lines(rows);
    if (kept < lines) back_up();
    write_in_order();
  }

  std::vector<std::size_t> missing() const {
    std::vector<std::size_t> models;
    for (std::size_t model = 0; model < rows_.size(); ++model) {
      if (rows_[model].empty()) models.push_back(model);
    }
    return models;
  }

  void add(std::size_t model, const std::string& rows) {
    const std::string ending = "," + last_cell(model, count_lines(rows)) + "\n";
    std::istringstream lines(rows);
    for (std::string line; std::getline(lines, line);) rows_[model] += line + ending;
    write(path_, rows_[model], std::ios::app);
  }

  // Models finish in any order.
  void write_in_order() const {
    std::string text = header_ + "\n";
    for (const std::string& rows : rows_) text += rows;
    write(path_ + ".part", text, std::ios::trunc);
    std::filesystem::rename(path_ + ".part", path_);
  }

 private:
  static std::size_t count_lines(const std::string& text) { return std::ranges::count(text, '\n'); }

  std::string last_cell(std::size_t model, std::size_t rows) const {
    return std::to_string(rows) + "x" + fingerprints_[model];
  }

  // Returns the count of lines, other than this file's header.
  std::size_t read_finished_models() {
    if (!std::filesystem::exists(path_)) return 0;
    posenc::require(std::filesystem::is_regular_file(path_), "--csv ", path_,
                    " is not a regular file");
    std::map<std::string, std::string> by_fingerprint;
    std::size_t lines = 0;
    std::ifstream file(path_);
    posenc::require(file.is_open(), "cannot read --csv ", path_, ": ", std::strerror(errno));
    for (std::string line; std::getline(file, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (line == header_) continue;
      by_fingerprint[line.substr(line.rfind('x') + 1)] += line + "\n";
      ++lines;
    }
    for (std::size_t model = 0; model < rows_.size(); ++model) {
      const std::string& rows = by_fingerprint[fingerprints_[model]];
      if (rows.ends_with("," + last_cell(model, count_lines(rows)) + "\n")) rows_[model] = rows;
    }
    return lines;
  }

  void back_up() const {
    int number = 1;
    while (std::filesystem::exists(path_ + "." + std::to_string(number))) ++number;
    const std::string copy = path_ + "." + std::to_string(number);
    std::filesystem::copy_file(path_, copy);
    std::fprintf(stderr, "%s has other results, which are kept as %s\n", path_.c_str(),
                 copy.c_str());
  }

  void write(const std::string& path, const std::string& text, std::ios::openmode mode) const {
    std::ofstream file(path, mode);
    posenc::require((file << text).flush().good(), "cannot write --csv ", path_, ": ",
                    std::strerror(errno));
  }

  std::string path_, header_;
  std::vector<std::string> fingerprints_;
  std::vector<std::string> rows_;  // of each model, or empty
};

}  // namespace train_short
